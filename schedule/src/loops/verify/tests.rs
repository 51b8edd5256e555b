use super::*;
use crate::loops::{Builder, Input, VarInfo};

const I64: Ty = Ty { prim: Prim::I64, is_vector: false };
const F32: Ty = Ty { prim: Prim::F32, is_vector: false };
const BOOL: Ty = Ty { prim: Prim::Bool, is_vector: false };
const FLOATS: Ty = Ty { prim: Prim::F32, is_vector: true };

/// A valid kernel to add mistakes to, with an argument of each scalar type.
struct Draft {
    kernel: Kernel,
    int: Var,
    float: Var,
    flag: Var,
}

impl Draft {
    fn new() -> Draft {
        let b = Builder::new();
        let [int, float, flag] = [Prim::I64, Prim::F32, Prim::Bool].map(|prim| b.input(Input::Symbol(0), prim));
        b.when(flag, || b.store(DType::F32, int, 0, float));
        let kernel = b.finish("draft".into(), int, b.int(32), b.int(0));
        let [int, float, flag] = kernel.arguments[..].try_into().unwrap();
        Draft { kernel, int, float, flag }
    }

    fn var(&mut self, ty: Ty) -> Var {
        self.kernel.vars.push(VarInfo { ty, name: None });
        Var(self.kernel.vars.len() - 1)
    }

    fn push(&mut self, stmt: Stmt) {
        self.kernel.body.push(stmt);
    }

    fn define(&mut self, ty: Ty, operation: Operation) -> Var {
        let var = self.var(ty);
        self.push(Stmt::Let(var, operation));
        var
    }
}

#[track_caller]
fn rejects_on<R>(target: Target, expected: &str, spoil: impl FnOnce(&mut Draft) -> R) {
    let mut draft = Draft::new();
    assert_eq!(draft.kernel.verify(target), Ok(()));
    spoil(&mut draft);
    let problem = draft.kernel.verify(target).unwrap_err();
    assert!(problem.starts_with("in `draft`, ") && problem.contains(expected), "{problem}");
}

#[track_caller]
fn rejects<R>(expected: &str, spoil: impl Fn(&mut Draft) -> R) {
    [Target::Cpu, Target::Cuda].into_iter().for_each(|target| rejects_on(target, expected, &spoil));
}

#[test]
fn a_variable_is_defined_once_before_its_uses() {
    rejects("before its definition", |d| {
        let later = d.var(I64);
        d.define(I64, Operation::Copy(later))
    });
    rejects("defined twice", |d| d.push(Stmt::Let(d.int, Operation::Const(0))));
    rejects("has no type", |d| d.define(I64, Operation::Copy(Var(99))));
    // A host variable that is no argument.
    rejects("before its definition", |d| d.define(I64, Operation::Copy(d.kernel.geometry.workers)));
}

#[test]
fn a_variable_ends_with_its_block() {
    rejects("outside its block", |d| {
        let counter = d.var(I64);
        d.push(Stmt::For { counter, start: d.int, end: d.int, step: d.int, body: vec![] });
        d.define(I64, Operation::Copy(counter))
    });
    rejects("set outside its block", |d| {
        let set = Stmt::Set(d.var(I64), d.int);
        d.push(Stmt::If { condition: d.flag, then: vec![set.clone()], otherwise: vec![set] })
    });
}

#[test]
fn only_a_mutable_variable_is_set_and_only_a_copy_reads_it() {
    rejects("is not mutable", |d| d.push(Stmt::Set(d.int, d.int)));
    rejects("without a copy", |d| {
        let cell = d.var(I64);
        d.push(Stmt::Set(cell, d.int));
        d.define(I64, Operation::Unary(UnaryOp::Neg, cell))
    });
}

#[test]
fn operands_have_the_types_that_an_operation_needs() {
    rejects("cannot give", |d| d.define(I64, Operation::Binary(BinaryOp::Add, d.int, d.float)));
    rejects("cannot give", |d| d.define(I64, Operation::Binary(BinaryOp::Lt, d.int, d.int)));
    rejects("cannot give", |d| d.define(F32, Operation::Binary(BinaryOp::Rem, d.float, d.float)));
    rejects("cannot give", |d| d.define(F32, Operation::Unary(UnaryOp::Exp, d.float)));
    rejects("cannot give", |d| d.define(F32, Operation::Select(d.int, d.float, d.float)));
    rejects("cannot give", |d| d.define(F32, Operation::Reinterpret(d.int)));
    rejects("cannot give", |d| d.define(FLOATS, Operation::Pack(vec![d.float; 3])));
    rejects("cannot give", |d| {
        d.define(BOOL, Operation::Load(Access { dtype: DType::F32, address: d.int, offset: 0 }))
    });
    rejects("cannot give", |d| {
        let vector = d.define(FLOATS, Operation::Pack(vec![d.float; 4]));
        d.define(F32, Operation::Extract(vector, 4))
    });
}

#[test]
fn statements_have_the_types_that_they_need() {
    rejects("a condition is", |d| d.push(Stmt::While { head: vec![], condition: d.int, body: vec![] }));
    rejects("cannot be stored", |d| {
        d.push(Stmt::Store(Access { dtype: DType::F64, address: d.int, offset: 0 }, d.float))
    });
    rejects("an assignment", |d| {
        let cell = d.var(F32);
        d.push(Stmt::Set(cell, d.int))
    });
    rejects("a loop's end or step", |d| {
        let counter = d.var(I64);
        d.push(Stmt::For { counter, start: d.int, end: d.float, step: d.int, body: vec![] })
    });
}

#[test]
fn the_host_part_alone_reads_inputs_and_it_reads_no_memory() {
    rejects("outside the host part", |d| d.define(I64, Operation::Input(Input::Threads)));
    rejects("the host cannot evaluate", |d| {
        d.kernel.host[d.float.0].1 = Operation::Load(Access { dtype: DType::F32, address: d.int, offset: 0 })
    });
    rejects("a part of the geometry", |d| d.kernel.geometry.tasks = d.float);
    rejects_on(Target::Cuda, "not a constant", |d| d.kernel.geometry.workers = d.int);
}

#[test]
fn a_statement_exists_on_its_target() {
    rejects_on(Target::Cpu, "not for Cpu", |d| d.push(Stmt::Barrier));
    rejects_on(Target::Cpu, "not for Cpu", |d| {
        d.define(Prim::I32.into(), Operation::Mask(MaskOp::Ballot, vec![d.flag]))
    });
    rejects_on(Target::Cpu, "cannot be stored", |d| {
        let shared = d.define(Prim::I32.into(), Operation::Const(0));
        d.push(Stmt::Store(Access { dtype: DType::F32, address: shared, offset: 0 }, d.float))
    });
    rejects_on(Target::Cuda, "not for Cuda", |d| d.push(Stmt::Poll));
    rejects_on(Target::Cuda, "not for Cuda", |d| d.push(Stmt::Prefetch(d.int)));
    rejects_on(Target::Cuda, "not for Cuda", |d| d.define(I64, Operation::Place(Place::Scratch)));
    rejects_on(Target::Cuda, "not for Cuda", |d| d.define(FLOATS, Operation::Splat(d.float)));
}
