//! The plan as a page for a kernel's author.

use std::collections::BTreeSet;

use gatherfuse_ir::cost::{self, Count};
use gatherfuse_ir::passes::stages::Decision;
use gatherfuse_ir::{Definition, Graph, Prim, ValueId};

use super::{Kind, Launch, Variant};
use crate::{Prepared, Target, gpu};

fn declared(graph: &Graph, value: ValueId) -> String {
    format!("{}[{}]", graph[value].name, graph.show_all(&graph[value].shape))
}

fn row(label: &str, text: String) -> String {
    format!("    {label:12}{text}\n")
}

/// Each launch with its schedules and its costs, and then the stages that are recomputed. Where a GPU has other launches
/// than a CPU, they follow.
pub fn show_plans(plans: [(&Prepared, &Variant); 2]) -> String {
    let [on_cpu, on_gpu] = plans.map(|(prepared, _)| prepared.page());
    let show = |(launches, inlined): &(Vec<[String; 2]>, String), plans: &[(&Prepared, &Variant)]| {
        let launches = launches.iter().enumerate().map(|(at, [head, costs])| {
            let schedules = plans.iter().map(|(it, variant)| it.describe_schedule(&it.launches[at], variant.kinds[at]));
            format!("{head}{}{costs}", String::from_iter(schedules))
        });
        String::from_iter(launches) + inlined
    };
    match on_cpu == on_gpu {
        true => show(&on_cpu, &plans),
        false => format!("{}\nOn a GPU:\n{}", show(&on_cpu, &plans[..1]), show(&on_gpu, &plans[1..])),
    }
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

    /// For each launch, its lines before and after that of its schedule; and then the stages that are recomputed.
    fn page(&self) -> (Vec<[String; 2]>, String) {
        let (graph, operations) = self.operations();
        let bytes = |values: &mut dyn Iterator<Item = ValueId>| {
            values.map(|value| cost::bytes(&graph, value, &self.guards.dtypes)).sum::<Count>().show(&graph)
        };
        let launches = self.launches.iter().zip(operations).enumerate().map(|(number, (launch, operations))| {
            let operands = BTreeSet::from_iter(launch.values.iter().flat_map(|&value| graph.operands(value)));
            let names = Vec::from_iter(operands.iter().map(|&value| graph[value].name.as_str()));
            let values = Vec::from_iter(launch.values.iter().map(|&value| declared(&graph, value)));
            let repeats = launch.chunk.map(|chunk| format!(", for each {}", graph.show(chunk))).unwrap_or_default();
            let mut head = format!("launch {}{repeats}: {}\n", number + 1, values.join(", "));
            for decision in self.decisions.iter().filter(|decision| launch.values.contains(&decision.value)) {
                head += &row("why", format!("`{}`: {}", graph[decision.value].name, decision.reason));
            }
            let costs = [
                row("operations", operations.show(&graph)),
                row("reads", format!("{}: {} bytes", names.join(", "), bytes(&mut operands.iter().copied()))),
                row("writes", format!("{} bytes", bytes(&mut launch.values.iter().copied()))),
            ];
            [head + &row("form", self.describe_taps(launch)), costs.concat()]
        });
        let inlined = self.decisions.iter().filter(|decision| !decision.is_stored);
        (launches.collect(), inlined.map(|decision| self.describe(decision)).collect())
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

    fn describe_schedule(&self, launch: &Launch, kind: Kind) -> String {
        let (value, is_on_gpu) = (&self.graph[launch.values[0]], self.target == Target::Cuda);
        let text = match (kind, &value.definition) {
            (Kind::Tables { lanes }, _) if is_on_gpu => {
                let owner =
                    if lanes > gpu::lane_count(Prim::F32, lanes) { "a warp takes all" } else { "a thread takes some" };
                format!("tap tables in shared memory; {owner} of a block's {}", self.lane(launch))
            }
            (Kind::Tables { lanes }, _) => {
                format!("tap tables, with vectors along {}, {lanes} at a time", self.lane(launch))
            }
            (Kind::Staged { lanes, .. }, _) => format!("a map over a staged plane, for {lanes} channels at a time"),
            (Kind::Map { .. }, _) if is_on_gpu => "a map, with a thread for each element or a few".into(),
            (Kind::Map { vector_dim: Some(dim) }, Definition::Map { axes, .. }) => {
                format!("a map, with vectors along {}", self.graph.show(axes[dim]))
            }
            (Kind::Map { .. }, _) => "a map, in scalar loops: each axis is short, or sets the length of a range".into(),
            (Kind::BlockReduction { with_sums: true }, _) => "a map, in which threads share each long reduction".into(),
            (Kind::BlockReduction { .. }, _) => "a map, in which threads share each long search or maximum".into(),
            (Kind::StagedRows, _) => "a map, whose reductions read their rows through shared memory".into(),
            (Kind::Scatter { vector_dim: Some(dim) }, Definition::Scatter(terms) | Definition::ScatterMax(terms)) => {
                format!("a scatter, with vectors along {}", self.graph.show(terms[0].index[dim]))
            }
            (Kind::Scatter { .. }, _) => "a scatter, whose terms are added one by one".into(),
            (Kind::Sorted, _) => "a scatter, sorted by destination".into(),
            (Kind::Tiles, _) => "a scatter: a block owns a tile, and adds the taps that meet it".into(),
            (Kind::Scan, _) if is_on_gpu => "a scan, with a thread for each line".into(),
            (Kind::Scan, _) => "a scan, one step after another along each line".into(),
            (Kind::Collect, _) => "a chunk is put in its place, or joined to the earlier ones".into(),
        };
        row(if is_on_gpu { "GPU" } else { "CPU" }, text)
    }
}
