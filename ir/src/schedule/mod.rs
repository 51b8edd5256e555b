//! From a graph to loop nests.
//!
//! [`Prepared::new`] runs the passes, once a kernel. [`Prepared::variant`] reduces a call to the few facts that code
//! is specialised on, and [`Prepared::lower`] makes the nests for those facts. Sizes and strides stay arguments.

mod cpu;
mod lower;
mod preflight;

pub use preflight::Report;

use crate::interpret::Bindings;
use crate::loops::Kernel;
use crate::passes::fusion::{self, Fusion};
use crate::passes::limits;
use crate::passes::padding::{self, Padding};
use crate::passes::taps::{self, TapForm};
use crate::{DType, Graph, ValueId};

/// The most entries in the table of one bin. Past it, a launch takes the plain schedule, which needs no table.
const MAX_BIN_ENTRIES: i64 = 1 << 18;

/// A graph after fusion, with the tap form of each launch.
#[derive(Debug)]
pub struct Prepared {
    pub graph: Graph,
    pub paddings: Vec<Padding>,
    fusion: Fusion,
    taps: Vec<Result<Vec<TapForm>, &'static str>>,
    is_fused: bool,
}

/// All that the code for one call depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    dtypes: Vec<DType>,
    /// For each launch that uses tap tables, how many positions of the pass-through axis it takes at once.
    lanes: Vec<Option<i64>>,
}

/// The launches of one variant, in order.
#[derive(Debug)]
pub struct Program {
    /// Runs the checks and measures the paddings. It reads only inputs, and writes only its report.
    pub preflight: Option<Kernel>,
    pub report: Report,
    pub kernels: Vec<Kernel>,
}

impl Program {
    /// The preflight, if there is one, then the rest.
    pub fn all_kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.preflight.iter().chain(&self.kernels)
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
    pub fn new(source: &Graph, is_fused: bool) -> Prepared {
        let mut graph = source.clone();
        let verify = |graph: &Graph| graph.verify().expect("each pass keeps the graph valid");
        verify(&graph);
        let (fusion, paddings) = if is_fused {
            limits::limit_extents(&mut graph);
            verify(&graph);
            (fusion::fuse(&mut graph, |graph, value| taps::analyse(graph, value).is_ok()), vec![])
        } else {
            graph = with_limits(source);
            verify(&graph);
            (fusion::store_everything(&graph), padding::pad(&mut graph))
        };
        verify(&graph);
        let taps = fusion.launches.iter().map(|values| taps::analyse(&mut graph, values[0])).collect();
        Prepared { graph, paddings, fusion, taps, is_fused }
    }

    /// The intermediates that live in the workspace.
    pub fn stored(&self) -> impl Iterator<Item = ValueId> {
        self.fusion.launches.iter().flatten().copied().filter(|&value| !self.graph.is_output(value))
    }

    pub fn variant(&self, bindings: &Bindings) -> Variant {
        let evaluate = |id| bindings.evaluate(&self.graph, id).to_i64();
        let lanes = self.taps.iter().map(|forms| {
            let forms = forms.as_ref().ok()?;
            let (form, mut groups) = (&forms[0], forms.iter().flat_map(|form| &form.groups));
            let shape = &self.graph[form.tensor].shape;
            let fits = groups.all(|group| {
                evaluate(group.capacity) <= MAX_BIN_ENTRIES && evaluate(shape[group.dim]) <= i32::MAX.into()
            });
            fits.then(|| cpu::lane_count(form.ty.resolve(&bindings.dtypes), evaluate(shape[form.lane_dim])))
        });
        Variant { dtypes: bindings.dtypes.clone(), lanes: lanes.collect() }
    }

    /// The variant that large tensors of these types get.
    pub fn typical_variant(&self, dtypes: &[DType]) -> Variant {
        let lanes = |forms: &Vec<TapForm>| cpu::lane_count(forms[0].ty.resolve(dtypes), i64::MAX);
        Variant {
            dtypes: dtypes.to_vec(),
            lanes: self.taps.iter().map(|forms| forms.as_ref().ok().map(lanes)).collect(),
        }
    }

    pub fn lower(&self, variant: &Variant) -> Program {
        let mut graph = self.graph.clone();
        let launches = || self.fusion.launches.iter().zip(&self.taps).zip(&variant.lanes);
        if self.is_fused {
            let plain = launches().filter(|(_, lanes)| lanes.is_none()).flat_map(|((values, _), _)| values);
            limits::limit_samples(&mut graph, &plain.copied().collect::<Vec<_>>());
        }
        let kernels = launches().flat_map(|((values, forms), &lanes)| {
            cpu::schedule(&graph, &variant.dtypes, values, forms.as_deref().ok().zip(lanes))
        });
        let report = Report::new(&graph, &variant.dtypes, &self.paddings);
        Program { kernels: kernels.collect(), preflight: report.kernel(&graph, &variant.dtypes), report }
    }

    /// Each decision of fusion and scheduling, with its reason.
    pub fn explain(&self) -> String {
        let launches = self.fusion.launches.iter().zip(&self.taps).map(|(values, forms)| {
            let names: Vec<_> = values.iter().map(|&value| self.graph[value].name.as_str()).collect();
            let schedule = match forms {
                Ok(forms) => forms.iter().map(|form| form.describe(&self.graph)).collect::<Vec<_>>().join(" + "),
                Err(reason) => format!("plain loops, as {reason}"),
            };
            format!("launch {}: {schedule}\n", names.join(", "))
        });
        format!("{}{}", self.fusion, launches.collect::<String>())
    }
}
