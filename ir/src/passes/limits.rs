//! Bounds the work that data can ask for, by adding checks that name the offending row.
//!
//! ```text
//! sum(i in 0..rows[k] => ..)     =>     require[k](rows[k] <= limit, "row k = {} needs {} samples along `i` ..")
//! ```

use std::collections::{BTreeSet, HashMap};

use super::inline::{Inliner, inline_checks};
use crate::guards::Oracle;
use crate::{BinaryOp, Check, Definition, ExprId, Exprs, Graph, Op, SymbolKind, Type, ValueId, ValueKind, cost};

/// A capped range may always have so many steps.
pub const FREE_STEPS: i64 = 1 << 24;

/// The most samples in one row of a nest whose data-dependent axes are enumerated one by one.
pub const MAX_SAMPLES: i64 = 1 << 28;

/// The most steps along an axis whose extent is not made of sizes alone. Generated code takes none past it.
///
/// That is the elements of the call's largest input or output, or [`FREE_STEPS`] if that is more.
pub fn max_extent(graph: &mut Graph) -> ExprId {
    let tensors = graph.signature.inputs().chain(graph.signature.outputs.iter().copied());
    let shapes = tensors.map(|id| graph[id].shape[usize::from(graph[id].kind == ValueKind::List)..].to_vec());
    let (shapes, exprs) = (BTreeSet::from_iter(shapes), &mut graph.exprs);
    let least = exprs.int(FREE_STEPS);
    shapes.into_iter().fold(least, |largest, shape| {
        let elements = shape.into_iter().reduce(|a, b| exprs.binary(BinaryOp::Mul, a, b));
        elements.map_or(largest, |elements| exprs.binary(BinaryOp::Max, largest, elements))
    })
}

/// Of the live values and the checks.
fn all_axes(graph: &Graph) -> Vec<ExprId> {
    let parts = &graph.live_exprs() | &graph.exprs.reachable(graph.checks.iter().flat_map(Check::roots));
    parts.into_iter().filter(|&id| graph.exprs.is_axis(id)).collect()
}

/// Where every range that options alone set is within its limit, has the passes take those ranges for sizes.
pub fn bound_options(graph: &mut Graph, oracle: &mut Oracle) {
    let extents = all_axes(graph).into_iter().map(|axis| graph.exprs.extent(axis));
    // A scan makes a range of its own from the `lag` in `0..i + lag`.
    let mut open = BTreeSet::from_iter(extents.filter(|&extent| graph.values_read([extent]).is_empty()));
    let (limits, mut conditions) = ([-FREE_STEPS, FREE_STEPS].map(|limit| graph.exprs.int(limit)), vec![]);
    while let Some(id) = open.pop_last() {
        if !graph.exprs.is_uniform(id) {
            open.extend(&graph.exprs[id].args);
        } else if graph.exprs[id].ty == Type::Int && graph.is_capped(id) {
            conditions.extend([(limits[0], id), (id, limits[1])].map(|(a, b)| graph.exprs.binary(BinaryOp::Le, a, b)));
        }
    }
    if !conditions.is_empty() {
        let are_within = graph.exprs.all(conditions);
        graph.are_options_bounded = oracle.holds(graph, are_within);
    }
}

/// Adds a check of [`max_extent`] for each capped axis, ahead of the kernel's own checks, which may loop over one.
pub fn limit_extents(graph: &mut Graph) {
    let (mut seen, own_checks) = (BTreeSet::new(), graph.checks.len());
    for axis in all_axes(graph) {
        if graph.is_capped(graph.exprs.extent(axis)) {
            let extent = graph.exprs.extent(axis);
            if can_be_checked(graph, extent) && seen.insert(graph.exprs.canonical(extent)) {
                let what = format!("samples along `{}`", graph.exprs.axis_name(axis));
                let limit = max_extent(graph);
                add_limit(graph, extent, limit, &what);
            }
        }
    }
    graph.checks.rotate_left(own_checks);
    inline_checks(graph);
}

/// Checks run before anything is stored, so they read no scan or scatter. A derivative may take one of the kernel's ranges
/// at a position that such a value gives, and then the range has been checked at every position.
fn can_be_checked(graph: &Graph, extent: ExprId) -> bool {
    let mut sources = graph.needed_by(graph.values_read([extent])).into_iter();
    sources.all(|id| matches!(graph[id].definition, Definition::Input | Definition::Map { .. }))
}

/// A check of [`MAX_SAMPLES`]. Code that runs on after a failed check takes no step along these extents where it fails.
#[derive(Clone, Debug)]
pub struct SampleLimit {
    pub extents: Vec<ExprId>,
    pub holds: ExprId,
}

/// Adds a check of [`MAX_SAMPLES`] for each nest in the definitions of `values`, and ahead of each check for its own.
///
/// A row's samples are the product of its capped extents and of the extents given as size options. Sizes of inputs and
/// constants do not count: memory or the kernel's author has bounded them.
pub fn limit_samples(graph: &mut Graph, values: &[ValueId]) -> Vec<SampleLimit> {
    let (mut inliner, mut limits) = (Inliner::default(), vec![]);
    for check in std::mem::take(&mut graph.checks) {
        let nests = nests(&graph.exprs, vec![check.domain.clone()], check.roots());
        limit_nests(graph, nests, &mut limits);
        graph.checks.push(check);
    }
    for &value in values {
        let definition = &graph[value].definition;
        let domains = cost::domains(definition).into_iter().map(|(domain, _)| domain).collect();
        let mut nests = nests(&graph.exprs, domains, definition.roots());
        nests.retain(|nest| nest.iter().any(|&axis| graph.is_capped(graph.exprs.extent(axis))));
        // A check knows an extent with every `let` written out, and a launch as it reads those that are stored.
        let inlined = nests.iter().map(|nest| inliner.all(graph, nest)).collect();
        limit_nests(graph, inlined, &mut limits);
        limit_nests(graph, nests, &mut limits);
    }
    inline_checks(graph);
    limits
}

/// The axes of each reduction under `roots` with those that it depends on, and `domains`.
fn nests(exprs: &Exprs, domains: Vec<Vec<ExprId>>, roots: Vec<ExprId>) -> Vec<Vec<ExprId>> {
    let reductions = exprs.reachable(roots).into_iter().filter(|&id| matches!(exprs[id].op, Op::Reduce(_)));
    reductions.map(|id| [exprs.free_axes(id), &exprs[id].args[..1]].concat()).chain(domains).collect()
}

/// Counting repeats.
fn is_proper_subset(part: &[ExprId], whole: &[ExprId]) -> bool {
    let count = |sizes: &[ExprId], size| sizes.iter().filter(|&other| other == size).count();
    part.len() < whole.len() && part.iter().all(|size| count(part, size) <= count(whole, size))
}

/// Limits each level of each nest.
///
/// Where an extent depends on a capped axis, its check loops over that axis. So outer levels are checked first, and no
/// check takes more steps than an earlier one has allowed.
fn limit_nests(graph: &mut Graph, nests: Vec<Vec<ExprId>>, limits: &mut Vec<SampleLimit>) {
    let exprs = &graph.exprs;
    let levels = nests.into_iter().flat_map(|nest| (1..=nest.len()).map(move |depth| nest[..depth].to_vec()));
    let mut counts: Vec<_> = levels.filter_map(|level| counted_extents(graph, &level)).collect();
    counts.sort_by_key(|extents| (extents.last().copied(), extents.clone()));
    counts.dedup();
    let rows = |extents: &[ExprId]| BTreeSet::from_iter(extents.iter().flat_map(|&id| exprs.free_axes(id)));
    let covers =
        |deeper: &[ExprId], extents: &[ExprId]| is_proper_subset(extents, deeper) && rows(deeper) == rows(extents);
    let needed = counts.iter().filter(|extents| !counts.iter().any(|deeper| covers(deeper, extents)));
    for extents in needed.cloned().collect::<Vec<_>>() {
        if limits.iter().all(|limit| limit.extents != extents) {
            let exprs = &mut graph.exprs;
            // The product of floats tells whether that of integers wraps. The loops around an empty one still run.
            let [one, huge, limit] = [1, i64::MAX, MAX_SAMPLES].map(|number| exprs.int(number));
            let (mut samples, mut roughly) = (one, exprs.float(1.0, Type::F32));
            for &extent in &extents {
                let steps = exprs.binary(BinaryOp::Max, extent, one);
                let rough_steps = exprs.cast(steps, Type::F32);
                samples = exprs.binary(BinaryOp::Mul, samples, steps);
                roughly = exprs.binary(BinaryOp::Mul, roughly, rough_steps);
            }
            let most = exprs.float(9e18, Type::F32);
            let is_exact = exprs.binary(BinaryOp::Lt, roughly, most);
            let samples = exprs.select(is_exact, samples, huge);
            let holds = add_limit(graph, samples, limit, "samples, taken one by one");
            limits.push(SampleLimit { extents, holds });
        }
    }
}

/// The extents that count towards a row's samples, if there are several and one depends on data.
fn counted_extents(graph: &Graph, nest: &[ExprId]) -> Option<Vec<ExprId>> {
    let exprs = &graph.exprs;
    let is_row = |axis: ExprId| {
        !graph.is_capped(exprs.extent(axis)) && nest.iter().any(|&other| exprs.depends_on(exprs.extent(other), axis))
    };
    let counts = |&axis: &ExprId| {
        let extent = exprs.extent(axis);
        let is_option = |id| matches!(graph.symbol_kind(id), Some(SymbolKind::Size | SymbolKind::Scalar(_)));
        graph.is_capped(extent) || exprs.reachable([extent]).into_iter().any(is_option)
    };
    let counted = nest.iter().copied().filter(|&axis| !is_row(axis)).filter(counts);
    let counted = counted.filter(|&axis| can_be_checked(graph, exprs.extent(axis)));
    let mut extents: Vec<_> = counted.map(|axis| exprs.extent(axis)).collect();
    extents.sort();
    let sources = || graph.needed_by(graph.values_read(extents.iter().copied()));
    (extents.len() > 1 && sources().into_iter().any(|id| graph.is_input(id))).then_some(extents)
}

fn add_limit(graph: &mut Graph, count: ExprId, limit: ExprId, what: &str) -> ExprId {
    let domain = graph.exprs.free_axes(count).to_vec();
    let row: Vec<_> = domain.iter().map(|&axis| format!("{} = {{}}", graph.exprs.axis_name(axis))).collect();
    let subject = if row.is_empty() { "the call".to_owned() } else { format!("row {}", row.join(", ")) };
    let holds = graph.exprs.binary(BinaryOp::Le, count, limit);
    let details = [domain.as_slice(), &[count, limit]].concat();
    let message = format!("{subject} needs {{}} {what}; the limit is {{}}");
    graph.checks.push(Check { domain, holds, message, details });
    holds
}

/// A uniform expression that `id` never exceeds; `i64::MAX` where only the data can tell.
pub(crate) fn upper_bound(graph: &mut Graph, id: ExprId) -> ExprId {
    bound(graph, id, &mut HashMap::new())
}

fn bound(graph: &mut Graph, id: ExprId, done: &mut HashMap<ExprId, ExprId>) -> ExprId {
    if graph.exprs.is_uniform(id) {
        return id;
    }
    if let Some(&result) = done.get(&id) {
        return result;
    }
    let args = graph.exprs[id].args.clone();
    let result = match graph.exprs[id].op {
        Op::Select => {
            let (a, b) = (bound(graph, args[1], done), bound(graph, args[2], done));
            match graph.exprs.is_uniform(args[0]) {
                true => graph.exprs.select(args[0], a, b),
                false => graph.exprs.binary(BinaryOp::Max, a, b),
            }
        }
        Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max)) => {
            let (a, b) = (bound(graph, args[0], done), bound(graph, args[1], done));
            graph.exprs.binary(op, a, b)
        }
        Op::Axis(_) => bound(graph, args[0], done),
        _ => graph.exprs.int(i64::MAX),
    };
    done.insert(id, result);
    result
}
