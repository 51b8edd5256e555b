//! The plan as a page for a kernel's author.

use std::collections::BTreeSet;

use gatherfuse_ir::cost::{self, Count};
use gatherfuse_ir::passes::stages::Decision;
use gatherfuse_ir::{Definition, Graph, ValueId};

use super::{Kind, Launch, Variant};
use crate::{Prepared, gpu};

fn declared(graph: &Graph, value: ValueId) -> String {
    format!("{}[{}]", graph[value].name, graph.show_all(&graph[value].shape))
}

impl Prepared {
    /// The operations of each launch, as the cost model counts them.
    pub fn operations(&self) -> (Graph, Vec<Count>) {
        let mut graph = self.graph.clone();
        let counts = self.launches.iter().map(|launch| cost::launch_operations(&mut graph, &launch.values)).collect();
        (graph, counts)
    }

    /// What became of each stage and why, and which launch has which tap form.
    pub fn explain(&self) -> String {
        let launches = self.launches.iter().map(|launch| {
            let names: Vec<_> = launch.values.iter().map(|&value| self.graph[value].name.as_str()).collect();
            format!("launch {}: {}\n", names.join(", "), self.describe_taps(launch))
        });
        self.decisions.iter().map(|decision| self.describe(decision)).chain(launches).collect()
    }

    /// Each launch with its schedules and its costs, and then the stages that are recomputed.
    pub fn show_plan(&self, cpu: &Variant, gpu: &Variant) -> String {
        let ((graph, operations), mut page) = (self.operations(), String::new());
        let bytes = |values: &mut dyn Iterator<Item = ValueId>| {
            values.map(|value| cost::bytes(&graph, value, &self.guards.dtypes)).sum::<Count>().show(&graph)
        };
        for (number, (launch, operations)) in self.launches.iter().zip(operations).enumerate() {
            let operands = BTreeSet::from_iter(launch.values.iter().flat_map(|&value| graph.operands(value)));
            let names = Vec::from_iter(operands.iter().map(|&value| graph[value].name.as_str()));
            let reasons = self.decisions.iter().filter(|decision| launch.values.contains(&decision.value));
            let reasons =
                reasons.map(|decision| ("why", format!("`{}`: {}", graph[decision.value].name, decision.reason)));
            let rows = [
                ("form", self.describe_taps(launch)),
                ("CPU", self.describe_on_cpu(launch, cpu.kinds[number])),
                ("GPU", self.describe_on_gpu(launch, gpu.kinds[number])),
                ("operations", operations.show(&graph)),
                ("reads", format!("{}: {} bytes", names.join(", "), bytes(&mut operands.iter().copied()))),
                ("writes", format!("{} bytes", bytes(&mut launch.values.iter().copied()))),
            ];
            let values = Vec::from_iter(launch.values.iter().map(|&value| declared(&graph, value)));
            let repeats = launch.chunk.map(|chunk| format!(", for each {}", graph.show(chunk))).unwrap_or_default();
            page += &format!("launch {}{repeats}: {}\n", number + 1, values.join(", "));
            page.extend(reasons.chain(rows).map(|(label, text)| format!("    {label:12}{text}\n")));
        }
        page.extend(
            self.decisions.iter().filter(|decision| !decision.is_stored).map(|decision| self.describe(decision)),
        );
        page
    }

    fn describe(&self, Decision { value, is_stored, reason }: &Decision) -> String {
        format!("{:7}{}: {reason}\n", if *is_stored { "store" } else { "inline" }, declared(&self.graph, *value))
    }

    fn describe_taps(&self, launch: &Launch) -> String {
        match &launch.taps {
            Ok(forms) => Vec::from_iter(forms.iter().map(|form| form.describe(&self.graph))).join(" + "),
            Err(reason) => format!("no tables, as {reason}"),
        }
    }

    fn lane(&self, launch: &Launch) -> String {
        self.graph.show(launch.taps.as_ref().expect("tables have a tap form")[0].lane)
    }

    fn describe_on_cpu(&self, launch: &Launch, kind: Kind) -> String {
        match (kind, &self.graph[launch.values[0]].definition) {
            (Kind::Tables { lanes }, _) => {
                format!("tap tables, with vectors along {}, {lanes} at a time", self.lane(launch))
            }
            (Kind::Map { vector_dim: Some(dim) }, Definition::Map { axes, .. }) => {
                format!("a map, with vectors along {}", self.graph.show(axes[dim]))
            }
            (Kind::Map { .. }, _) => "a map, in scalar loops: each axis is short, or sets the length of a range".into(),
            (Kind::Scatter { vector_dim: Some(dim) }, Definition::Scatter(terms) | Definition::ScatterMax(terms)) => {
                format!("a scatter, with vectors along {}", self.graph.show(terms[0].index[dim]))
            }
            (Kind::Scatter { .. }, _) => "a scatter, whose terms are added one by one".into(),
            (Kind::Scan, _) => "a scan, one step after another along each line".into(),
            (Kind::Collect, _) => "a chunk is put in its place, or joined to the earlier ones".into(),
        }
    }

    fn describe_on_gpu(&self, launch: &Launch, kind: Kind) -> String {
        match (kind, &self.graph[launch.values[0]].definition) {
            (Kind::Tables { .. }, _) => {
                format!("tap tables in shared memory; a thread takes several of {}", self.lane(launch))
            }
            (_, Definition::Scatter(terms) | Definition::ScatterMax(terms)) if gpu::is_counted(&self.graph, terms) => {
                "a scatter, sorted by destination".into()
            }
            (Kind::Scan, _) => "a scan, with a thread for each line".into(),
            (Kind::Scatter { .. }, _) => "a scatter: a warp owns a tile, and adds the taps that meet it".into(),
            _ => "a map, with a thread for each element or a few; a block shares a long search".into(),
        }
    }
}
