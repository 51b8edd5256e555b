//! Makes a CPU's loop nest count the operations that it runs, for tests of how work grows.

use gatherfuse_ir::{BinaryOp, DType, Prim};

use super::{Access, Kernel, Operation, Stmt, Var, VarInfo};

impl Kernel {
    /// Each block first adds the number of its statements to the `i64` at `address`. One thread must run all tasks.
    pub fn count_into(&mut self, address: usize) {
        count(&mut self.body, &mut self.vars, address);
    }
}

fn count(block: &mut Vec<Stmt>, vars: &mut Vec<VarInfo>, address: usize) {
    for stmt in block.iter_mut() {
        match stmt {
            Stmt::For { body, .. } => count(body, vars, address),
            Stmt::While { head: first, body: second, .. } | Stmt::If { then: first, otherwise: second, .. } => {
                [first, second].into_iter().for_each(|block| count(block, vars, address))
            }
            _ => {}
        }
    }
    let [place, own, before, after] = [(); 4].map(|()| {
        vars.push(VarInfo { ty: Prim::I64.into(), name: None });
        Var(vars.len() - 1)
    });
    let counter = Access { dtype: DType::I64, address: place, offset: 0 };
    let prologue = [
        Stmt::Let(place, Operation::Const(address as u64)),
        Stmt::Let(own, Operation::Const(block.len() as u64)),
        Stmt::Let(before, Operation::Load(counter)),
        Stmt::Let(after, Operation::Binary(BinaryOp::Add, before, own)),
        Stmt::Store(counter, after),
    ];
    block.splice(0..0, prologue);
}
