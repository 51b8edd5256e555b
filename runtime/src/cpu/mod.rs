//! Runs a call on the CPU: the preflight, then each launch on a few threads.

mod interrupt;
mod memory;
mod threads;

use std::sync::Arc;

use gatherfuse_codegen::cpu::Module;
use gatherfuse_schedule::Target;
use gatherfuse_schedule::loops::HostValues;
pub(crate) use interrupt::Interrupt;
pub(crate) use memory::{Uninitialised, advise_huge_pages, reserve};

use crate::Error;
use crate::bound::{Bound, Context};
use crate::kernel::{Form, Lowered};
use crate::plan::{Allocate, Workspace, scratch_stride};
use crate::request::Request;

/// The plan's allowance for the small allocations of a call: shapes, argument words and jobs.
const BOOKKEEPING_BYTES: usize = 32 << 10;
const BOOKKEEPING_BYTES_PER_THREAD: usize = 512;
const BOOKKEEPING_BYTES_PER_TABLE_WORD: usize = 256;

pub(crate) fn workspace_bytes(request: &Request, bound: &mut Bound) -> Result<usize, Error> {
    let form = request.compiled_form(bound)?;
    let is_on_host = |id| {
        let layouts = bound.layouts(id);
        bound.numbers.contains_key(&id) || (!layouts.is_empty() && layouts.iter().all(|layout| layout.device.is_none()))
    };
    if form.prepared.paddings.is_empty() || !form.prepared.checked().all(is_on_host) {
        form.bound_paddings(bound)?;
    } else {
        preflight(request, form, bound, &Interrupt::never())?;
    }
    let lowered = form.lowered(Target::Cpu, bound)?;
    let bytes =
        Workspace::new(&form.prepared, &lowered.program, bound, request.threads).size_within(None, &form.prepared)?;
    let lists = bound.table_words * BOOKKEEPING_BYTES_PER_TABLE_WORD;
    Ok(bytes + BOOKKEEPING_BYTES + request.threads * BOOKKEEPING_BYTES_PER_THREAD + lists)
}

pub(crate) fn run(request: &Request, bound: &mut Bound) -> Result<(), Error> {
    let mut memory = vec![];
    run_in(request, bound, &Interrupt::never(), &mut |bytes| {
        memory = reserve::<u8>(bytes, "the workspace")?;
        Ok(memory.as_mut_ptr().expose_provenance())
    })
}

/// Asks `allocate` for the workspace, if the call needs one.
pub(crate) fn run_in(
    request: &Request,
    bound: &mut Bound,
    interrupt: &Interrupt,
    allocate: &mut Allocate,
) -> Result<(), Error> {
    let form = request.compiled_form(bound)?;
    let lowered = preflight(request, form, bound, interrupt)?;
    let (program, module) = (&lowered.program, code(request, &lowered)?);
    let workspace = Workspace::new(&form.prepared, program, bound, request.threads);
    let bytes = workspace.size_within(request.budget(), &form.prepared)?;
    let (exchange, scratch) = workspace.lay_out(if bytes > 0 { allocate(bytes)? } else { 0 }, bound);

    let tables = bound.tables();
    let context =
        Context { threads: request.threads, exchange, status: 0, tables: tables.as_ptr().expose_provenance() };
    let launches: Vec<_> =
        workspace.launches.into_iter().map(|launch| launch.complete(|input| bound.answer(input, context))).collect();
    let team = threads::Team::new(
        launches.iter().map(|launch| launch.geometry.workers.min(launch.geometry.tasks)).max().unwrap_or(1),
    )?;
    let mut launches = (program.preflight.iter().len()..).zip(&launches);
    launches.try_for_each(|(function, values)| launch(&team, (&module, function), values, scratch, interrupt))
}

/// The code of the preflight, if there is one, and then of each launch.
fn code(request: &Request, lowered: &Lowered) -> Result<Arc<Module>, Error> {
    lowered.cpu.get((), || request.kernel.counted(Module::compile(lowered.program.all_kernels()).map_err(Error::from)))
}

/// Runs the checks and measures the paddings. Gives the variant for the call as measured.
fn preflight(request: &Request, form: &Form, bound: &mut Bound, interrupt: &Interrupt) -> Result<Arc<Lowered>, Error> {
    form.clear_paddings(bound);
    let lowered = form.lowered(Target::Cpu, bound)?;
    let Some(kernel) = &lowered.program.preflight else { return Ok(lowered) };
    let (report, module) = (&lowered.program.report, code(request, &lowered)?);
    let (mut words, tables) = (vec![0u64; report.words()], bound.tables());
    let (status, tables) = (words.as_mut_ptr().expose_provenance(), tables.as_ptr().expose_provenance());
    let context = Context { threads: 1, exchange: 0, status, tables };
    let values = kernel.evaluate(|input| bound.answer(input, context));
    launch(&threads::Team::new(1)?, (&module, 0), &values, 0, interrupt)?;
    if let Some(message) = report.failure(&words) {
        return Err(request.bad_data(message));
    }
    if form.prepared.paddings.is_empty() {
        return Ok(lowered);
    }
    bound.set_paddings(report, &words);
    form.lowered(Target::Cpu, bound)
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
