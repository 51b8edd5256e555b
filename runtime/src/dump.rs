//! Shows a kernel at each stage of its compilation.

use gatherfuse_codegen::{cpu, ptx};
use gatherfuse_ir::guards::Oracle;
use gatherfuse_ir::{Bound, DType, Prim};
use gatherfuse_routines::Width;
use gatherfuse_schedule::loops;
use gatherfuse_schedule::{Target, compile, show_plans};

use crate::bind::bad_argument;
use crate::{Error, Kernel};

/// Every size of the call that a GPU's schedules are shown for: enough channels for the widest, in a plane of few tiles.
pub(crate) const GPU_SIZE: i64 = 128;

/// A stage of compilation. The texts are for people to read, and change between versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Emit {
    /// The checked graph, with helpers expanded.
    Graph,
    /// The graph's values and their dependencies, for Graphviz.
    Dot,
    /// Each decision of fusion and scheduling with its reason, then the fused graph.
    Fusion,
    /// Each launch with its schedules, its operations and its bytes, and what is stored or recomputed, and why.
    Plan,
    /// The loop nests for the CPU, in the portable form that calls no routine.
    Loops,
    /// Cranelift's IR.
    Clif,
    /// This machine's assembly.
    Asm,
    /// The loop nests for a GPU.
    GpuLoops,
    /// One complete PTX module.
    Ptx,
}

/// Every stage, with the name that the command line and Python give it.
pub const EMIT_NAMES: &[(&str, Emit)] = &[
    ("graph", Emit::Graph),
    ("fusion", Emit::Fusion),
    ("plan", Emit::Plan),
    ("loops", Emit::Loops),
    ("clif", Emit::Clif),
    ("asm", Emit::Asm),
    ("gpu-loops", Emit::GpuLoops),
    ("ptx", Emit::Ptx),
    ("dot", Emit::Dot),
];

impl Kernel {
    /// The text of one stage, for large tensors of `dtype`.
    ///
    /// A float type is that of the `Float` type parameters, or of the `Element` ones if there are only those. Any other
    /// type is that of the `Element` ones. The rest are `f32`, or `f64` beside `f64`.
    pub fn dump(&self, emit: Emit, dtype: DType) -> Result<String, Error> {
        let has = |bound| self.graph.signature.type_params.iter().any(|param| param.bound == bound);
        let dtypes = match dtype.is_float() {
            true if has(Bound::Float) => self.choose_dtypes(dtype, Prim::loaded_from(dtype).dtype()),
            false if has(Bound::Float) && !has(Bound::Element) => {
                let problem = format!("is {dtype}, but must be f16, bf16, f32 or f64");
                return Err(bad_argument(&self.graph, "dtype", problem));
            }
            _ => self.choose_dtypes(DType::F32, dtype),
        };
        let plan = |target| {
            let prepared = compile(&self.graph, target, true, Oracle::nominal(&self.graph, &dtypes));
            (prepared.typical_variant(if target == Target::Cpu { i64::MAX } else { GPU_SIZE }), prepared)
        };
        let (variant, prepared) =
            &plan(if matches!(emit, Emit::GpuLoops | Emit::Ptx) { Target::Cuda } else { Target::Cpu });
        let width = if matches!(emit, Emit::Clif | Emit::Asm) { Width::widest() } else { Width::Portable };
        let program = || prepared.lower(&variant.clone().with_width(width));
        let each_kernel = |print: &dyn Fn(&loops::Kernel) -> Result<String, cpu::Error>| {
            Ok(program().all_kernels().map(print).collect::<Result<Vec<_>, _>>()?.join("\n"))
        };
        match emit {
            Emit::Graph => Ok(self.graph.to_string()),
            Emit::Dot => Ok(self.graph.to_dot()),
            Emit::Fusion => Ok(format!("{}\n{}", prepared.explain(), prepared.graph)),
            Emit::Plan => {
                let on_gpu = plan(Target::Cuda);
                Ok(show_plans([(prepared, variant), (&on_gpu.1, &on_gpu.0)]))
            }
            Emit::Ptx => Ok(ptx::module(self.name(), program().all_kernels())),
            Emit::Loops | Emit::GpuLoops => each_kernel(&|kernel| Ok(kernel.to_string())),
            Emit::Clif => each_kernel(&cpu::clif),
            Emit::Asm => each_kernel(&|kernel| Ok(format!("; {}\n{}", kernel.name, cpu::assembly(kernel)?))),
        }
    }

    pub(crate) fn choose_dtypes(&self, floats: DType, others: DType) -> Vec<DType> {
        self.graph
            .signature
            .type_params
            .iter()
            .map(|param| if param.bound == Bound::Float { floats } else { others })
            .collect()
    }
}
