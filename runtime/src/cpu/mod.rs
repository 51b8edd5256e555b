//! The executor for CPUs: runs a program's preflight, and then each launch on a few threads.

mod interrupt;
mod memory;
mod pages;
mod threads;

use std::sync::Arc;

use gatherfuse_codegen::cpu::Module;
use gatherfuse_schedule::loops::HostValues;
pub(crate) use interrupt::Interrupt;
pub(crate) use memory::{Uninitialised, reserve};
pub(crate) use pages::in_huge_pages;

use crate::Error;
use crate::bound::{Addresses, Bound};
use crate::executable::Executable;
use crate::plan::{Allocate, Workspace, scratch_stride};

/// The plan's allowance for the small allocations of a call: shapes, argument words and jobs.
const BOOKKEEPING_BYTES: usize = 32 << 10;
const BOOKKEEPING_BYTES_PER_THREAD: usize = 512;
const BOOKKEEPING_BYTES_PER_TABLE_WORD: usize = 256;
/// Besides its words. Half of the first allowance is for the launches and stages, and a long program gets more.
const BOOKKEEPING_BYTES_PER_LAUNCH_OR_STAGE: usize = 1024;

/// The most memory that [`run`] takes.
pub(crate) fn workspace_bytes(executable: &Executable, bound: &Bound) -> Result<usize, Error> {
    let Executable { program, stages, .. } = executable;
    let words: usize = program.kernels.iter().map(|kernel| kernel.host.len() + kernel.arguments.len()).sum();
    let launches = 8 * words + (program.kernels.len() + stages.len()) * BOOKKEEPING_BYTES_PER_LAUNCH_OR_STAGE;
    let bookkeeping = BOOKKEEPING_BYTES.max(BOOKKEEPING_BYTES / 2 + launches)
        + bound.resources.threads * BOOKKEEPING_BYTES_PER_THREAD
        + bound.table_words * BOOKKEEPING_BYTES_PER_TABLE_WORD;
    Ok(Workspace::new(executable, bound).size_within(None)? + bookkeeping)
}

/// Runs the checks, and gives `bound` the paddings that they measure.
pub(crate) fn preflight(executable: &Executable, bound: &mut Bound, interrupt: &Interrupt) -> Result<(), Error> {
    let Some(kernel) = &executable.program.preflight else { return Ok(()) };
    let (report, module) = (&executable.program.report, code(executable)?);
    let (mut words, tables) = (vec![0u64; report.words()], bound.tables());
    let (status, tables) = (words.as_mut_ptr().expose_provenance(), tables.as_ptr().expose_provenance());
    let values = kernel.evaluate(|input| bound.answer(input, Addresses { inter_launch: 0, status, tables }));
    launch(&threads::Team::new(1)?, (&module, 0), &values, 0, interrupt)?;
    if let Some(message) = report.failure(&words) {
        return Err(Error::Data { kernel: executable.name().to_owned(), message });
    }
    bound.set_paddings(report, &words);
    Ok(())
}

/// Runs the launches that follow the preflight. Asks `allocate` for the workspace, if they need one.
pub(crate) fn run(
    executable: &Executable,
    bound: &mut Bound,
    interrupt: &Interrupt,
    allocate: &mut Allocate,
) -> Result<(), Error> {
    let (module, workspace) = (code(executable)?, Workspace::new(executable, bound));
    let bytes = workspace.size_within(bound.resources.workspace_limit)?;
    let (inter_launch, scratch) = workspace.lay_out(if bytes > 0 { allocate(bytes)? } else { 0 }, bound);

    let tables = bound.tables();
    let addresses = Addresses { inter_launch, status: 0, tables: tables.as_ptr().expose_provenance() };
    let answer = |input| bound.answer(input, addresses);
    let (team, program) = (threads::Team::new(workspace.threads)?, &executable.program);
    let pieces = Vec::from_iter(bound.new_outputs().flat_map(pages::absent_ends));
    team.run(pieces.len(), workspace.threads, interrupt, |_, own, _| {
        own.for_each(|piece| pages::populate(pieces[piece].clone()))
    });
    let start = |position: usize, values: HostValues| {
        launch(&team, (&module, program.preflight.iter().len() + position), &values, scratch, interrupt)
    };
    match program.has_chunks() {
        true => program.for_launches(&answer, &mut { start }),
        false => (0..).zip(workspace.launches).try_for_each(|(position, it)| start(position, it.complete(answer))),
    }
}

/// The code of the preflight, if there is one, and then of each launch.
fn code(executable: &Executable) -> Result<Arc<Module>, Error> {
    let compile = || Module::compile(executable.program.all_kernels()).map_err(Error::from);
    executable.cpu.get((), || executable.counted(compile()))
}

fn launch(
    team: &threads::Team,
    (module, function): (&Module, usize),
    values: &HostValues,
    scratch: usize,
    interrupt: &Interrupt,
) -> Result<(), Error> {
    let (geometry, function) = (values.geometry, module.functions()[function]);
    team.run(geometry.tasks, geometry.workers, interrupt, |worker, tasks, goes_on| {
        let scratch = std::ptr::with_exposed_provenance_mut(scratch + worker * scratch_stride(geometry.scratch_bytes));
        let (mut watch, mut previous) = (module.watch(goes_on), -1);
        while watch.poll()
            && let Some(task) = tasks.next()
        {
            // SAFETY: the arguments describe views that the call borrows and a workspace laid out from the same host
            // part. Generated code stays within those, and different tasks write different elements. Nothing reads
            // what an interrupted task leaves.
            unsafe { function(values.arguments.as_ptr(), task as i64, previous, scratch, &mut watch) };
            previous = task as i64;
        }
    });
    interrupt.outcome()
}
