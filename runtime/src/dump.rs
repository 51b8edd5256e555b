//! Shows a kernel at each stage of its compilation.

use gatherfuse_codegen::{cpu, ptx};
use gatherfuse_ir::guards::Oracle;
use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::{Bound, DType, Prim, Scalar, Type};
use gatherfuse_schedule::loops;
use gatherfuse_schedule::{Target, compile};

use crate::bind::bad_argument;
use crate::{Error, Kernel};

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
    /// The loop nests for the CPU.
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

impl Emit {
    /// Every stage, with the name that the command line and Python give it.
    #[doc(hidden)]
    pub const NAMED: &[(&str, Emit)] = &[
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
}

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
        let prepared = &compile(&self.graph, true, Oracle::nominal(&self.graph, &dtypes));
        let target = if matches!(emit, Emit::GpuLoops | Emit::Ptx) { Target::Cuda } else { Target::Cpu };
        let program = || prepared.lower(&prepared.typical_variant(target, i64::MAX));
        let each_kernel = |print: &dyn Fn(&loops::Kernel) -> Result<String, cpu::Error>| {
            Ok(program().all_kernels().map(print).collect::<Result<Vec<_>, _>>()?.join("\n"))
        };
        match emit {
            Emit::Graph => Ok(self.graph.to_string()),
            Emit::Dot => Ok(self.graph.to_dot()),
            Emit::Fusion => Ok(format!("{}\n{}", prepared.explain(), prepared.graph)),
            Emit::Plan => {
                let [cpu, gpu] = [Target::Cpu, Target::Cuda].map(|target| prepared.typical_variant(target, i64::MAX));
                Ok(prepared.show_plan(&cpu, &gpu))
            }
            Emit::Ptx => Ok(ptx::module(self.name(), program().all_kernels())),
            Emit::Loops | Emit::GpuLoops => each_kernel(&|kernel| Ok(kernel.to_string())),
            Emit::Clif => each_kernel(&cpu::clif),
            Emit::Asm => each_kernel(&|kernel| Ok(format!("; {}\n{}", kernel.name, cpu::assembly(kernel)?))),
        }
    }

    /// The PTX of each fused variant, widest first, and then of the unfused one: for tests of the assembler.
    #[doc(hidden)]
    pub fn every_ptx(&self, floats: DType, others: DType) -> impl Iterator<Item = String> {
        let dtypes = self.choose_dtypes(floats, others);
        let forms = [false, true].map(|is_fused| compile(&self.graph, is_fused, Oracle::nominal(&self.graph, &dtypes)));
        let variant = |(form, size): (usize, _)| (form, forms[form].typical_variant(Target::Cuda, size));
        let mut variants = Vec::from([(1, i64::MAX), (1, 4), (1, 1), (0, i64::MAX)].map(variant));
        variants.dedup();
        variants
            .into_iter()
            .map(move |(form, variant)| ptx::module(self.name(), forms[form].lower(&variant).all_kernels()))
    }

    /// The PTX that `f32` calls get for each setting of the `bool` options: for tests of the assembler.
    #[doc(hidden)]
    pub fn ptx_of_each_setting(&self) -> impl Iterator<Item = String> {
        let (symbols, dtypes) = (&self.graph.signature.symbols, self.choose_dtypes(DType::F32, DType::F32));
        let prepared = compile(&self.graph, true, Oracle::nominal(&self.graph, &dtypes));
        let flags: Vec<_> = (0..symbols.len()).filter(|&symbol| symbols[symbol].ty() == Type::Bool).collect();
        (0..1u32 << flags.len()).map(move |setting| {
            let large = symbols.iter().map(|symbol| Scalar::I64(1024).cast(symbol.ty().resolve(&dtypes)));
            let mut bindings = Bindings { symbols: large.collect(), dtypes: dtypes.clone() };
            for (bit, &flag) in flags.iter().enumerate() {
                bindings.symbols[flag] = Scalar::Bool(setting >> bit & 1 == 1);
            }
            ptx::module(
                self.name(),
                prepared.lower(&prepared.variant(Target::Cuda, &bindings, &|_, _| None)).all_kernels(),
            )
        })
    }

    fn choose_dtypes(&self, floats: DType, others: DType) -> Vec<DType> {
        self.graph
            .signature
            .type_params
            .iter()
            .map(|param| if param.bound == Bound::Float { floats } else { others })
            .collect()
    }
}
