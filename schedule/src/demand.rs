//! Finds the conditions under which each reduction is needed, so that it takes no step in a branch that is not taken.
//!
//! ```text
//! if flag[n] { sum(k => x[n, k]) } else { 0 }     =>     the sum is needed only if flag[n]
//! ```

use std::collections::{BTreeSet, HashMap};

use gatherfuse_ir::{ExprId, Exprs, Op};

/// Conditions, each with the value that it must have.
pub(crate) type Demand = BTreeSet<(ExprId, bool)>;

/// For each reduction under `roots`, what holds on every path to it and can be told without a loop or another axis.
/// A root that comes with a guard is needed only where that holds.
pub(crate) fn demands(exprs: &Exprs, roots: &[(ExprId, Option<ExprId>)]) -> HashMap<ExprId, Demand> {
    let parts = exprs.reachable(roots.iter().flat_map(|&(root, guard)| guard.into_iter().chain([root])));
    let mut has_loop = BTreeSet::new();
    for &id in &parts {
        if exprs.as_reduction(id).is_some() || exprs[id].args.iter().any(|arg| has_loop.contains(arg)) {
            has_loop.insert(id);
        }
    }
    let holding = |condition| exprs.conjuncts(condition).into_iter().map(|part| (part, true));
    let mut demands = HashMap::new();
    for &(root, guard) in roots {
        guard.into_iter().for_each(|guard| meet(&mut demands, guard, Demand::new()));
        let own = guard.into_iter().flat_map(holding).filter(|(condition, _)| !has_loop.contains(condition));
        meet(&mut demands, root, own.collect());
    }
    for &id in has_loop.iter().rev() {
        let (op, args, outer) = (exprs[id].op, &exprs[id].args, demands[&id].clone());
        for (position, &arg) in args.iter().enumerate().filter(|(_, arg)| has_loop.contains(arg)) {
            let own = match (op, position) {
                (Op::Select, 1) => Vec::from_iter(holding(args[0])),
                (Op::Select, 2) => vec![(args[0], false)],
                _ => vec![],
            };
            let is_told = |&(condition, _): &(ExprId, bool)| {
                let is_rebound = matches!(op, Op::Reduce(_)) && exprs.depends_on(condition, args[0]);
                // An extent is asked for wherever its axis is.
                !exprs.is_axis(id) && !is_rebound && !has_loop.contains(&condition)
            };
            meet(&mut demands, arg, outer.iter().copied().chain(own).filter(is_told).collect());
        }
    }
    demands.retain(|&id, _| exprs.as_reduction(id).is_some());
    for (&id, demand) in &mut demands {
        demand.retain(|&(condition, _)| exprs.free_axes(condition).iter().all(|&axis| exprs.depends_on(id, axis)));
    }
    demands
}

/// Takes in one more path to `id`.
fn meet(demands: &mut HashMap<ExprId, Demand>, id: ExprId, demand: Demand) {
    demands.entry(id).and_modify(|known| *known = &*known & &demand).or_insert(demand);
}
