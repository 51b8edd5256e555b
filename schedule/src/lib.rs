//! From a graph to loop nests.
//!
//! [`Prepared::new`] runs the passes, once for each class of sizes. [`Prepared::variant`] reduces a call to the few facts that code
//! is specialised on, and [`Prepared::lower`] makes the nests for those facts. Sizes and strides stay arguments.

mod cpu;
mod gpu;
mod items;
pub mod loops;
mod lower;
mod preflight;
mod reduce;
mod rounds;

pub use gpu::upload::UPLOAD_WORDS;
use lower::Lowering;
pub use preflight::Report;
use rounds::Step;

use crate::loops::Kernel;
use gatherfuse_ir::guards::{Guards, Oracle};
use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::passes::flags;
use gatherfuse_ir::passes::fusion::{self, Fusion};
use gatherfuse_ir::passes::limits::{self, SampleLimit};
use gatherfuse_ir::passes::padding::{self, Padding};
use gatherfuse_ir::passes::taps::{self, Group, TapForm};
use gatherfuse_ir::passes::unroll::unroll;
use gatherfuse_ir::{Check, DType, Definition, ExprId, Graph, Prim, SymbolId, Term, ValueId, ValueKind};

/// With more distinct indices in one bin, a launch does without tables.
const MAX_BIN_ENTRIES: i64 = 1 << 18;

/// The kind of machine that code is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Cpu,
    Cuda,
}

impl Target {
    fn schedules(self) -> Schedules {
        match self {
            Target::Cpu => cpu::SCHEDULES,
            Target::Cuda => gpu::SCHEDULES,
        }
    }
}

/// A target's schedule for each kind of launch. Those of tap forms take their lane count last.
struct Schedules {
    /// Given the size of the pass-through axis.
    lane_count: fn(Prim, i64) -> i64,
    /// Whether the tables of a sparse tap form serve a map, and a scatter.
    has_sparse_tables: [bool; 2],
    /// The passes that this target alone runs on the values that have no tables.
    prepare_plain: fn(&mut Unit, &[ValueId]),
    plain_map: fn(&Lowering, &[ValueId]) -> Kernel,
    plain_scatter: fn(&Unit, ValueId, &[Term]) -> Vec<Step>,
    gather: fn(&Lowering, ValueId, &TapForm, i64) -> Kernel,
    scatter: fn(&Unit, &[TapForm], i64) -> Vec<Step>,
    /// What writes the tables of lists, if the host cannot.
    upload: Option<fn() -> Kernel>,
}

impl Schedules {
    /// The launches that compute `values`, given their tap forms and lane count if they are to use tables.
    fn launches(&self, unit: &Unit, values: &[ValueId], taps: Option<(&[TapForm], i64)>) -> Vec<Step> {
        match (&unit.graph[values[0]].definition, taps) {
            (Definition::Input, _) => unreachable!("an input is not computed"),
            (Definition::Map { .. }, None) => vec![unit.launch(|lowering| (self.plain_map)(lowering, values))],
            (Definition::Scatter(terms), None) => (self.plain_scatter)(unit, values[0], terms),
            (Definition::Map { .. }, Some((forms, lanes))) => {
                vec![unit.launch(|lowering| (self.gather)(lowering, values[0], &forms[0], lanes))]
            }
            (Definition::Scatter(_), Some((forms, lanes))) => (self.scatter)(unit, forms, lanes),
        }
    }
}

/// What every launch of one program is lowered from.
struct Unit {
    target: Target,
    graph: Graph,
    max_extent: ExprId,
    dtypes: Vec<DType>,
    limits: Vec<SampleLimit>,
}

/// A graph after fusion, with the tap form of each launch.
#[derive(Debug)]
pub struct Prepared {
    pub graph: Graph,
    pub paddings: Vec<Padding>,
    fusion: Fusion,
    taps: Vec<Result<Vec<TapForm>, &'static str>>,
    /// Unfused, every nest is limited. Fused, which are depends on the variant.
    limits: Vec<SampleLimit>,
    flags: Vec<SymbolId>,
    pub is_fused: bool,
    guards: Guards,
}

/// All that the code for one call depends on, besides the guards of its graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    target: Target,
    /// For each launch that uses tap tables, how many positions of the pass-through axis it takes at once.
    lanes: Vec<Option<i64>>,
    /// The `bool` options that the launches with no tap form are compiled for.
    flags: Vec<(SymbolId, bool)>,
}

/// The launches of one variant, in order.
#[derive(Debug)]
pub struct Program {
    pub target: Target,
    /// Runs the checks and measures the paddings. It reads only inputs, and writes only its report.
    pub preflight: Option<Kernel>,
    pub report: Report,
    pub kernels: Vec<Kernel>,
    /// When each of `kernels` runs. On a CPU that is once, in turn.
    order: Vec<Step<usize>>,
    /// On a GPU, if the kernel takes a list.
    pub upload: Option<Kernel>,
}

impl Program {
    /// The preflight, if there is one, then each launch, then the upload.
    pub fn all_kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.preflight.iter().chain(&self.kernels).chain(&self.upload)
    }
}

/// `source` as the interpreter should see it: with every limit checked.
pub fn with_limits(source: &Graph) -> Graph {
    let mut graph = source.clone();
    limits::limit_extents(&mut graph);
    limits::limit_samples(&mut graph, &source.signature.outputs);
    graph
}

impl Prepared {
    pub fn new(source: &Graph, is_fused: bool, mut oracle: Oracle) -> Prepared {
        let mut graph = source.clone();
        let verify = |graph: &Graph| graph.verify().expect("each pass keeps the graph valid");
        verify(&graph);
        limits::limit_extents(&mut graph);
        verify(&graph);
        let (mut limits, mut paddings) = (vec![], vec![]);
        let mut fusion = if is_fused { fusion::fuse(&mut graph) } else { fusion::store_everything(&graph) };
        verify(&graph);
        fusion.split_long_sums(&mut graph, &mut oracle);
        if !is_fused {
            limits = limits::limit_samples(&mut graph, &source.signature.outputs);
            paddings = padding::pad(&mut graph);
        }
        verify(&graph);
        let taps: Vec<_> = fusion.launches.iter().map(|values| taps::analyse(&mut graph, values[0])).collect();
        let plain = fusion.launches.iter().zip(&taps).filter(|(_, forms)| is_fused && forms.is_err());
        let flags = flags::flags(&graph, plain.flat_map(|(values, _)| values.clone()));
        Prepared { graph, paddings, fusion, taps, limits, flags, is_fused, guards: oracle.guards }
    }

    /// Whether the passes would choose as they did, for a call with these types and sizes.
    pub fn serves(&self, call: &Bindings) -> bool {
        self.guards.admit(&self.graph, call)
    }

    /// The intermediates that live in the workspace.
    pub fn stored(&self) -> impl Iterator<Item = ValueId> {
        self.fusion.launches.iter().flatten().copied().filter(|&value| !self.graph.is_output(value))
    }

    /// The inputs that the preflight reads.
    pub fn checked(&self) -> impl Iterator<Item = ValueId> {
        let measures = self.paddings.iter().map(|padding| padding.measure);
        self.graph.values_read(self.graph.checks.iter().flat_map(Check::roots).chain(measures)).into_iter()
    }

    pub fn variant(&self, target: Target, bindings: &Bindings) -> Variant {
        let evaluate = |id| bindings.evaluate(&self.graph, id).to_i64();
        let has_tables = |form: &TapForm| {
            // Tables and footprints hold 32-bit indices.
            let sizes = &self.graph[form.tensor].shape;
            let fits = |entries| evaluate(entries) <= MAX_BIN_ENTRIES;
            // The size bounds the capacity, and is quicker to find.
            let is_small = |group: &Group| fits(sizes[group.dim]) || fits(group.capacity);
            sizes.iter().all(|&size| evaluate(size) < i32::MAX.into()) && form.groups.iter().all(is_small)
        };
        let flags = self.flags.iter().map(|&symbol| (symbol, bindings.symbols[symbol].is_true())).collect();
        let general = self.choose(target, |forms| {
            forms.iter().all(has_tables).then(|| evaluate(self.graph[forms[0].tensor].shape[forms[0].lane_dim]))
        });
        Variant { flags, ..general }
    }

    /// The variant that tensors get when their pass-through axes have `size`, with no option fixed.
    pub fn typical_variant(&self, target: Target, size: i64) -> Variant {
        self.choose(target, |_| Some(size))
    }

    /// `lane_size` gives the size of a launch's pass-through axis, or nothing if it cannot have tables.
    fn choose(&self, target: Target, lane_size: impl Fn(&[TapForm]) -> Option<i64>) -> Variant {
        let Schedules { lane_count, has_sparse_tables, .. } = target.schedules();
        let lanes = self.taps.iter().map(|forms| {
            let forms = forms.as_ref().ok()?;
            let is_scatter = matches!(self.graph[forms[0].tensor].definition, Definition::Scatter(_));
            let is_served = has_sparse_tables[usize::from(is_scatter)] || !forms.iter().any(|form| form.is_sparse);
            Some(lane_count(forms[0].ty.resolve(&self.guards.dtypes), lane_size(forms).filter(|_| is_served)?))
        });
        Variant { target, lanes: lanes.collect(), flags: vec![] }
    }

    pub fn lower(&self, variant: &Variant) -> Program {
        let (mut graph, dtypes, limits) = (self.graph.clone(), self.guards.dtypes.clone(), self.limits.clone());
        let max_extent = limits::max_extent(&mut graph);
        let mut unit = Unit { target: variant.target, graph, max_extent, dtypes, limits };
        let schedules = variant.target.schedules();
        let launches = || self.fusion.launches.iter().zip(&self.taps).zip(&variant.lanes);
        if self.is_fused {
            let plain = launches().filter(|(_, lanes)| lanes.is_none()).flat_map(|((values, _), _)| values);
            let plain: Vec<_> = plain.copied().collect();
            unit.limits = limits::limit_samples(&mut unit.graph, &plain);
            (schedules.prepare_plain)(&mut unit, &plain);
            for value in plain {
                flags::fix(&mut unit.graph, value, &variant.flags);
                unroll(&mut unit.graph, value);
            }
        }
        let steps = launches()
            .flat_map(|((values, forms), &lanes)| schedules.launches(&unit, values, forms.as_deref().ok().zip(lanes)));
        let mut kernels = vec![];
        let order = steps.map(|step| step.number(&mut kernels)).collect();
        let report = Report::new(&unit, &self.paddings);
        let takes_lists = self.graph.signature.inputs().any(|input| self.graph[input].kind != ValueKind::Tensor);
        Program {
            upload: schedules.upload.filter(|_| takes_lists).map(|upload| upload()),
            target: variant.target,
            kernels,
            order,
            preflight: report.kernel(&unit),
            report,
        }
    }

    /// Each decision of fusion and scheduling, with its reason.
    pub fn explain(&self) -> String {
        let launches = self.fusion.launches.iter().zip(&self.taps).map(|(values, forms)| {
            let names: Vec<_> = values.iter().map(|&value| self.graph[value].name.as_str()).collect();
            let schedule = match forms {
                Ok(forms) => forms.iter().map(|form| form.describe(&self.graph)).collect::<Vec<_>>().join(" + "),
                Err(reason) => format!("no tables, as {reason}"),
            };
            format!("launch {}: {schedule}\n", names.join(", "))
        });
        format!("{}{}", self.fusion, launches.collect::<String>())
    }
}
