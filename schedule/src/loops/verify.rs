//! Checks what the back ends take for granted, so that a schedule's mistake is a message and not wrong code.
//!
//! - A variable is defined once, before its uses, and used only within its block. The body sees only the arguments.
//! - Operands and results have the types that their operation needs.
//! - The host part is scalar arithmetic on inputs, and it alone reads inputs.
//! - Each statement exists on the target.

#[cfg(test)]
mod tests;

use super::{Access, Kernel, MaskOp, Operation, Place, Stmt, Ty, Var};
use crate::{Program, Target};
use gatherfuse_ir::{BinaryOp, DType, Prim, UnaryOp};

type Verdict = Result<(), String>;

fn require(holds: bool, problem: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(problem()) }
}

impl Program {
    /// In a debug build, panics unless every kernel [is valid](Kernel::verify).
    pub(crate) fn verified(self) -> Program {
        debug_assert_eq!(self.all_kernels().try_for_each(|kernel| kernel.verify(self.target)), Ok(()));
        self
    }
}

impl Kernel {
    /// Describes the first rule that this breaks.
    pub fn verify(&self, target: Target) -> Result<(), String> {
        let verifier =
            || Verifier { kernel: self, target, states: vec![State::Undefined; self.vars.len()], scope: vec![] };
        let verdict = verifier().host().and_then(|()| verifier().body());
        verdict.map_err(|problem| format!("in `{}`, {problem}", self.name))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    Value,
    Mutable,
    OutOfScope,
}

struct Verifier<'k> {
    kernel: &'k Kernel,
    target: Target,
    states: Vec<State>,
    /// The variables of the open blocks, outermost first.
    scope: Vec<Var>,
}

/// Definitions and scopes.
impl Verifier<'_> {
    fn state(&self, var: Var) -> Result<State, String> {
        self.states.get(var.0).copied().ok_or_else(|| format!("{var:?} has no type"))
    }

    fn define(&mut self, var: Var, state: State) -> Result<Ty, String> {
        require(self.state(var)? == State::Undefined, || format!("{var:?} is defined twice"))?;
        let ty = self.kernel.ty(var);
        require(ty != Ty::vector(Prim::Bool), || format!("{var:?} is a vector of `bool`s, and not a mask"))?;
        self.states[var.0] = state;
        self.scope.push(var);
        Ok(ty)
    }

    /// The type of a variable that is used here.
    fn value(&self, var: Var) -> Result<Ty, String> {
        match self.state(var)? {
            State::Value => Ok(self.kernel.ty(var)),
            State::Undefined => Err(format!("{var:?} is used before its definition")),
            State::Mutable => Err(format!("{var:?} is mutable, and read without a copy")),
            State::OutOfScope => Err(format!("{var:?} is used outside its block")),
        }
    }

    fn expect(&self, var: Var, ty: impl Into<Ty>, role: &str) -> Verdict {
        let (found, ty) = (self.value(var)?, ty.into());
        require(found == ty, || format!("{role} is {found:?}, but must be {ty:?}"))
    }

    fn scoped(&mut self, check: impl FnOnce(&mut Self) -> Verdict) -> Verdict {
        let outer = self.scope.len();
        check(self)?;
        self.scope.drain(outer..).for_each(|var| self.states[var.0] = State::OutOfScope);
        Ok(())
    }
}

/// Statements.
impl Verifier<'_> {
    fn host(&mut self) -> Verdict {
        use Operation::*;
        let Kernel { host, geometry, arguments, .. } = self.kernel;
        for (position, (var, operation)) in host.iter().enumerate() {
            let ty = self.definition(*var, operation)?;
            let is_arithmetic = matches!(
                operation,
                Const(_) | Input(_) | Unary(..) | Binary(..) | Select(..) | Cast(_) | Reinterpret(_)
            );
            require(is_arithmetic && !ty.is_vector, || format!("the host cannot evaluate {operation:?}"))?;
            require(var.0 == position, || format!("{var:?} is at position {position} of the host part"))?;
        }
        arguments.iter().try_for_each(|&var| self.value(var).map(drop))?;
        [geometry.tasks, geometry.workers, geometry.scratch_bytes, geometry.inter_launch_bytes]
            .into_iter()
            .try_for_each(|var| self.expect(var, Prim::I64, "a part of the geometry"))?;
        let is_fixed = matches!(host[geometry.workers.0].1, Const(_));
        require(is_fixed || self.target == Target::Cpu, || "the threads of a block are not a constant".into())
    }

    fn body(&mut self) -> Verdict {
        self.kernel.arguments.iter().try_for_each(|&var| self.define(var, State::Value).map(drop))?;
        self.block(&self.kernel.body)
    }

    fn block(&mut self, block: &[Stmt]) -> Verdict {
        block.iter().try_for_each(|stmt| self.statement(stmt))
    }

    fn statement(&mut self, stmt: &Stmt) -> Verdict {
        match *stmt {
            Stmt::Let(var, ref operation) => {
                let ty = self.definition(var, operation)?;
                require(!matches!(operation, Operation::Input(_)), || {
                    format!("{operation:?} is outside the host part")
                })?;
                require(self.has(operation, ty), || format!("{operation:?} of {ty:?} is not for {:?}", self.target))
            }
            Stmt::Set(cell, value) => {
                match self.state(cell)? {
                    State::Undefined => _ = self.define(cell, State::Mutable)?,
                    State::Mutable => {}
                    State::Value => return Err(format!("{cell:?} is set, but is not mutable")),
                    State::OutOfScope => return Err(format!("{cell:?} is set outside its block")),
                }
                self.expect(value, self.kernel.ty(cell), "the value of an assignment")
            }
            Stmt::Store(access, value) => {
                let (ty, _) = (self.value(value)?, self.value(access.address)?);
                let is_mask = access.dtype == DType::Bool && ty == Ty::vector(Prim::I32);
                let fits = self.is_address(access) && (holds(ty, access.dtype) || is_mask);
                require(fits, || format!("{ty:?} cannot be stored to {access:?}"))
            }
            Stmt::For { counter, start, end, step, ref body } => {
                let ty = self.value(start)?;
                require(is_integer(ty) && !ty.is_vector, || format!("a loop counts in {ty:?}"))?;
                [end, step].into_iter().try_for_each(|var| self.expect(var, ty, "a loop's end or step"))?;
                self.scoped(|this| {
                    this.define(counter, State::Value)?;
                    this.expect(counter, ty, "a loop's counter")?;
                    this.block(body)
                })
            }
            Stmt::While { ref head, condition, ref body } => {
                self.scoped(|this| this.block(head).and_then(|()| this.expect(condition, Prim::Bool, "a condition")))?;
                self.scoped(|this| this.block(body))
            }
            Stmt::If { condition, ref then, ref otherwise } => {
                self.expect(condition, Prim::Bool, "a condition")?;
                [then, otherwise].into_iter().try_for_each(|block| self.scoped(|this| this.block(block)))
            }
            Stmt::Prefetch(address) => {
                self.only_on(Target::Cpu, stmt).and(self.expect(address, Prim::I64, "an address"))
            }
            Stmt::Call(.., ref arguments) => {
                self.only_on(Target::Cpu, stmt)?;
                arguments.iter().try_for_each(|&var| self.expect(var, Prim::I64, "a routine's argument"))
            }
            Stmt::Poll => self.only_on(Target::Cpu, stmt),
            Stmt::Barrier | Stmt::WarpBarrier => self.only_on(Target::Cuda, stmt),
            Stmt::Fence | Stmt::Note(_) => Ok(()),
        }
    }

    fn only_on(&self, target: Target, stmt: &Stmt) -> Verdict {
        require(self.target == target, || format!("{stmt:?} is not for {:?}", self.target))
    }

    /// Whether the target has an operation that gives `ty`. On a GPU, vectors only move to and from memory.
    fn has(&self, operation: &Operation, ty: Ty) -> bool {
        use Operation::{Load, Mask, Pack, Read};
        match operation {
            Mask(MaskOp::ShiftRight | MaskOp::MulHigh, _) => true,
            Mask(..) | Operation::Place(Place::Thread | Place::Shared) => self.target == Target::Cuda,
            Operation::Place(Place::PreviousTask | Place::Scratch) | Operation::Any(_) | Operation::All(_) => {
                self.target == Target::Cpu
            }
            Load(_) | Read(..) | Pack(_) => true,
            _ => self.target == Target::Cpu || !ty.is_vector,
        }
    }
}

/// Types.
impl Verifier<'_> {
    fn definition(&mut self, var: Var, operation: &Operation) -> Result<Ty, String> {
        let operand = |x: Var| match (operation, self.state(x)?) {
            (Operation::Copy(_), State::Mutable) => Ok(self.kernel.ty(x)),
            _ => self.value(x),
        };
        let operands: Vec<_> = operation.operands().into_iter().map(operand).collect::<Result<_, _>>()?;
        let ty = self.define(var, State::Value)?;
        require(self.gives(operation, &operands, ty), || format!("{operation:?} of {operands:?} cannot give {ty:?}"))?;
        Ok(ty)
    }

    fn is_address(&self, access: Access) -> bool {
        let ty = self.kernel.ty(access.address);
        ty == Prim::I64.into() || (ty == Prim::I32.into() && self.target == Target::Cuda)
    }

    fn gives(&self, operation: &Operation, operands: &[Ty], ty: Ty) -> bool {
        let (boolean, element) = (Ty::from(Prim::Bool), Ty::from(ty.prim));
        let loads = |access: Access| self.is_address(access) && (holds(ty, access.dtype) || ty.can_load(access.dtype));
        match *operation {
            Operation::Const(_) | Operation::Input(_) => !ty.is_vector,
            Operation::Place(Place::Thread | Place::Shared) => ty == Prim::I32.into(),
            Operation::Place(_) => ty == Prim::I64.into(),
            Operation::Copy(_) => operands == [ty],
            Operation::Unary(op, _) => operands == [ty] && has_unary(op, ty),
            Operation::Binary(op, ..) => {
                let x = operands[0];
                operands[1] == x && has_binary(op, x) && ty == if op.is_comparison() { x.condition() } else { x }
            }
            Operation::Select(..) => operands == [boolean, ty, ty] || operands == [ty.condition(), ty, ty],
            Operation::Cast(_) => operands[0].width() == ty.width() && operands[0] != ty,
            Operation::Reinterpret(_) => {
                operands[0].is_vector == ty.is_vector && (ty.is_vector || operands[0].prim.bytes() == ty.prim.bytes())
            }
            Operation::Load(access) => loads(access),
            Operation::Read(access, _) => loads(access) && operands[1..].iter().all(|&guard| guard == boolean),
            Operation::Mask(op, _) => mask_gives(op, operands, ty),
            Operation::Splat(_) => ty.is_vector && operands == [element],
            Operation::Extract(_, lane) => {
                operands == [Ty::vector(ty.prim)] && ty == element && i64::from(lane) < operands[0].width()
            }
            Operation::Any(_) | Operation::All(_) => operands[0].is_vector && is_integer(operands[0]) && ty == boolean,
            Operation::Pack(_) => ty.is_vector && operands == vec![element; ty.width() as usize],
            Operation::Permute(..) => ty.is_vector && operands == [ty, ty],
        }
    }
}

fn is_integer(ty: Ty) -> bool {
    matches!(ty.prim, Prim::I32 | Prim::I64)
}

/// Whether `ty` is `dtype` itself, or the type that it is computed in.
fn holds(ty: Ty, dtype: DType) -> bool {
    ty.prim.dtype() == dtype || ty.prim == Prim::loaded_from(dtype)
}

fn has_unary(op: UnaryOp, ty: Ty) -> bool {
    match op {
        UnaryOp::Not => ty == ty.condition(),
        UnaryOp::Neg | UnaryOp::Abs => ty.prim != Prim::Bool,
        _ => ty.prim.is_float() && !op.is_series(),
    }
}

fn has_binary(op: BinaryOp, ty: Ty) -> bool {
    match op {
        BinaryOp::And | BinaryOp::Or => !ty.prim.is_float(),
        BinaryOp::Eq | BinaryOp::Ne => true,
        BinaryOp::Div if ty.prim.is_float() => true,
        BinaryOp::Div | BinaryOp::Rem => is_integer(ty) && !ty.is_vector,
        _ if op.is_on_integers() => ty == Prim::I64.into(),
        _ => ty.prim != Prim::Bool,
    }
}

fn mask_gives(op: MaskOp, operands: &[Ty], ty: Ty) -> bool {
    let (mask, is_word) = (Ty::from(Prim::I32), is_integer(ty) && !ty.is_vector);
    match op {
        MaskOp::Ballot => ty == mask && operands == [Prim::Bool.into()],
        MaskOp::Peers | MaskOp::CountOnes | MaskOp::LowestOne | MaskOp::HighestOne | MaskOp::Bit => {
            ty == mask && operands == [mask]
        }
        MaskOp::Shuffle => !ty.is_vector && ty.prim != Prim::Bool && operands == [ty, mask],
        MaskOp::FetchOr | MaskOp::FetchAdd => ty == mask && operands == [mask, mask],
        MaskOp::ShiftRight => is_word && operands == [ty, mask],
        MaskOp::MulHigh => is_word && operands == [ty, ty],
    }
}
