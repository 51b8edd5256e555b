//! What tests need and users do not. `gatherfuse` does not re-export this.

use std::sync::atomic::AtomicU64;

use gatherfuse_codegen::ptx;
use gatherfuse_ir::guards::Oracle;
use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::{DType, Scalar, Type};
pub use gatherfuse_routines::{AddedPatches, Patches, Width};
use gatherfuse_schedule::{Target, compile};

use crate::bound::{Addresses, Resources};
use crate::cpu::{self, Interrupt, Uninitialised};
use crate::dump::GPU_SIZE;
use crate::executable::Executable;
use crate::{Call, Error, Kernel, ViewMut};

/// Gives a GPU's tables at most `bytes`, so that a small call is cut into pieces as a large one is.
pub fn with_table_budget<Out>(mut call: Call<Out>, bytes: usize) -> Call<Out> {
    call.request.resources.table_budget = bytes.min(Resources::SERIAL.table_budget);
    call
}

/// Has a call on the CPU take routines of a `width` that is [available](Width::available).
pub fn with_width<Out>(mut call: Call<Out>, width: Width) -> Call<Out> {
    call.request.resources.width = width;
    call
}

/// The same kernel, which like its backward takes each stage of over `bytes` in chunks, as it would a huge one.
pub fn with_stage_limit(kernel: &Kernel, bytes: usize) -> Kernel {
    let mut graph = kernel.graph.clone();
    (graph.stage_limit, graph.derivation) = (Some(bytes as f64), None);
    crate::kernel::from_graph(graph)
}

/// Runs a fused call on one thread, and gives the statements that its launches ran. One on vectors counts once.
pub fn cpu_operations<Out>(call: &Call<Out>) -> Result<u64, Error> {
    let (mut bound, graph) = (call.request.bind_data(None)?, &call.request.kernel.graph);
    (bound.resources.threads, bound.resources.width) = (1, Width::Portable);
    let outputs = bound.outputs.iter().map(|extent| Uninitialised::new(extent, &graph[extent.value].name));
    let outputs: Vec<_> = outputs.collect::<Result<_, _>>()?;
    bound.place_outputs(outputs.iter().map(|output| output.layout.clone()));
    let (form, count, mut memory) = (call.request.compiled_form(Target::Cpu, &bound)?, AtomicU64::new(0), vec![]);
    let mut program = form.prepared.lower(&form.variant(&bound));
    program.kernels.iter_mut().for_each(|kernel| kernel.count_into(count.as_ptr().expose_provenance()));
    let executable = Executable::new(form.prepared.clone(), program, Default::default());
    cpu::preflight(&executable, &mut bound, &Interrupt::never())?;
    cpu::run(&executable, &mut bound, &Interrupt::never(), &mut |bytes| {
        memory = cpu::reserve::<u8>(bytes, "the workspace")?;
        Ok(memory.as_mut_ptr().expose_provenance())
    })?;
    Ok(count.into_inner())
}

/// The loop nests that a fused call would run on the CPU.
pub fn cpu_loops<Out>(call: &Call<Out>) -> Result<String, Error> {
    let bound = call.request.bind()?;
    let executable = call.request.compiled_form(Target::Cpu, &bound)?.lowered(&bound)?;
    Ok(executable.program.kernels.iter().map(ToString::to_string).collect())
}

/// The name and the blocks of each launch that a fused call would make on a GPU. Shapes are enough.
pub fn gpu_launches<Out>(call: &Call<Out>) -> Result<Vec<(String, usize)>, Error> {
    let bound = call.request.bind()?;
    let (executable, mut launches) = (call.request.compiled_form(Target::Cuda, &bound)?.lowered(&bound)?, vec![]);
    let (program, answer) = (&executable.program, |input| bound.answer(input, Addresses::default()));
    launches.extend(program.preflight.iter().map(|it| (it.name.clone(), it.evaluate(answer).geometry.tasks)));
    program.for_launches(&answer, &mut |position, values| {
        launches.push((program.kernels[position].name.clone(), values.geometry.tasks));
        Ok::<_, Error>(())
    })?;
    launches.retain(|&(_, blocks)| blocks > 0);
    Ok(launches)
}

/// What [`ViewMut::from_raw`] takes.
pub fn raw_parts<'v>(view: &'v ViewMut) -> (DType, usize, &'v [usize], &'v [isize]) {
    (view.layout.dtype, view.layout.address, &view.layout.shape, &view.layout.strides)
}

/// The PTX of each fused variant, widest first, and then of the unfused one.
pub fn every_ptx(kernel: &Kernel, floats: DType, others: DType) -> impl Iterator<Item = String> {
    let dtypes = kernel.choose_dtypes(floats, others);
    let forms = [false, true]
        .map(|is_fused| compile(&kernel.graph, Target::Cuda, is_fused, Oracle::nominal(&kernel.graph, &dtypes)));
    let variant = |(form, size): (usize, _)| (form, forms[form].typical_variant(size));
    let mut variants = Vec::from([(1, GPU_SIZE), (1, i64::MAX), (1, 16), (1, 4), (1, 1), (0, i64::MAX)].map(variant));
    variants.dedup();
    variants
        .into_iter()
        .map(move |(form, variant)| ptx::module(kernel.name(), forms[form].lower(&variant).all_kernels()))
}

/// The PTX that `f32` calls get for each setting of the `bool` options.
pub fn ptx_of_each_setting(kernel: &Kernel) -> impl Iterator<Item = String> {
    let (symbols, dtypes) = (&kernel.graph.signature.symbols, kernel.choose_dtypes(DType::F32, DType::F32));
    let prepared = compile(&kernel.graph, Target::Cuda, true, Oracle::nominal(&kernel.graph, &dtypes));
    let flags: Vec<_> = (0..symbols.len()).filter(|&symbol| symbols[symbol].ty() == Type::Bool).collect();
    (0..1u32 << flags.len()).map(move |setting| {
        let large = symbols.iter().map(|symbol| Scalar::I64(1024).cast(symbol.ty().resolve(&dtypes)));
        let mut bindings = Bindings { symbols: large.collect(), dtypes: dtypes.clone() };
        for (bit, &flag) in flags.iter().enumerate() {
            bindings.symbols[flag] = Scalar::Bool(setting >> bit & 1 == 1);
        }
        ptx::module(
            kernel.name(),
            prepared.lower(&prepared.variant(&bindings, &|_, _| None, Width::Portable)).all_kernels(),
        )
    })
}
