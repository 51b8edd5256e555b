//! Finishes a kernel: drops what nothing uses, finds the arguments, and numbers the variables in order.

use std::collections::{HashMap, HashSet};

use super::host::Steps;
use super::{Access, Geometry, Kernel, Operation, Stmt, Var, VarInfo};

pub(super) fn finish(
    name: String,
    vars: &[VarInfo],
    host: Vec<Stmt>,
    body: Vec<Stmt>,
    geometry: Geometry<Var>,
) -> Kernel {
    let mut used = HashSet::new();
    let mut body = prune(body, &mut used);
    let shared = |stmt: &Stmt| match stmt {
        Stmt::Let(var, operation) if used.contains(var) => {
            Some((*var, matches!(operation, Operation::Const(_)), stmt.clone()))
        }
        _ => None,
    };
    let (constants, arguments): (Vec<_>, Vec<_>) =
        host.iter().filter_map(shared).partition(|(_, constant, _)| *constant);
    body.splice(0..0, constants.into_iter().map(|(.., stmt)| stmt));

    let mut used: HashSet<Var> = arguments.iter().map(|(var, ..)| *var).collect();
    geometry.map(|var| used.insert(var));
    let mut host = prune(host, &mut used);

    let mut numbering = Numbering { old: vars, new: vec![], numbers: HashMap::new() };
    numbering.block(&mut host);
    numbering.block(&mut body);
    let definition = |stmt| match stmt {
        Stmt::Let(var, operation) => (var, operation),
        other => unreachable!("{other:?} in the host part"),
    };
    let host: Vec<_> = host.into_iter().map(definition).collect();
    let geometry = geometry.map(|var| numbering.numbers[&var]);
    Kernel {
        name,
        steps: Steps::new(&numbering.new, &host, geometry),
        host,
        geometry,
        arguments: arguments.iter().map(|(var, ..)| numbering.numbers[var]).collect(),
        body,
        vars: numbering.new,
        registers: None,
    }
}

/// Walks backwards, so that every use of a variable is seen before its definition.
fn prune(block: Vec<Stmt>, used: &mut HashSet<Var>) -> Vec<Stmt> {
    let mut kept = vec![];
    for mut stmt in block.into_iter().rev() {
        let mut inner = |block: &mut Vec<Stmt>, roots: &[Var]| {
            used.extend(roots);
            *block = prune(std::mem::take(block), used);
        };
        match &mut stmt {
            Stmt::For { start, end, step, body, .. } => inner(body, &[*start, *end, *step]),
            Stmt::While { head, condition, body } => {
                [body, head].into_iter().for_each(|part| inner(part, &[*condition]))
            }
            Stmt::If { condition, then, otherwise } => {
                [then, otherwise].into_iter().for_each(|part| inner(part, &[*condition]))
            }
            Stmt::Let(var, operation) if !used.contains(var) && !operation.is_atomic() => continue,
            Stmt::Let(_, operation) => used.extend(operation.operands()),
            Stmt::Set(_, value) | Stmt::Prefetch(value) => _ = used.insert(*value),
            Stmt::Store(access, value) => used.extend([access.address, *value]),
            Stmt::Call(.., arguments) => used.extend(arguments.iter()),
            Stmt::Poll | Stmt::Barrier | Stmt::WarpBarrier | Stmt::Fence | Stmt::Note(_) => {}
        }
        kept.push(stmt);
    }
    kept.reverse();
    kept
}

struct Numbering<'a> {
    old: &'a [VarInfo],
    new: Vec<VarInfo>,
    numbers: HashMap<Var, Var>,
}

impl Numbering<'_> {
    fn vars<'v>(&mut self, vars: impl IntoIterator<Item = &'v mut Var>) {
        for var in vars {
            *var = *self.numbers.entry(*var).or_insert_with(|| {
                self.new.push(self.old[var.0].clone());
                Var(self.new.len() - 1)
            });
        }
    }

    fn block(&mut self, block: &mut [Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Let(var, operation) => {
                    self.operation(operation);
                    self.vars([var]);
                }
                Stmt::Set(target, value) | Stmt::Store(Access { address: target, .. }, value) => {
                    self.vars([target, value])
                }
                Stmt::Prefetch(address) => self.vars([address]),
                Stmt::Call(.., arguments) => self.vars(arguments),
                Stmt::For { counter, start, end, step, body } => {
                    self.vars([counter, start, end, step]);
                    self.block(body);
                }
                Stmt::While { head: first, condition, body: second }
                | Stmt::If { condition, then: first, otherwise: second } => {
                    self.block(first);
                    self.vars([condition]);
                    self.block(second);
                }
                Stmt::Poll | Stmt::Barrier | Stmt::WarpBarrier | Stmt::Fence | Stmt::Note(_) => {}
            }
        }
    }

    fn operation(&mut self, operation: &mut Operation) {
        match operation {
            Operation::Const(_) | Operation::Input(_) | Operation::Place(_) => {}
            Operation::Copy(x)
            | Operation::Unary(_, x)
            | Operation::Cast(x)
            | Operation::Reinterpret(x)
            | Operation::Splat(x)
            | Operation::Extract(x, _)
            | Operation::Any(x)
            | Operation::All(x) => self.vars([x]),
            Operation::Binary(_, a, b) | Operation::Permute(_, [a, b]) => self.vars([a, b]),
            Operation::Select(condition, a, b) => self.vars([condition, a, b]),
            Operation::Load(access) => self.vars([&mut access.address]),
            Operation::Read(access, guard) => self.vars([&mut access.address].into_iter().chain(guard)),
            Operation::Pack(all) | Operation::Mask(_, all) => self.vars(all),
        }
    }
}
