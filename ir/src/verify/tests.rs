//! The verifier rejects each way of breaking a small graph.

use crate::{BinaryOp, Check, DType, Definition, Element, ExprId, Graph, Op, Reduction, Term, Type, Value, ValueId};

/// `out[i in 0..3] = x[i]`
struct Sample {
    graph: Graph,
    x: ValueId,
    out: ValueId,
    i: ExprId,
    read: ExprId,
}

impl Sample {
    fn new() -> Sample {
        let mut graph = Graph::default();
        let size = graph.exprs.int(3);
        let value = |name: &str, definition| Value {
            kind: crate::ValueKind::Tensor,
            name: name.into(),
            element: Element::Fixed(DType::F32),
            shape: vec![size],
            definition,
        };
        let (x, i) = (graph.add(value("x", Definition::Input)), graph.exprs.new_axis("i", size));
        let read = graph.read(x, vec![i]);
        let out = graph.add(value("out", Definition::Map { axes: vec![i], body: read }));
        graph.signature.outputs.push(out);
        Sample { graph, x, out, i, read }
    }

    fn map(&mut self, axes: Vec<ExprId>, body: ExprId) {
        self.graph.redefine(self.out, self.graph[self.out].shape.clone(), Definition::Map { axes, body });
    }

    fn scatter(&mut self, change: impl FnOnce(&mut Term)) {
        let mut term =
            Term { domain: vec![self.i], index: vec![self.i], guard: self.graph.exprs.always(), value: self.read };
        change(&mut term);
        self.graph.redefine(self.out, self.graph[self.out].shape.clone(), Definition::Scatter(vec![term]));
    }

    fn require(&mut self, holds: ExprId, message: &str) {
        self.graph.checks.push(Check { domain: vec![], holds, message: message.into(), details: vec![] });
    }
}

#[track_caller]
fn check(problem: &str, damage: impl FnOnce(&mut Sample)) {
    let mut sample = Sample::new();
    sample.graph.verify().unwrap();
    damage(&mut sample);
    let message = sample.graph.verify().unwrap_err().to_string();
    assert!(message.ends_with(problem), "{message}");
}

#[track_caller]
fn check_body(problem: &str, body: impl FnOnce(&mut Sample) -> ExprId) {
    check(problem, |s| {
        let body = body(s);
        s.map(vec![s.i], body);
    });
}

#[test]
fn expressions_are_typed() {
    check_body("the body has another type than the value", |s| s.i);
    check_body("`x[i] + i` is ill-typed", |s| s.graph.exprs.binary(BinaryOp::Add, s.read, s.i));
    check_body("`x[i] % x[i]` is ill-typed", |s| s.graph.exprs.binary(BinaryOp::Rem, s.read, s.read));
    check_body("`x[i, i]` is ill-typed", |s| s.graph.read(s.x, vec![s.i, s.i]));
    check_body("`x[x[i]]` is ill-typed", |s| s.graph.read(s.x, vec![s.read]));
    check_body("{ 0.0 }` is ill-typed", |s| s.graph.exprs.guarded(s.i, s.read));
    check_body("=> x[i])` is ill-typed", |s| {
        s.graph.exprs.make(Op::Reduce(Reduction::Any), vec![s.i, s.read], Type::F32)
    });
}

#[test]
fn axes_are_bound_once_and_in_order() {
    check("the axes do not match the shape", |s| s.map(vec![], s.read));
    check_body("axis `j` is unbound", |s| {
        let j = s.graph.exprs.new_axis("j", s.i);
        s.graph.read(s.x, vec![j])
    });
    check("a domain is not distinct axes", |s| s.scatter(|term| term.domain.push(term.index[0])));
    check("an extent needs a later axis", |s| {
        let j = s.graph.exprs.new_axis("j", s.i);
        s.scatter(|term| term.domain.insert(0, j));
    });
    check("the shape is ragged", |s| s.graph.redefine(s.x, vec![s.i], Definition::Input));
}

#[test]
fn values_read_only_inputs_and_other_intermediates() {
    check_body("a value is computed from itself", |s| s.graph.read(s.out, vec![s.i]));
    check("an output is read", |s| s.graph.signature.outputs.push(s.x));
}

#[test]
fn a_scatter_has_fitting_terms() {
    check("a term's index does not match the shape", |s| s.scatter(|term| term.index.clear()));
    check("a term has the wrong type", |s| s.scatter(|term| term.guard = term.value));
}

#[test]
fn a_check_is_a_closed_condition_with_its_details() {
    check("a check is not a condition", |s| s.require(s.i, ""));
    for (problem, message) in [("a message lacks details", "row {}"), ("axis `i` is unbound", "")] {
        check(problem, |s| {
            let holds = s.graph.exprs.binary(BinaryOp::Eq, s.read, s.read);
            s.require(holds, message);
        });
    }
}
