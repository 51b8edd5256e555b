//! From a graph to loop nests.
//!
//! [`compile`] runs the passes, once for each class of sizes, and gives a plan of launches. [`Prepared::variant`]
//! chooses each launch's schedule for one call, and [`Prepared::lower`] makes the loop nests for that choice. Sizes and
//! strides stay arguments.

mod collect;
mod compile;
mod cpu;
mod demand;
mod gpu;
mod items;
pub mod loops;
mod lower;
mod plan;
mod preflight;
mod reduce;
mod rounds;
mod scan;

pub use compile::{compile, with_limits};
use gatherfuse_ir::guards::Guards;
use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::passes::flags;
use gatherfuse_ir::passes::limits::{self, SampleLimit};
use gatherfuse_ir::passes::padding::Padding;
use gatherfuse_ir::passes::stages::Decision;
use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_ir::passes::unroll::unroll;
use gatherfuse_ir::{Check, DType, Definition, ExprId, Graph, Prim, Scan, SymbolId, Term, ValueId, ValueKind};
pub use gpu::upload::UPLOAD_WORDS;
use loops::Kernel;
use lower::Lowering;
pub use plan::{Adjoins, Variant};
use plan::{Kind, Launch};
pub use preflight::Report;
use rounds::Step;

/// With more distinct indices in one bin, a launch does without tables.
const MAX_BIN_ENTRIES: i64 = 1 << 22;
/// Several bins share an item only up to so many entries. A sparse form, whose tables merge little, has no more in a bin.
const MAX_ITEM_ENTRIES: i64 = 1 << 18;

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
    /// Given the axis that vectors run along.
    plain_map: fn(&Lowering, &[ValueId], Option<usize>) -> Kernel,
    plain_scatter: fn(&Unit, ValueId, &[Term], Option<usize>) -> Vec<Step>,
    scan: fn(&Lowering, ValueId, &Scan) -> Kernel,
    /// Given the axes of the chunk.
    collect: fn(&Lowering, ValueId, &[ExprId]) -> Kernel,
    gather: fn(&Lowering, ValueId, &TapForm, i64) -> Kernel,
    scatter: fn(&Unit, &[TapForm], i64) -> Vec<Step>,
    /// What writes the tables of lists, if the host cannot.
    upload: Option<fn() -> Kernel>,
}

impl Schedules {
    fn steps(&self, unit: &Unit, Launch { values, taps, .. }: &Launch, kind: Kind) -> Vec<Step> {
        match (kind, &unit.graph[values[0]].definition, taps) {
            (Kind::Map { vector_dim }, ..) => {
                vec![unit.launch(|lowering| (self.plain_map)(lowering, values, vector_dim))]
            }
            (Kind::Collect, Definition::Collected(collected), _) => {
                vec![unit.launch(|lowering| (self.collect)(lowering, values[0], &collected.axes))]
            }
            (Kind::Scan, Definition::Scan(scan), _) => {
                vec![unit.launch(|lowering| (self.scan)(lowering, values[0], scan))]
            }
            (Kind::Scatter { vector_dim }, Definition::Scatter(terms) | Definition::ScatterMax(terms), _) => {
                (self.plain_scatter)(unit, values[0], terms, vector_dim)
            }
            (Kind::Tables { lanes }, Definition::Map { .. }, Ok(forms)) => {
                vec![unit.launch(|lowering| (self.gather)(lowering, values[0], &forms[0], lanes))]
            }
            (Kind::Tables { lanes }, _, Ok(forms)) => (self.scatter)(unit, forms, lanes),
            _ => unreachable!("{kind:?} is no schedule for `{}`", unit.graph[values[0]].name),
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

/// A graph after the passes, with the plan of its launches.
#[derive(Debug)]
pub struct Prepared {
    pub graph: Graph,
    pub paddings: Vec<Padding>,
    decisions: Vec<Decision>,
    launches: Vec<Launch>,
    /// Unfused, every nest is limited. Fused, which are depends on the variant.
    limits: Vec<SampleLimit>,
    flags: Vec<SymbolId>,
    pub is_fused: bool,
    guards: Guards,
}

/// The launches of one variant, in order.
#[derive(Debug)]
pub struct Program {
    pub target: Target,
    /// Runs the checks and measures the paddings. It reads only inputs, and writes only its report.
    pub preflight: Option<Kernel>,
    pub report: Report,
    pub kernels: Vec<Kernel>,
    /// When each of `kernels` runs. On a CPU that is once, in turn, unless there are chunks.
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

impl Prepared {
    /// Whether the passes would choose as they did, for a call with these types and sizes.
    pub fn serves(&self, call: &Bindings) -> bool {
        self.guards.admit(call)
    }

    /// The intermediates that live in the workspace.
    pub fn stored(&self) -> impl Iterator<Item = ValueId> {
        self.launches.iter().flat_map(|launch| &launch.values).copied().filter(|&value| !self.graph.is_output(value))
    }

    /// The inputs that the preflight reads.
    pub fn checked(&self) -> impl Iterator<Item = ValueId> {
        let measures = self.paddings.iter().map(|padding| padding.measure);
        self.graph.values_read(self.graph.checks.iter().flat_map(Check::roots).chain(measures)).into_iter()
    }

    pub fn lower(&self, variant: &Variant) -> Program {
        let (mut graph, dtypes, limits) = (self.graph.clone(), self.guards.dtypes.clone(), self.limits.clone());
        let max_extent = limits::max_extent(&mut graph);
        let mut unit = Unit { target: variant.target, graph, max_extent, dtypes, limits };
        let schedules = variant.target.schedules();
        let launches = || self.launches.iter().zip(&variant.kinds);
        if self.is_fused {
            let plain = launches().filter(|(_, kind)| !matches!(kind, Kind::Tables { .. }));
            let plain = Vec::from_iter(plain.flat_map(|(launch, _)| launch.values.clone()));
            unit.limits = limits::limit_samples(&mut unit.graph, &plain);
            (schedules.prepare_plain)(&mut unit, &plain);
            for value in plain {
                flags::fix(&mut unit.graph, value, &variant.flags);
                unroll(&mut unit.graph, value);
            }
        }
        let launches = Vec::from_iter(launches());
        let steps = launches.chunk_by(|(a, _), (b, _)| a.chunk == b.chunk).flat_map(|phase| {
            let steps = phase.iter().flat_map(|&(launch, &kind)| schedules.steps(&unit, launch, kind)).collect();
            if let Some(chunk) = phase[0].0.chunk { vec![unit.chunks(chunk, steps)] } else { steps }
        });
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
        .verified()
    }
}
