//! From a graph to loop nests.
//!
//! [`compile`] runs the passes, once for each target and class of sizes, and gives a plan of launches. [`Prepared::variant`]
//! chooses each launch's schedule for one call, and [`Prepared::lower`] makes the loop nests for that choice. Sizes and
//! strides stay arguments.

mod collect;
mod compile;
mod cpu;
mod demand;
mod divide;
mod gpu;
mod items;
pub mod loops;
mod lower;
mod plan;
mod preflight;
mod reduce;
mod rounds;
mod scan;
mod siblings;

use std::collections::HashMap;

pub use compile::{compile, with_limits};
use gatherfuse_ir::guards::Guards;
use gatherfuse_ir::interpret::Bindings;
use gatherfuse_ir::passes::flags;
use gatherfuse_ir::passes::limits::{self, SampleLimit};
use gatherfuse_ir::passes::padding::Padding;
use gatherfuse_ir::passes::stages::Decision;
use gatherfuse_ir::passes::unroll::{unroll, unroll_terms};
use gatherfuse_ir::{Check, DType, ExprId, Graph, SymbolId, ValueId, ValueKind};
use gatherfuse_routines::Width;
pub use gpu::upload::{UPLOAD_WORDS, split_arguments};
use loops::Kernel;
pub use plan::{Adjoins, Variant, show_plans};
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

/// What every launch of one program is lowered from.
struct Unit {
    target: Target,
    graph: Graph,
    max_extent: ExprId,
    dtypes: Vec<DType>,
    limits: Vec<SampleLimit>,
    width: Width,
    /// By the first value of each launch that is to be staged, unless its options and short loops have given it another form.
    staged: HashMap<ValueId, cpu::StagedForm>,
}

/// A graph after the passes, with the plan of its launches.
#[derive(Debug)]
pub struct Prepared {
    pub target: Target,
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
    /// On a GPU, if the kernel takes a list or a launch spills arguments.
    pub upload: Option<Kernel>,
    /// The most that one launch spills.
    pub spilled_words: usize,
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
        let mut unit = Unit {
            target: self.target,
            graph,
            max_extent,
            dtypes,
            limits,
            width: variant.width,
            staged: HashMap::new(),
        };
        let schedule = if self.target == Target::Cpu { cpu::steps } else { gpu::steps };
        let launches = || self.launches.iter().zip(&variant.kinds);
        if self.is_fused {
            let plain = launches().filter(|(_, kind)| !matches!(kind, Kind::Tables { .. }));
            let plain = Vec::from_iter(plain.flat_map(|(launch, _)| launch.values.clone()));
            unit.limits = limits::limit_samples(&mut unit.graph, &plain);
            for value in plain {
                if self.target == Target::Cpu {
                    unroll_terms(&mut unit.graph, value);
                }
                flags::fix(&mut unit.graph, value, &variant.flags);
                unroll(&mut unit.graph, value);
            }
        }
        for (Launch { values, staged, .. }, &kind) in launches() {
            if let Kind::Staged { dim, .. } = kind {
                let form = cpu::StagedForm::of(&mut unit.graph, &unit.dtypes, values, dim);
                let form = form.filter(|form| staged.iter().any(|planned| planned.dim == dim && form.fits(planned)));
                unit.staged.extend(form.map(|form| (values[0], form)));
            }
        }
        let launches = Vec::from_iter(launches());
        let steps = launches.chunk_by(|(a, _), (b, _)| a.chunk == b.chunk).flat_map(|phase| {
            let steps = phase.iter().flat_map(|&(launch, &kind)| schedule(&unit, launch, kind)).collect();
            if let Some(chunk) = phase[0].0.chunk { vec![unit.chunks(chunk, steps)] } else { steps }
        });
        let mut kernels = vec![];
        let order = steps.map(|step| step.number(&mut kernels)).collect();
        let mut checked = unit.graph.values_read(unit.graph.checks.iter().flat_map(Check::roots)).into_iter();
        assert!(checked.all(|value| unit.graph.is_input(value)), "checks run first, and so read only inputs");
        let report = Report::new(&unit, &self.paddings);
        let takes_lists = self.graph.signature.inputs().any(|input| self.graph[input].kind != ValueKind::Tensor);
        let (preflight, is_for_gpu) = (report.kernel(&unit), self.target == Target::Cuda);
        let spilled = preflight.iter().chain(&kernels).map(|kernel| split_arguments(&kernel.arguments).1.len());
        let spilled_words = spilled.max().filter(|_| is_for_gpu).unwrap_or(0);
        let upload = (is_for_gpu && (takes_lists || spilled_words > 0)).then(gpu::upload::kernel);
        Program { target: self.target, preflight, report, kernels, order, upload, spilled_words }.verified()
    }
}
