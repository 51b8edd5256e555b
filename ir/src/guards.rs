//! What a compilation has asked about a call. Its result serves every call that gives the same answers.
//!
//! Sizes stay arguments of the code. A pass that would choose differently for other sizes asks a yes-or-no question
//! about them, so a kernel has only as many compilations as its questions have answers.

use std::collections::HashMap;

use crate::interpret::Bindings;
use crate::{DType, Expr, ExprId, Exprs, Graph, Op, ParamKind, Prim, Scalar, Type};

/// Every size of the call that a dump is for.
pub const NOMINAL_SIZE: i64 = 64;

/// Uniform conditions, each with its answer, and the element types.
#[derive(Clone, Debug)]
pub struct Guards {
    pub dtypes: Vec<DType>,
    /// Only what the conditions need, as every call evaluates all of it.
    exprs: Exprs,
    answers: Vec<(ExprId, bool)>,
}

impl Guards {
    pub fn admit(&self, call: &Bindings) -> bool {
        self.dtypes == call.dtypes && {
            let values = call.evaluate_all(&self.exprs);
            self.answers.iter().all(|&(condition, answer)| values[condition.place()].is_true() == answer)
        }
    }

    fn note(&mut self, exprs: &Exprs, condition: ExprId, answer: bool) {
        let mut copies = HashMap::new();
        for id in exprs.reachable([condition]) {
            let Expr { op, args, ty } = &exprs[id];
            copies.insert(id, self.exprs.make(*op, args.iter().map(|arg| copies[arg]).collect(), *ty));
        }
        if !self.answers.contains(&(copies[&condition], answer)) {
            self.answers.push((copies[&condition], answer));
        }
    }
}

/// Answers the questions of the passes, and notes them.
pub struct Oracle {
    call: Bindings,
    is_nominal: bool,
    pub guards: Guards,
}

impl Oracle {
    pub fn of_call(call: &Bindings) -> Self {
        let guards = Guards { dtypes: call.dtypes.clone(), exprs: Exprs::default(), answers: vec![] };
        Oracle { call: call.clone(), is_nominal: false, guards }
    }

    /// For a dump, which has no call: every size is [`NOMINAL_SIZE`], and every option has its default, or else
    /// is 1 or the first of its names.
    pub fn nominal(graph: &Graph, dtypes: &[DType]) -> Self {
        let mut symbols = vec![Scalar::I64(NOMINAL_SIZE); graph.signature.symbols.len()];
        for param in &graph.signature.params {
            if let ParamKind::Scalar { symbol, default } = param.kind {
                let otherwise = Scalar::I64(graph.signature.enum_of(symbol).is_none().into());
                symbols[symbol] =
                    default.unwrap_or(otherwise).cast(graph.signature.symbols[symbol].ty().resolve(dtypes));
            }
        }
        Oracle { is_nominal: true, ..Oracle::of_call(&Bindings { dtypes: dtypes.to_vec(), symbols }) }
    }

    pub fn is_nominal(&self) -> bool {
        self.is_nominal
    }

    pub fn prim(&self, ty: Type) -> Prim {
        ty.resolve(&self.guards.dtypes)
    }

    /// Whether a uniform condition holds.
    pub fn holds(&mut self, graph: &Graph, condition: ExprId) -> bool {
        let answer = self.call.evaluate(graph, condition).is_true();
        if graph.exprs.reachable([condition]).into_iter().any(|id| matches!(graph.exprs[id].op, Op::Symbol(_))) {
            self.guards.note(&graph.exprs, condition, answer);
        }
        answer
    }

    /// The same, for a condition that only extreme sizes meet. A dump takes it not to hold.
    pub fn holds_rarely(&mut self, graph: &Graph, condition: ExprId) -> bool {
        !self.is_nominal && self.holds(graph, condition)
    }
}
