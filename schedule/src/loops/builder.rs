//! Builds a loop nest, hoisting as it goes.
//!
//! Every pure operation is placed in the outermost open block that defines all its operands, and is shared with any
//! equal one there. That is safe because operations are total. The outermost block is the host part, so whatever
//! depends only on sizes and options is computed once a launch and passed as an argument.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use super::{Access, Geometry, Input, IntoVal, Kernel, MaskOp, Operation, Place, Stmt, Ty, Val, Var, VarInfo, prune};
use gatherfuse_ir::{DType, Prim, Reduction, Scalar};
use gatherfuse_routines::{Routine, Width};

const HOST: usize = 0;
/// The depth of the task's outermost block.
const TASK: usize = 1;

#[derive(Default)]
struct Block {
    id: usize,
    stmts: Vec<Stmt>,
    shared: HashMap<(Operation, Ty), Var>,
}

struct Home {
    depth: usize,
    block: usize,
    constant: Option<Scalar>,
    /// Of a pure operation.
    definition: Option<Operation>,
    /// The vector and the mask, if it is the one masked by the other.
    masked: Option<[Var; 2]>,
}

#[derive(Default)]
struct State {
    vars: Vec<VarInfo>,
    homes: Vec<Home>,
    open: Vec<Block>,
    blocks: usize,
    scratch_bytes: Option<Var>,
    /// No work of the task is hoisted out of the block at this depth.
    floor: usize,
    /// Whether the loops that are made now get polls.
    is_polling: bool,
    /// Of the routines that may be called.
    width: Width,
}

impl State {
    fn new_var(&mut self, ty: Ty, depth: usize) -> Var {
        self.vars.push(VarInfo { ty, name: None });
        self.homes.push(Home { depth, block: self.open[depth].id, constant: None, definition: None, masked: None });
        Var(self.vars.len() - 1)
    }

    fn open_block(&mut self) {
        self.blocks += 1;
        self.open.push(Block { id: self.blocks, ..Block::default() });
    }

    fn is_visible(&self, var: Var) -> bool {
        let home = &self.homes[var.0];
        self.open.get(home.depth).is_some_and(|block| block.id == home.block)
    }
}

pub(crate) struct Builder(RefCell<State>);

/// Adds a loop over a range, around a body that has been made.
type PushLoop<'b> = Box<dyn FnOnce(Range<Val<'b>>) + 'b>;

/// A mutable variable.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'b>(Val<'b>);

impl<'b> Cell<'b> {
    pub fn get(self) -> Val<'b> {
        self.0.builder.here(Operation::Copy(self.0.var), self.0.ty())
    }

    pub fn set(self, value: impl IntoVal<'b>) {
        let value = value.like(self.0);
        assert_eq!(value.ty(), self.0.ty());
        self.0.builder.push(Stmt::Set(self.0.var, value.var));
    }

    pub fn update(self, f: impl FnOnce(Val<'b>) -> Val<'b>) {
        self.set(f(self.get()));
    }
}

/// Values.
impl Builder {
    pub fn new() -> Builder {
        let mut state = State::default();
        state.open_block();
        state.open_block();
        Builder(RefCell::new(state))
    }

    /// A builder whose loops can be interrupted, and that may call routines of `width`.
    pub fn for_cpu(width: Width) -> Builder {
        let builder = Builder::new();
        builder.0.borrow_mut().is_polling = true;
        builder.0.borrow_mut().width = width;
        builder
    }

    pub(super) fn ty(&self, var: Var) -> Ty {
        self.0.borrow().vars[var.0].ty
    }

    /// Of a vector, what every lane holds.
    pub(super) fn constant_of(&self, var: Var) -> Option<Scalar> {
        self.0.borrow().homes[var.0].constant
    }

    pub(super) fn definition(&self, var: Var) -> Option<Operation> {
        self.0.borrow().homes[var.0].definition.clone()
    }

    pub(super) fn masked(&self, var: Var) -> Option<[Var; 2]> {
        self.0.borrow().homes[var.0].masked
    }

    pub(super) fn note_masked(&self, var: Var, parts: [Var; 2]) {
        self.0.borrow_mut().homes[var.0].masked = Some(parts);
    }

    /// How many blocks lie around the one that defines `var`.
    pub(super) fn depth(&self, var: Var) -> usize {
        self.0.borrow().homes[var.0].depth
    }

    pub fn is_on_host(&self, value: Val) -> bool {
        self.depth(value.var) == HOST
    }

    pub(super) fn name(&self, var: Var, name: &str) {
        self.0.borrow_mut().vars[var.0].name.get_or_insert_with(|| name.to_owned());
    }

    /// Whether the block that defines `value` is still open.
    pub fn is_visible(&self, value: Val) -> bool {
        self.0.borrow().is_visible(value.var)
    }

    /// A pure operation, hoisted and shared.
    pub(super) fn pure(&self, operation: Operation, ty: Ty) -> Val<'_> {
        let state = &mut *self.0.borrow_mut();
        let operands = operation.operands();
        assert!(operands.iter().all(|&var| state.is_visible(var)), "{operation:?} uses a variable out of its scope");
        let needs_a_task =
            ty.is_vector || matches!(operation, Operation::Place(_) | Operation::Read(..) | Operation::Mask(..));
        let depth = operands
            .iter()
            .map(|var| state.homes[var.0].depth)
            .fold(if needs_a_task { TASK } else { HOST }, usize::max);
        let depth = if depth == HOST { HOST } else { depth.max(state.floor) };
        let key = (operation, ty);
        if let Some(&var) = state.open[depth].shared.get(&key) {
            return Val { builder: self, var };
        }
        let var = state.new_var(ty, depth);
        state.homes[var.0].constant = match key.0 {
            Operation::Const(bits) => Some(Scalar::from_bits(ty.prim, bits)),
            Operation::Splat(scalar) => state.homes[scalar.0].constant,
            _ => None,
        };
        state.homes[var.0].definition = Some(key.0.clone());
        state.open[depth].stmts.push(Stmt::Let(var, key.0.clone()));
        state.open[depth].shared.insert(key, var);
        Val { builder: self, var }
    }

    /// An operation that stays where it is written.
    fn here(&self, operation: Operation, ty: Ty) -> Val<'_> {
        let value = self.variable(ty);
        self.push(Stmt::Let(value.var, operation));
        value
    }

    fn variable(&self, ty: Ty) -> Val<'_> {
        let state = &mut *self.0.borrow_mut();
        Val { builder: self, var: state.new_var(ty, state.open.len() - 1) }
    }

    fn push(&self, stmt: Stmt) {
        self.0.borrow_mut().open.last_mut().expect("the task's block is open").stmts.push(stmt);
    }

    pub fn constant(&self, value: Scalar) -> Val<'_> {
        self.pure(Operation::Const(value.to_bits()), value.prim().into())
    }

    pub fn int(&self, value: i64) -> Val<'_> {
        self.constant(Scalar::I64(value))
    }

    pub fn int32(&self, value: i32) -> Val<'_> {
        self.constant(Scalar::I32(value))
    }

    pub fn boolean(&self, value: bool) -> Val<'_> {
        self.constant(Scalar::Bool(value))
    }

    pub fn zero(&self, ty: impl Into<Ty>) -> Val<'_> {
        let ty = ty.into();
        self.constant(Scalar::I64(0).cast(ty.prim)).splat(ty)
    }

    pub fn product<'b>(&'b self, factors: impl IntoIterator<Item = Val<'b>>) -> Val<'b> {
        factors.into_iter().fold(self.int(1), |product, factor| product * factor)
    }

    pub fn all<'b>(&'b self, conditions: impl IntoIterator<Item = Val<'b>>) -> Val<'b> {
        conditions.into_iter().fold(self.boolean(true), |all, condition| all & condition)
    }

    pub fn input(&self, input: Input, prim: Prim) -> Val<'_> {
        self.pure(Operation::Input(input), prim.into())
    }

    pub fn place(&self, place: Place) -> Val<'_> {
        let prim = if matches!(place, Place::Thread | Place::Shared) { Prim::I32 } else { Prim::I64 };
        self.pure(Operation::Place(place), prim.into())
    }

    /// `value`, such that nothing computed from it leaves the current block.
    pub fn hoisting_barrier<'b>(&'b self, value: Val<'b>) -> Val<'b> {
        let is_here = {
            let state = self.0.borrow();
            state.homes[value.var.0].depth == state.open.len() - 1
        };
        if is_here { value } else { self.here(Operation::Copy(value.var), value.ty()) }
    }

    pub fn cell<'b>(&'b self, initial: Val<'b>) -> Cell<'b> {
        let cell = Cell(self.variable(initial.ty()));
        cell.set(initial);
        cell
    }

    pub fn mask<'b>(&'b self, op: MaskOp, operands: &[Val<'b>]) -> Val<'b> {
        let operation = Operation::Mask(op, operands.iter().map(|operand| operand.var).collect());
        match op {
            MaskOp::Ballot | MaskOp::Peers | MaskOp::FetchOr | MaskOp::FetchAdd => {
                self.here(operation, Prim::I32.into())
            }
            MaskOp::Shuffle => self.here(operation, operands[0].ty()),
            _ => self.pure(operation, operands[0].ty()),
        }
    }

    pub fn note(&self, note: impl Into<String>) {
        self.push(Stmt::Note(note.into()));
    }
}

/// Memory.
impl Builder {
    /// Reserves `bytes` of each worker's scratch memory, and gives their address.
    pub fn scratch<'b>(&'b self, bytes: Val<'b>) -> Val<'b> {
        self.place(Place::Scratch) + self.reserve(bytes, super::LINE_BYTES)
    }

    /// Reserves `bytes` of each block's shared memory, and gives their address.
    pub fn shared<'b>(&'b self, bytes: Val<'b>) -> Val<'b> {
        self.place(Place::Shared) + self.reserve(bytes, super::VECTOR_BYTES).cast(Prim::I32)
    }

    fn reserve<'b>(&'b self, bytes: Val<'b>, alignment: i64) -> Val<'b> {
        let start = self.scratch_bytes();
        let end = start + bytes.div_ceil(alignment) * alignment;
        self.0.borrow_mut().scratch_bytes = Some(end.var);
        start
    }

    fn scratch_bytes(&self) -> Val<'_> {
        let reserved = self.0.borrow().scratch_bytes;
        reserved.map_or_else(|| self.int(0), |var| Val { builder: self, var })
    }

    pub fn load<'b>(&'b self, dtype: DType, address: Val<'b>, offset: i64) -> Val<'b> {
        self.load_as(Prim::loaded_from(dtype).into(), dtype, address, offset)
    }

    pub fn load_i32<'b>(&'b self, address: Val<'b>) -> Val<'b> {
        self.load_as(Prim::I32.into(), DType::I32, address, 0)
    }

    /// Loads one element, or a vector of consecutive ones.
    pub fn load_as<'b>(&'b self, ty: Ty, dtype: DType, address: Val<'b>, offset: i64) -> Val<'b> {
        self.here(Operation::Load(access(dtype, address, offset)), ty)
    }

    /// A load that may be hoisted and shared, as the memory does not change.
    pub fn read<'b>(&'b self, dtype: DType, address: Val<'b>, guard: Val<'b>) -> Val<'b> {
        let guard = (guard.as_const() != Some(Scalar::Bool(true))).then_some(guard.var);
        self.pure(Operation::Read(access(dtype, address, 0), guard), Prim::loaded_from(dtype).into())
    }

    pub fn store<'b>(&'b self, dtype: DType, address: Val<'b>, offset: i64, value: Val<'b>) {
        self.push(Stmt::Store(access(dtype, address, offset), value.var));
    }

    pub fn prefetch(&self, address: Val) {
        self.push(Stmt::Prefetch(address.var));
    }

    pub fn has_routines(&self) -> bool {
        self.0.borrow().width != Width::Portable
    }

    pub fn call<'b>(&'b self, routine: Routine, arguments: impl Into<Vec<Val<'b>>>) {
        assert!(self.has_routines());
        let width = self.0.borrow().width;
        self.push(Stmt::Call(routine, width, arguments.into().iter().map(|argument| argument.var).collect()));
    }
}

fn access(dtype: DType, address: Val, offset: i64) -> Access {
    Access { dtype, address: address.var, offset: offset.try_into().expect("constant offsets are small") }
}

/// Control.
impl Builder {
    fn block<R>(&self, body: impl FnOnce() -> R) -> (Vec<Stmt>, R) {
        self.0.borrow_mut().open_block();
        let result = body();
        (self.0.borrow_mut().open.pop().expect("it was just opened").stmts, result)
    }

    pub fn for_each<'b>(&'b self, range: Range<Val<'b>>, body: impl FnOnce(Val<'b>)) {
        self.for_step(range, 1, body);
    }

    pub fn repeat<'b>(&'b self, count: Val<'b>, body: impl FnOnce(Val<'b>)) {
        self.for_each(0.like(count)..count, body);
    }

    /// A loop that polls: at each step if it holds other such loops, and else after each block of steps.
    pub fn for_step<'b>(&'b self, range: Range<Val<'b>>, step: impl IntoVal<'b>, body: impl FnOnce(Val<'b>)) {
        let step = step.like(range.start);
        let (push_loop, polls) = self.loop_body(step, body);
        let is_short = range
            .start
            .as_const()
            .zip(range.end.as_const())
            .is_some_and(|(start, end)| end.to_i64() - start.to_i64() <= Reduction::BLOCK);
        match polls || is_short || !self.0.borrow().is_polling {
            true => push_loop(range),
            false => self.in_blocks(range, step * Reduction::BLOCK, push_loop, || {}),
        }
    }

    /// Gives `body` at least one piece of `range`, each of at most `length`. Between them it runs `between`, and polls.
    ///
    /// A short range pays for one branch. A test at each step would cost far more, as it spoils their prediction.
    pub fn in_blocks<'b>(
        &'b self,
        range: Range<Val<'b>>,
        length: impl IntoVal<'b>,
        body: impl FnOnce(Range<Val<'b>>),
        between: impl FnOnce(),
    ) {
        let cursor = self.cell(range.start);
        let block = || {
            let start = cursor.get();
            let end = (start + length).min(range.end);
            body(start..end);
            cursor.set(end);
            end.lt(range.end)
        };
        self.while_loop(block, between);
    }

    /// A loop over one piece from [`in_blocks`](Self::in_blocks).
    pub fn for_block<'b>(&'b self, range: Range<Val<'b>>, step: impl IntoVal<'b>, body: impl FnOnce(Val<'b>)) {
        self.loop_body(step.like(range.start), body).0(range);
    }

    /// Makes the body of a loop, which ends with a poll if it holds any. Gives what adds the loop, and whether it does.
    fn loop_body<'b>(&'b self, step: Val<'b>, body: impl FnOnce(Val<'b>)) -> (PushLoop<'b>, bool) {
        let (mut body, counter) = self.block(|| {
            let counter = self.variable(step.ty());
            body(counter);
            counter.var
        });
        let mut polls = false;
        Stmt::walk(&body, &mut |stmt| match stmt {
            Stmt::Poll => polls = true,
            // However brief each is, three loops inside one another are not.
            Stmt::For { body, .. } if self.0.borrow().is_polling => {
                Stmt::walk(body, &mut |inner| polls |= matches!(inner, Stmt::For { .. }))
            }
            _ => {}
        });
        body.extend(polls.then_some(Stmt::Poll));
        let push_loop = move |Range { start, end }: Range<Val>| {
            self.push(Stmt::For { counter, start: start.var, end: end.var, step: step.var, body })
        };
        (Box::new(push_loop), polls)
    }

    pub fn poll(&self) {
        if self.0.borrow().is_polling {
            self.push(Stmt::Poll);
        }
    }

    /// Runs `body`, whose loops are hot and together brief, and so get no polls.
    pub fn briefly(&self, body: impl FnOnce()) {
        let was_polling = std::mem::take(&mut self.0.borrow_mut().is_polling);
        body();
        self.0.borrow_mut().is_polling = was_polling;
    }

    /// A loop of few steps, whose range is asked for after its body has been made.
    pub fn for_brief<'b>(&'b self, step: Val<'b>, body: impl FnOnce(Val<'b>), range: impl FnOnce() -> Range<Val<'b>>) {
        self.loop_body(step, body).0(range());
    }

    pub fn while_loop<'b>(&'b self, condition: impl FnOnce() -> Val<'b>, body: impl FnOnce()) {
        let (head, condition) = self.block(|| condition().var);
        let (body, ()) = self.block(|| {
            body();
            self.poll();
        });
        self.push(Stmt::While { head, condition, body });
    }

    pub fn barrier(&self) {
        self.push(Stmt::Barrier);
    }

    pub fn warp_barrier(&self) {
        self.push(Stmt::WarpBarrier);
    }

    pub fn fence(&self) {
        self.push(Stmt::Fence);
    }

    pub fn when(&self, condition: Val, then: impl FnOnce()) {
        self.branch(condition, then, || {});
    }

    pub fn branch(&self, condition: Val, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition.as_const() {
            Some(known) if known.is_true() => then(),
            Some(_) => otherwise(),
            None => {
                let (then, otherwise) = (self.block(then).0, self.block(otherwise).0);
                self.push(Stmt::If { condition: condition.var, then, otherwise });
            }
        }
    }

    /// Runs `body` in the outermost block of the task that defines all of `operands`. It must have no side effect.
    pub fn hoisted<R>(&self, operands: &[Val], body: impl FnOnce() -> R) -> R {
        let inner = {
            let state = &mut *self.0.borrow_mut();
            let depth =
                operands.iter().map(|value| state.homes[value.var.0].depth).fold(state.floor.max(TASK), usize::max);
            state.open.split_off(depth + 1)
        };
        let result = body();
        self.0.borrow_mut().open.extend(inner);
        result
    }

    /// Runs `body`, hoisting nothing out of the current block but to the host. On a GPU, a value that waits through
    /// the hot loop for rare or later use costs every thread a register.
    pub fn without_hoisting<R>(&self, body: impl FnOnce() -> R) -> R {
        let outer = {
            let state = &mut *self.0.borrow_mut();
            std::mem::replace(&mut state.floor, state.open.len() - 1)
        };
        let result = body();
        self.0.borrow_mut().floor = outer;
        result
    }

    /// As [`when`](Self::when), with `then` confined.
    pub fn when_unhoisted(&self, condition: Val, then: impl FnOnce()) {
        self.when(condition, || self.without_hoisting(then));
    }

    pub fn finish<'b>(&'b self, name: String, tasks: Val<'b>, workers: Val<'b>, inter_launch_bytes: Val<'b>) -> Kernel {
        let geometry = Geometry { tasks, workers, scratch_bytes: self.scratch_bytes(), inter_launch_bytes };
        let state = self.0.take();
        let [host, body] = <[Block; 2]>::try_from(state.open).ok().expect("all inner blocks are closed");
        prune::finish(name, &state.vars, host.stmts, body.stmts, geometry.map(|value| value.var))
    }
}
