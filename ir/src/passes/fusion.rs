//! Decides which `let`s are stored and which are recomputed by their readers, and which values share a launch.
//!
//! Storage is decided on axis sets, not on operation counts. It is *legal* only for a value that is smaller than an
//! argument in kind: no extent depends on data, and its sizes are a proper subset of one input's or output's. It is
//! *profitable* only for a reduction that would otherwise be repeated. All else is inlined, so no tensor of samples
//! can ever exist.
//!
//! ```text
//! let s[k, i] = x[at[k, i]];  out[k] = sum(i => s[k, i])     =>     out[k] = sum(i => x[at[k, i]])
//! ```

use std::fmt;

use super::inline::Inliner;
use super::{split_sums, taps, widen};
use crate::guards::Oracle;
use crate::{Definition, ExprId, Graph, Op, Scalar, ValueId};

/// The outcome: what each launch computes, in order, and why.
#[derive(Clone, Debug, Default)]
pub struct Fusion {
    /// The values in one launch have the same axes, fields aside, and none reads another.
    pub launches: Vec<Vec<ValueId>>,
    reasons: Vec<String>,
}

impl fmt::Display for Fusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reasons.iter().try_for_each(|reason| writeln!(f, "{reason}"))
    }
}

/// Stores every value, in a launch of its own.
pub fn store_everything(graph: &Graph) -> Fusion {
    let computed = || graph.live().into_iter().filter(|&id| !graph.is_input(id));
    Fusion {
        launches: computed().map(|id| vec![id]).collect(),
        reasons: computed().map(|id| format!("store  {}: fusion is off", describe(graph, id))).collect(),
    }
}

/// Inlines what is not stored.
pub fn fuse(graph: &mut Graph) -> Fusion {
    let source = graph.clone();
    let mut inliner = Inliner::default();
    let mut fusion = Fusion::default();
    let mut stored = vec![];
    for id in source.live().into_iter().filter(|&id| !source.is_input(id)) {
        let definition = inliner.definition(graph, id);
        let verdict = match source.is_output(id) {
            true => Ok("it is an output".to_owned()),
            false => may_store(&source, id).and_then(|()| worth_storing(&source, graph, id, &definition)),
        };
        fusion.reasons.push(match &verdict {
            Ok(reason) => format!("store  {}: {reason}", describe(&source, id)),
            Err(reason) => format!("inline {}: {reason}", describe(&source, id)),
        });
        if verdict.is_ok() {
            inliner.keep(id);
            stored.push((id, definition));
        }
    }
    for (id, definition) in &stored {
        graph.redefine(*id, source[*id].shape.clone(), definition.clone());
    }
    let live = graph.live();
    for (id, _) in stored.into_iter().filter(|(id, _)| live.contains(id)) {
        fusion.place(graph, id);
    }
    fusion
}

fn describe(graph: &Graph, id: ValueId) -> String {
    format!("{}[{}]", graph[id].name, graph.show_all(&graph[id].shape))
}

/// Legality.
fn may_store(graph: &Graph, id: ValueId) -> Result<(), String> {
    let shape = &graph[id].shape;
    if let Some(&size) = shape.iter().find(|&&size| graph.is_capped(size)) {
        return Err(format!("may not be stored, as its extent `{}` is not a size", graph.show(size)));
    }
    let mut arguments = graph.signature.inputs().chain(graph.signature.outputs.iter().copied());
    let is_one = |size| graph.exprs.as_const(size) == Some(Scalar::I64(1));
    let sizes = |id: ValueId| Vec::from_iter(graph[id].shape.iter().copied().filter(|&size| !is_one(size)));
    match arguments.any(|argument| is_proper_subset(&sizes(id), &sizes(argument))) {
        true => Ok(()),
        false => Err("may not be stored, as its axes are not a proper subset of any argument's".into()),
    }
}

/// Counting repeats.
pub(super) fn is_proper_subset(part: &[ExprId], whole: &[ExprId]) -> bool {
    let count = |sizes: &[ExprId], size| sizes.iter().filter(|&other| other == size).count();
    part.len() < whole.len() && part.iter().all(|size| count(part, size) <= count(whole, size))
}

/// Profit. `inlined` is the value's definition in `graph`, with the earlier decisions applied.
fn worth_storing(source: &Graph, graph: &Graph, id: ValueId, inlined: &Definition) -> Result<String, String> {
    let is_reduction = |id| matches!(graph.exprs[id].op, Op::Reduce(_));
    if !graph.exprs.reachable(inlined.roots()).into_iter().any(is_reduction) {
        return Err("holds no reduction, so recomputing it is cheap".into());
    }
    let live = source.live();
    let readers: Vec<_> = source.readers(id).into_iter().filter(|reader| live.contains(reader)).collect();
    match *readers.as_slice() {
        [] => Err("only a check reads it".into()),
        [reader] if reads_each_element_once(source, reader, id) => {
            Err(format!("`{}` reads each element once, as its epilogue", source[reader].name))
        }
        _ => {
            let names: Vec<_> = readers.iter().map(|&reader| format!("`{}`", source[reader].name)).collect();
            Ok(format!("a small reduction that {} would repeat", names.join(" and ")))
        }
    }
}

fn reads_each_element_once(graph: &Graph, reader: ValueId, value: ValueId) -> bool {
    let Definition::Map { axes, .. } = &graph[reader].definition else { return false };
    let exprs = graph.exprs.reachable(graph[reader].definition.roots());
    let mut reads = exprs.into_iter().map(|id| &graph.exprs[id]).filter(|expr| expr.op == Op::Read(value));
    reads.all(|read| read.args == *axes)
}

/// How many axes two values have in common, if they differ at most in their fields.
fn common_axes(graph: &Graph, a: ValueId, b: ValueId) -> Option<usize> {
    let outer = |id: ValueId| match &graph[id].definition {
        Definition::Map { axes, body } if graph[a].shape != graph[b].shape => {
            &graph[id].shape[..graph.exprs.without_fields(axes, *body).len()]
        }
        _ => &graph[id].shape,
    };
    (outer(a) == outer(b)).then(|| outer(a).len())
}

/// Whether a schedule of its own serves a value better.
fn needs_own_launch(graph: &mut Graph, id: ValueId) -> bool {
    taps::analyse(graph, id).is_ok()
}

impl Fusion {
    /// Puts launches of partial or wide sums before each launch whose own sums are long.
    pub fn split_long_sums(&mut self, graph: &mut Graph, oracle: &mut Oracle) {
        for values in std::mem::take(&mut self.launches) {
            let lets = match matches!(graph[values[0]].definition, Definition::Scatter(_)) {
                true => Vec::from_iter(widen::widen(graph, values[0], oracle)),
                false if needs_own_launch(graph, values[0]) => vec![],
                false => split_sums::split(graph, &values, oracle),
            };
            let mut before = Fusion::default();
            for id in lets {
                let (part, whole) = (describe(graph, id), &graph[values[0]].name);
                before.reasons.push(format!("store  {part}: a step of a long sum in `{whole}`"));
                before.place(graph, id);
            }
            self.reasons.extend(before.reasons);
            self.launches.extend(before.launches.into_iter().chain([values]));
        }
    }

    /// Puts `id` in the last launch if it can join it, and otherwise in a new one.
    fn place(&mut self, graph: &mut Graph, id: ValueId) {
        let Some(last) = self.launches.last_mut() else { return self.launches.push(vec![id]) };
        let (first, name) = (last[0], graph[id].name.clone());
        let common = common_axes(graph, first, id);
        let obstacle = match (graph[first].definition.clone(), graph[id].definition.clone()) {
            _ if common.is_none() => "their shapes differ",
            _ if last.iter().any(|earlier| graph.operands(id).contains(earlier)) => "it reads that launch's result",
            _ if needs_own_launch(graph, first) || needs_own_launch(graph, id) => "a sum of taps has its own schedule",
            (Definition::Map { axes: shared, .. }, Definition::Map { axes, body }) => {
                let common = common.expect("the shapes match");
                let shared = [&shared[..common], &axes[common..]].concat();
                let body = graph.exprs.substitute(body, &axes, &shared);
                graph.redefine(id, graph[id].shape.clone(), Definition::Map { axes: shared, body });
                last.push(id);
                return self
                    .reasons
                    .push(format!("join   {name} to {}: siblings over the same axes", graph[first].name));
            }
            _ => "a scatter has its own schedule",
        };
        self.reasons.push(format!("split  {name} from {}: {obstacle}", graph[first].name));
        self.launches.push(vec![id]);
    }
}
