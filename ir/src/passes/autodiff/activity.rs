//! What varies smoothly with some inputs. Only that has a derivative.

use std::collections::{BTreeSet, HashMap};

use crate::{BinaryOp, Definition, Expr, ExprId, Exprs, Graph, Op, UnaryOp, ValueId};

#[derive(Default)]
pub(super) struct Activity {
    pub values: BTreeSet<ValueId>,
    exprs: HashMap<ExprId, bool>,
}

impl Activity {
    pub fn of(graph: &Graph, inputs: impl IntoIterator<Item = ValueId>) -> Activity {
        let mut activity = Activity { values: inputs.into_iter().collect(), exprs: HashMap::new() };
        for id in graph.in_order().expect("the graph is valid") {
            let values = match &graph[id].definition {
                Definition::Input | Definition::Collected(_) => vec![],
                Definition::Map { body, .. } => vec![*body],
                Definition::Scatter(terms) | Definition::ScatterMax(terms) => {
                    terms.iter().map(|term| term.value).collect()
                }
                Definition::Scan(scan) => [scan.term].into_iter().chain(scan.factor).collect(),
            };
            if values.into_iter().any(|value| activity.includes(&graph.exprs, value)) {
                activity.values.insert(id);
            }
        }
        activity
    }

    pub fn includes(&mut self, exprs: &Exprs, id: ExprId) -> bool {
        if let Some(&active) = self.exprs.get(&id) {
            return active;
        }
        let Expr { op, args, ty } = &exprs[id];
        let active = ty.is_float()
            && match op {
                Op::Read(value) => self.values.contains(value),
                Op::Detach | Op::Unary(UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round) => false,
                Op::Binary(BinaryOp::Mul) if args.iter().any(|&arg| is_exactly_zero(exprs, arg)) => false,
                _ => args.iter().any(|&arg| self.includes(exprs, arg)),
            };
        self.exprs.insert(id, active);
        active
    }
}

/// Whether `id` is `a - detach(a)` of an `a` that no tensor moves. That is how a helper carries a slope alone.
fn is_exactly_zero(exprs: &Exprs, id: ExprId) -> bool {
    let (Op::Binary(BinaryOp::Sub), &[a, b]) = (exprs[id].op, exprs[id].args.as_slice()) else { return false };
    exprs.is_uniform(a) && exprs[b].op == Op::Detach && exprs[b].args == [a]
}
