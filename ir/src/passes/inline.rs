//! Replaces each read of a `let` by the `let`'s definition, under the condition that the index is in range.

use std::collections::{BTreeSet, HashMap};

use crate::{Check, Definition, Expr, ExprId, Graph, Op, ValueId};

/// Inlines every `let` but those in `stored`, scatters and scans.
#[derive(Default)]
pub struct Inliner {
    stored: BTreeSet<ValueId>,
    done: HashMap<ExprId, ExprId>,
}

impl Inliner {
    /// From now on, reads of `value` stay reads. None may have been inlined yet.
    pub fn keep(&mut self, value: ValueId) {
        self.stored.insert(value);
    }

    pub fn expr(&mut self, graph: &mut Graph, id: ExprId) -> ExprId {
        if let Some(&result) = self.done.get(&id) {
            return result;
        }
        let Expr { op, args, ty } = graph.exprs[id].clone();
        let args = self.all(graph, &args);
        let result = match op {
            Op::Read(value)
                if matches!(graph[value].definition, Definition::Map { .. })
                    && !self.stored.contains(&value)
                    && let Definition::Map { axes, body } = self.definition(graph, value) =>
            {
                let (inside, element) = graph.exprs.element(body, &axes, &args);
                graph.exprs.guarded(inside, element)
            }
            _ => graph.exprs.make(op, args, ty),
        };
        self.done.insert(id, result);
        result
    }

    pub fn all(&mut self, graph: &mut Graph, ids: &[ExprId]) -> Vec<ExprId> {
        ids.iter().map(|&id| self.expr(graph, id)).collect()
    }

    pub fn definition(&mut self, graph: &mut Graph, value: ValueId) -> Definition {
        graph[value].definition.clone().map(|id| self.expr(graph, id))
    }
}

/// Makes the checks read inputs only, so that they can run before anything is written.
pub(crate) fn inline_checks(graph: &mut Graph) {
    let mut inliner = Inliner::default();
    for check in std::mem::take(&mut graph.checks) {
        let (domain, details) = (inliner.all(graph, &check.domain), inliner.all(graph, &check.details));
        let holds = inliner.expr(graph, check.holds);
        graph.checks.push(Check { domain, holds, details, ..check });
    }
}
