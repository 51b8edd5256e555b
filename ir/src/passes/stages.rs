//! Decides, by cost, which `let`s are stored and which are recomputed by their readers.
//!
//! A stage is stored if that saves a share of the whole kernel's operations. One of over 16 MiB must save many for each
//! element, and if it is larger than the call's tensors too, it is stored in [chunks](super::chunks). So no tensor of samples
//! exists, and no reduction is needlessly repeated. Stages are taken in order, so the cost of one includes all that was inlined into it.
//!
//! ```text
//! let s[k, i] = x[at[k, i]];  out[k] = sum(i => s[k, i])     =>     out[k] = sum(i => x[at[k, i]])
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::inline::Inliner;
use super::outline::{is_costly, outline};
use crate::cost::{self, Count, LOAD, STORE};
use crate::guards::Oracle;
use crate::{BinaryOp, Definition, ExprId, Graph, Op, Storage, Type, ValueId};

/// The least share of all operations that a stored stage must save.
const MIN_SHARE: f64 = 0.02;
/// A loop that a read does not depend on still repeats it: once for each thread of a GPU, and for each tile of a CPU.
/// This many steps of such loops count as one.
const HOISTED_STEPS: f64 = 8.0;
/// But so many count in full: a loop as short as that is not the one that gets the vectors.
const FEW_STEPS: f64 = 3.0;
/// A stage of fewer operations, with no reduction or series, is recomputed twice rather than stored.
const CHEAP: f64 = 64.0;
/// Nor is it cheap if it reads more rows than this.
const FEW_ROWS: usize = 3;
/// How often a series must be read to be stored whatever its share.
const MANY_READS: f64 = 16.0;
/// A stage of over 16 MiB must save so many operations for each of its elements.
const LARGE_SAVING: f64 = 256.0;
/// A stage that cannot be cut into chunks may be this many times as large as others.
const UNCUT_ROOM: f64 = 16.0;
/// A small stage is stored if inlining would add more expressions than this to one reader. A loop counts as many.
const MAX_COPIED: usize = 1000;
const LOOP_EXPRESSIONS: usize = 300;
/// Whatever its size, a stage is stored if inlining would give one reader more expressions, or a longer chain of them.
const MAX_INLINED: usize = 20_000;
const MAX_DEPTH: usize = 500;

/// What became of a stage, and why.
#[derive(Clone, Debug)]
pub struct Decision {
    pub value: ValueId,
    pub is_stored: bool,
    pub reason: String,
}

/// Inlines every stage that is not stored. Those in `uncut` cannot be taken in chunks. With `stores_series`, a small
/// stage that holds a series is stored whatever its share, if many threads would each repeat it.
pub fn choose(graph: &mut Graph, uncut: &BTreeSet<ValueId>, stores_series: bool, oracle: &mut Oracle) -> Vec<Decision> {
    let outlined = outline(graph);
    let order =
        Vec::from_iter(graph.in_order().expect("the graph is valid").into_iter().filter(|&id| !graph.is_input(id)));
    let whole: Count = order.iter().map(|&id| cost::launch_operations(graph, &[id])).sum();
    let mut chooser =
        Chooser { least_saving: whole * MIN_SHARE, sets_ranges: graph.range_sources(), uncut, stores_series, oracle };
    let (mut inliner, mut decisions, mut stored) = (Inliner::default(), vec![], vec![]);
    for id in order {
        let definition = inliner.definition(graph, id);
        let (is_stored, reason) = chooser.decide(graph, id, &definition);
        if is_stored {
            inliner.keep(id);
            stored.push((id, definition));
        }
        if is_stored || !outlined.contains(&id) {
            decisions.push(Decision { value: id, is_stored, reason });
        }
    }
    stored.into_iter().for_each(|(id, definition)| graph.redefine(id, graph[id].shape.clone(), definition));
    decisions
}

struct Chooser<'a> {
    least_saving: Count,
    sets_ranges: BTreeSet<ValueId>,
    uncut: &'a BTreeSet<ValueId>,
    stores_series: bool,
    oracle: &'a mut Oracle,
}

impl Chooser<'_> {
    /// `inlined` is the stage's definition with the earlier decisions applied.
    fn decide(&mut self, graph: &mut Graph, id: ValueId, inlined: &Definition) -> (bool, String) {
        let (axes, body) = match inlined {
            _ if graph.is_output(id) => return (true, "it is an output".into()),
            Definition::Map { axes, body } => (axes, *body),
            Definition::Scan(_) => return (true, "it is a scan".into()),
            _ => return (true, "it is a scatter".into()),
        };
        if let Some(&size) = graph[id].shape.iter().find(|&&size| graph.is_capped(size)) {
            return (false, format!("its extent `{}` is not a size", graph.show(size)));
        }
        if let Some(&storage) = graph.storage.get(&id) {
            return (storage == Storage::Store, "it is marked so".into());
        }
        let parts = graph.exprs.reachable([body]);
        let loops = parts.iter().filter(|&&id| graph.exprs.is_loop(id)).count();
        let has_loop = loops > 0;
        let is_in_row = |&&id: &&ExprId| {
            let last = axes.last().filter(|&&axis| !graph.exprs.is_short(axis));
            let index = if matches!(graph.exprs[id].op, Op::Read(_)) { graph.exprs[id].args.last() } else { None };
            index.zip(last).is_some_and(|(&index, &axis)| graph.exprs.depends_on(index, axis))
        };
        let is_costly =
            parts.iter().any(|&id| is_costly(graph, id)) || parts.iter().filter(is_in_row).count() > FEW_ROWS;
        let Reads { count: reads, copies, readers } = Reads::of(graph, id, is_costly);
        if readers.is_empty() {
            return (false, "only a check reads it".into());
        }
        if parts.len() * copies > MAX_INLINED || graph.exprs.depth(body) * copies.min(2) > MAX_DEPTH {
            return (true, format!("written out in {readers}, it would be too much code"));
        }
        let bytes = cost::bytes(graph, id, &self.oracle.guards.dtypes);
        let is_large = bytes.exceeds(&cost::FREE_BYTES.into(), &mut graph.exprs);
        let is_series =
            |&id: &ExprId| matches!(graph.exprs[id].op, Op::Unary(_)) && super::outline::is_costly(graph, id);
        if self.stores_series && parts.iter().any(is_series) {
            let often = Count::elements(&graph.exprs, &graph[id].shape) * MANY_READS;
            let is_repeated = reads.exceeds(&often, &mut graph.exprs);
            if self.oracle.holds(graph, is_repeated) && !self.oracle.holds_rarely(graph, is_large) {
                return (true, format!("many threads of {readers} would repeat its series"));
            }
        }
        // The tables of taps are sized by what the formula of a range tells.
        if self.sets_ranges.contains(&id) && !has_loop {
            return (false, "it sets the length of a range".into());
        }

        // At tiny sizes nothing repays its operations, but compiling the copies would take longer than any call.
        let copied = (parts.len() + loops * LOOP_EXPRESSIONS) * (copies - 1);
        if copied > MAX_COPIED && !self.oracle.holds_rarely(graph, is_large) {
            return (true, format!("written out in {readers}, it would be too much code"));
        }

        let (each, elements) =
            (cost::operations(graph, &[body], axes), Count::elements(&graph.exprs, &graph[id].shape));
        let saving = (reads.clone() - elements.clone()) * &each - elements.clone() * STORE - reads.clone() * LOAD;
        let mut conditions = vec![saving.exceeds(&self.least_saving, &mut graph.exprs)];
        if !is_costly && let Some(each) = each.as_const() {
            let mut is_dear = reads.exceeds(&(elements.clone() * 2.0), &mut graph.exprs);
            // What depends on only some of its axes leaves the inner loop, as a box's area does in an overlap.
            if each >= CHEAP {
                let hoisted = cost::operations(graph, &[body], &[]);
                let is_long = hoisted.exceeds(&(elements.clone() * CHEAP), &mut graph.exprs);
                is_dear = graph.exprs.binary(BinaryOp::Or, is_dear, is_long);
            }
            conditions.push(is_dear);
        }
        let (repays, each) = (graph.exprs.all(conditions), each.show(graph));
        if !self.oracle.holds(graph, repays) {
            return (false, format!("at {each} operations an element, {readers} would gain little from storing it"));
        }
        let is_modest = (elements * LARGE_SAVING).exceeds(&saving, &mut graph.exprs);
        let is_not_worth_it = graph.exprs.all([is_large, is_modest]);
        if self.oracle.holds_rarely(graph, is_not_worth_it) {
            return (false, format!("at {each} operations an element, it would not repay over 16 MiB"));
        }
        // A dump's sizes do not tell whether a stage would repay its chunks.
        let room = if self.oracle.is_nominal() { 1.0 } else { UNCUT_ROOM };
        let fits = cost::fits(graph, &(bytes.clone() * (1.0 / room)), cost::FREE_BYTES, self.oracle);
        let may_be_cut = !self.oracle.is_nominal() && !self.uncut.contains(&id);
        match may_be_cut || self.oracle.holds(graph, fits) {
            true => (true, format!("{readers} would repeat its {each} operations an element")),
            false => {
                (false, format!("its {} bytes are more than the call's tensors, and than 16 MiB", bytes.show(graph)))
            }
        }
    }
}

/// How a stage is read.
struct Reads {
    /// How often its definition would be evaluated, if it were inlined.
    count: Count,
    /// The most copies of it in one reader.
    copies: usize,
    readers: String,
}

impl Reads {
    /// Only for a `costly` stage do the loops count that a read does not depend on.
    fn of(graph: &mut Graph, stage: ValueId, is_costly: bool) -> Reads {
        let (mut counts, mut copies, mut names) = (BTreeMap::new(), 0, vec![]);
        for reader in &graph.readers(stage) & &graph.live() {
            let (launch, mut own) = (launch_of(graph, reader), 0);
            for (domain, roots) in cost::domains(&graph[reader].definition) {
                let nests = cost::nests(&graph.exprs, &domain, &[&domain[..], &roots].concat());
                for (read, nest) in BTreeMap::from_iter(nests)
                    .into_iter()
                    .filter(|(id, _)| graph.exprs[*id].op == Op::Read(stage))
                    .collect::<Vec<_>>()
                {
                    let axes = graph.exprs.free_axes(read).to_vec();
                    let others = nest
                        .into_iter()
                        .filter(|&axis| is_costly && !axes.contains(&axis) && !graph.exprs.is_short(axis));
                    let repeats = repeats(graph, others.collect::<Vec<_>>());
                    let count = cost::points(graph, axes) * &repeats;
                    counts
                        .entry((launch.clone(), graph.exprs.canonical(read).0, repeats.expr(&mut graph.exprs)))
                        .or_insert(count);
                    own += 1;
                }
            }
            copies = copies.max(own);
            names.push(format!("`{}`", graph[reader].name));
        }
        Reads { count: counts.into_values().sum(), copies, readers: names.join(" and ") }
    }
}

fn repeats(graph: &mut Graph, loops: Vec<ExprId>) -> Count {
    let steps = cost::points(graph, loops);
    if let Some(steps) = steps.as_const() {
        return (steps / HOISTED_STEPS).max(steps.clamp(1.0, FEW_STEPS)).into();
    }
    let exprs = &mut graph.exprs;
    let (hoisted, steps) = ((steps.clone() * (1.0 / HOISTED_STEPS)).expr(exprs), steps.expr(exprs));
    let few = exprs.float(FEW_STEPS, Type::F64);
    let least = exprs.binary(BinaryOp::Min, steps, few);
    let repeats = exprs.binary(BinaryOp::Max, hoisted, least);
    Count::of(exprs, repeats)
}

/// What is equal for readers that will likely share a launch, and so their equal reads: the shape, fields aside, of a
/// map that is an output or is read only at plain axes.
fn launch_of(graph: &Graph, reader: ValueId) -> Result<Vec<ExprId>, ValueId> {
    let Definition::Map { axes, body } = &graph[reader].definition else { return Err(reader) };
    let exprs = &graph.exprs;
    let users = exprs.reachable(graph.readers(reader).into_iter().flat_map(|user| graph[user].definition.roots()));
    let mut indices = users.into_iter().filter(|&id| exprs[id].op == Op::Read(reader)).flat_map(|id| &exprs[id].args);
    match indices.all(|&index| exprs.is_axis(index) || exprs.as_const(index).is_some()) {
        true => Ok(graph[reader].shape[..exprs.without_fields(axes, *body).len()].to_vec()),
        false => Err(reader),
    }
}
