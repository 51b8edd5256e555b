//! What a compilation has asked about a call. Its result serves every call that gives the same answers.
//!
//! Sizes stay arguments of the code. A pass that would choose differently for other sizes asks a yes-or-no question
//! about them, so a kernel has only as many compilations as its questions have answers.

use crate::interpret::Bindings;
use crate::{DType, ExprId, Graph, Prim, Type};

/// Uniform conditions, each with its answer, and the element types.
#[derive(Clone, Debug)]
pub struct Guards {
    pub dtypes: Vec<DType>,
    answers: Vec<(ExprId, bool)>,
}

impl Guards {
    /// `graph` is the one that the questions were asked in.
    pub fn admit(&self, graph: &Graph, call: &Bindings) -> bool {
        self.dtypes == call.dtypes
            && self.answers.iter().all(|&(condition, answer)| call.evaluate(graph, condition).is_true() == answer)
    }
}

/// Answers the questions of the passes, and notes them.
pub struct Oracle<'a> {
    call: Option<&'a Bindings>,
    pub guards: Guards,
}

impl<'a> Oracle<'a> {
    pub fn of_call(call: &'a Bindings) -> Self {
        Oracle { call: Some(call), ..Oracle::typical(&call.dtypes) }
    }

    /// For a dump, which has no sizes. Questions are put so that the usual answer is no.
    pub fn typical(dtypes: &[DType]) -> Self {
        Oracle { call: None, guards: Guards { dtypes: dtypes.to_vec(), answers: vec![] } }
    }

    pub fn prim(&self, ty: Type) -> Prim {
        ty.resolve(&self.guards.dtypes)
    }

    /// Whether a uniform condition holds.
    pub fn holds(&mut self, graph: &Graph, condition: ExprId) -> bool {
        let parts = graph.exprs.reachable([condition]);
        if parts.into_iter().all(|id| graph.symbol_kind(id).is_none()) {
            return Bindings { dtypes: self.guards.dtypes.clone(), symbols: vec![] }
                .evaluate(graph, condition)
                .is_true();
        }
        let answer = self.call.is_some_and(|call| call.evaluate(graph, condition).is_true());
        if !self.guards.answers.contains(&(condition, answer)) {
            self.guards.answers.push((condition, answer));
        }
        answer
    }
}
