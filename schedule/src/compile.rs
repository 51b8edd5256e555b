//! The passes, in their order.

use std::collections::BTreeSet;

use gatherfuse_ir::guards::Oracle;
use gatherfuse_ir::passes::stages::{self, Decision};
use gatherfuse_ir::passes::{
    autodiff, batch, choices, chunks, flags, fusion, invert, layout, limits, padding, presum, scans, separate,
    simplify, split_reductions, split_scans, taps, widen,
};
use gatherfuse_ir::{Definition, ExprId, Graph, ValueId};

use crate::plan::Launch;
use crate::{Prepared, Target};

/// The plan of `source` for the calls that answer the passes' questions as `oracle` does.
pub fn compile(source: &Graph, target: Target, is_fused: bool, mut oracle: Oracle) -> Prepared {
    let graph = if is_fused { autodiff::specialised(source, &mut oracle) } else { source.clone() };
    let (graph, is_for_gpu) = (batch::split_like(graph, source), target == Target::Cuda);
    let mut program = Pipeline { graph, oracle, is_for_gpu, decisions: vec![], crowded: vec![] };
    program.pass(|graph, _| autodiff::recall(graph));
    program.pass(choices::fix);
    if is_fused {
        program.pass(limits::bound_options);
    }
    program.pass(|graph, _| scans::extract(graph));
    program.pass(|graph, _| limits::limit_extents(graph));
    let launches = if is_fused {
        program.simplify();
        program.pass(simplify_scatters);
        program.simplify();
        program.choose_stages();
        program.split_scans();
        program.separate_sums();
        program.choose_layouts();
        program.group()
    } else {
        let values = computed(&program.graph);
        values.iter().for_each(|&value| program.note(value, "fusion is off".into()));
        values.into_iter().map(|value| (None, vec![value])).collect()
    };
    let launches = program.split_long_sums(launches, is_fused);
    let limits =
        if is_fused { vec![] } else { program.pass(|graph, _| limits::limit_samples(graph, &computed(graph))) };
    let paddings = if is_fused { vec![] } else { program.pass(|graph, _| padding::pad(graph)) };

    let Pipeline { mut graph, oracle, mut decisions, crowded, .. } = program;
    graph.verify().expect("the passes keep the graph valid");
    let launches = Vec::from_iter(launches.into_iter().map(|(chunk, values)| {
        let is_crowded = crowded.contains(&values[0]);
        Launch::new(&mut graph, (target, &oracle.guards.dtypes), chunk, values, is_crowded)
    }));
    let plain = launches.iter().filter(|launch| is_fused && launch.taps.is_err());
    let (flags, live) = (flags::flags(&graph, plain.flat_map(|launch| launch.values.clone())), graph.live());
    decisions.retain(|decision| !decision.is_stored || live.contains(&decision.value));
    Prepared { target, graph, paddings, decisions, launches, limits, flags, is_fused, guards: oracle.guards }
}

/// `source` as the interpreter should see it: with every limit checked.
pub fn with_limits(source: &Graph) -> Graph {
    let mut graph = source.clone();
    autodiff::recall(&mut graph);
    let values = computed(&graph);
    limits::limit_extents(&mut graph);
    limits::limit_samples(&mut graph, &values);
    graph
}

/// The live values that are no inputs, each after those that it reads. The outputs come last, so that they can be joined.
fn computed(graph: &Graph) -> Vec<ValueId> {
    let mut order = graph.in_order().expect("the graph is valid");
    order.retain(|&id| !graph.is_input(id));
    order.sort_by_key(|&id| graph.is_output(id));
    order
}

fn is_scatter(graph: &Graph, value: ValueId) -> bool {
    matches!(graph[value].definition, Definition::Scatter(_))
}

fn simplify_scatters(graph: &mut Graph, oracle: &mut Oracle) {
    for value in computed(graph) {
        if !invert::invert(graph, value, oracle) {
            presum::presum(graph, value, oracle);
        }
    }
}

/// The values of each launch, with the chunk that it is repeated for.
type Launches = Vec<(Option<ExprId>, Vec<ValueId>)>;

struct Pipeline {
    graph: Graph,
    oracle: Oracle,
    is_for_gpu: bool,
    decisions: Vec<Decision>,
    /// The scatters whose schedules must sum with care.
    crowded: Vec<ValueId>,
}

impl Pipeline {
    fn pass<R>(&mut self, run: impl FnOnce(&mut Graph, &mut Oracle) -> R) -> R {
        let size = |graph: &Graph| (graph.exprs.count(), graph.value_count());
        let (before, result) = (size(&self.graph), run(&mut self.graph, &mut self.oracle));
        // Some passes are tried on each value, and most of those times do nothing.
        if cfg!(debug_assertions) && size(&self.graph) != before {
            self.graph.verify().expect("each pass keeps the graph valid");
        }
        result
    }

    fn note(&mut self, value: ValueId, reason: String) {
        self.decisions.push(Decision { value, is_stored: true, reason });
    }

    fn simplify(&mut self) {
        self.pass(|graph, oracle| simplify::simplify(graph, &computed(graph), oracle));
    }

    /// A stage is first taken to have room in chunks. Where it has not, the choices are made again.
    fn choose_stages(&mut self) {
        let (before, mut uncut, stores_series) = (self.graph.clone(), BTreeSet::new(), self.is_for_gpu);
        loop {
            self.decisions = self.pass(|graph, oracle| stages::choose(graph, &uncut, stores_series, oracle));
            self.simplify();
            self.drop_unused_axes();
            let outcome = self.pass(|graph, oracle| chunks::take(graph, &computed(graph), oracle));
            if outcome.whole.is_subset(&uncut) {
                for (value, origin) in outcome.added {
                    self.note(
                        value,
                        format!(
                            "`{}` is computed in chunks, as a stage is too large to store whole",
                            self.graph[origin].name
                        ),
                    );
                }
                return;
            }
            uncut.extend(outcome.whole);
            self.graph = before.clone();
        }
    }

    fn drop_unused_axes(&mut self) {
        for value in computed(&self.graph) {
            if self.pass(|graph, oracle| layout::drop_unused_axes(graph, value, oracle)) {
                let readers = Vec::from_iter(&self.graph.readers(value) & &self.graph.live());
                self.pass(|graph, oracle| simplify::simplify(graph, &readers, oracle));
            }
        }
    }

    fn group(&mut self) -> Launches {
        let phases = chunks::phases(&self.graph).expect("no region needs its own result");
        let launches = |phase: chunks::Phase| {
            self.pass(|graph, _| fusion::group(graph, phase.values))
                .into_iter()
                .map(move |values| (phase.chunk, values))
        };
        phases.into_iter().flat_map(launches).collect()
    }

    fn split_fields(&mut self, value: ValueId) -> Vec<ValueId> {
        let fields = self.pass(|graph, _| layout::split_fields(graph, value));
        let reason = self.decisions.iter().find(|decision| decision.value == value).map(|it| it.reason.clone());
        for &field in fields.iter().filter(|&&field| field != value) {
            self.note(field, reason.clone().expect("each stored value has a reason"));
        }
        fields
    }

    fn choose_layouts(&mut self) {
        for value in computed(&self.graph) {
            self.split_fields(value);
        }
        for copy in self.pass(|graph, oracle| layout::channels_last(graph, &computed(graph), oracle)) {
            self.note(copy, "with their channels last, its many gathers read neighbours".into());
        }
    }

    fn split_scans(&mut self) {
        let mut pending = computed(&self.graph);
        while let Some(value) = pending.pop() {
            for part in self.pass(|graph, oracle| split_scans::split(graph, value, oracle)) {
                self.note(part, format!("it is a step of the scan `{}`", self.graph[value].name));
                pending.push(part);
            }
        }
    }

    fn separate_sums(&mut self) {
        let mut pending = computed(&self.graph);
        while let Some(value) = pending.pop() {
            if let Some(between) = self.pass(|graph, oracle| separate::separate(graph, value, oracle)) {
                self.note(between, format!("it lies between two passes of the separable `{}`", self.graph[value].name));
                pending.extend([between, value]);
            }
        }
    }

    /// Puts before each launch those of its partial or wide sums, unless they can join an earlier one's.
    fn split_long_sums(&mut self, whole: Launches, is_fused: bool) -> Launches {
        let (mut launches, mut sums) = (Launches::new(), fusion::PartialSums::default());
        for (chunk, values) in whole {
            let parts = self.parts_of(&values);
            let earlier = launches.iter_mut().rev().take_while(|(other, _)| is_fused && *other == chunk);
            let mut earlier = Vec::from_iter(earlier.map(|(_, values)| values));
            let parts = self.pass(|graph, oracle| sums.join(graph, &mut earlier, parts, oracle));
            let own = self.pass(|graph, _| fusion::group(graph, parts)).into_iter().chain([values]);
            launches.extend(own.map(|values| (chunk, values)));
        }
        launches
    }

    /// The partial or wide sums of a launch. A GPU needs more threads, and may lack fast `f64`.
    fn parts_of(&mut self, values: &[ValueId]) -> Vec<ValueId> {
        let (value, is_for_gpu) = (values[0], self.is_for_gpu);
        let is_crowded = self.pass(|graph, oracle| widen::is_crowded(graph, value, oracle));
        self.crowded.extend((is_crowded && is_for_gpu).then_some(value));
        let parts = self.pass(|graph, oracle| match is_scatter(graph, value) {
            true => Vec::from_iter((is_crowded && !is_for_gpu).then(|| widen::widen(graph, value))),
            false if taps::analyse(graph, value).is_ok() => vec![],
            false => split_reductions::split(graph, values, is_for_gpu, oracle),
        });
        for &part in &parts {
            self.note(part, format!("it is a step of a long reduction in `{}`", self.graph[value].name));
        }
        parts.into_iter().flat_map(|part| self.split_fields(part)).collect()
    }
}
