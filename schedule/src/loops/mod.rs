//! Loop nests: the one form that every back end reads.
//!
//! All decisions have been made by now. A [`Kernel`] is structured code over typed variables and byte addresses, plus
//! a straight-line *host* part that the runtime evaluates before each launch. The host part turns sizes and strides
//! into the kernel's arguments, its number of tasks and the bytes it needs, so the memory plan and the code that
//! uses the memory come from the same expressions.

mod builder;
mod count;
mod elementary;
mod extremes;
mod host;
mod print;
mod prune;
mod val;
mod verify;
mod zeros;

pub(crate) use builder::{Builder, Cell};
pub use host::{HostValues, Measured};
pub(crate) use val::{IntoVal, Val};

use gatherfuse_ir::{BinaryOp, DType, Prim, SymbolId, UnaryOp, ValueId};
use gatherfuse_routines::{Routine, Width};

/// The width of a vector.
pub const VECTOR_BYTES: i64 = 16;
/// A line of a CPU's cache. Scratch memory is reserved in whole lines.
pub(crate) const LINE_BYTES: i64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub usize);

/// A scalar, or a vector of [`VECTOR_BYTES`]. A condition on vectors is a *mask*: integers, each 0 or -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ty {
    pub prim: Prim,
    pub is_vector: bool,
}

impl Ty {
    pub fn vector(prim: Prim) -> Ty {
        Ty { prim, is_vector: true }
    }

    /// The elements in one value.
    pub fn width(self) -> i64 {
        if self.is_vector { VECTOR_BYTES / self.prim.bytes() } else { 1 }
    }

    /// Whether consecutive elements of `dtype` load as one of these.
    pub fn can_load(self, dtype: DType) -> bool {
        Prim::loaded_from(dtype) == self.prim
            || (self.is_vector && self.prim == Prim::F32 && matches!(dtype, DType::U8 | DType::Bool))
    }

    /// The type that comparing two of these gives.
    pub fn condition(self) -> Ty {
        match (self.is_vector, self.prim.bytes()) {
            (false, _) => Prim::Bool.into(),
            (true, 4) => Ty::vector(Prim::I32),
            (true, _) => Ty::vector(Prim::I64),
        }
    }
}

impl From<Prim> for Ty {
    fn from(prim: Prim) -> Ty {
        Ty { prim, is_vector: false }
    }
}

/// What the runtime supplies to the host part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Symbol(SymbolId),
    /// The address of a tensor's first element. For a list of tensors, that of a row of 64-bit words for each: its
    /// address, then its strides.
    Address(ValueId),
    /// The stride of one axis of a tensor, in bytes.
    Stride(ValueId, usize),
    Threads,
    /// The address of memory that keeps its contents from one launch of a program to the next.
    InterLaunch,
    /// The address of the words through which a preflight reports.
    Status,
    /// One of the words that an upload writes.
    Word(usize),
    /// Which round this is, from 0, of the group of launches that lies inside this many others.
    Round(usize),
    /// Which chunk this is, from 0.
    Chunk,
    /// On a GPU, the bytes of inter-launch workspace that a schedule may fill with tables. It may exceed them by a few KiB.
    WorkspaceBudget,
}

/// What tells one execution of the body from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Task,
    /// The task that last used this scratch memory in this launch, or -1.
    PreviousTask,
    /// The address of the memory that this task has to itself, aligned to 64 bytes.
    Scratch,
    /// On a GPU, where a task is a block: the thread's number in it, as an `i32`.
    Thread,
    /// On a GPU: the `i32` address of the block's shared memory, which takes the place of scratch.
    Shared,
}

/// Operations on `i32` masks. A CPU has only the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MaskOp {
    /// The mask of the warp's threads whose condition holds. All 32 must take part.
    Ballot,
    /// The mask of the warp's threads that have the same operand. All 32 must take part.
    Peers,
    /// The first operand, a number of any type, as the warp's thread that the second names has it. All 32 must take part.
    Shuffle,
    CountOnes,
    /// The position of the lowest one in a mask that has some, and of the highest.
    LowestOne,
    HighestOne,
    /// The mask that has only the bit at a position.
    Bit,
    /// Atomically sets the second operand's bits at a shared address, and gives the mask that was there.
    FetchOr,
    /// The same, but adds the second operand.
    FetchAdd,
    /// Drops as many low bits as the second operand says. The first, and so the result, may be an `i64`.
    ShiftRight,
    /// The high half of the product of two unsigned numbers, which may be `i64`s.
    MulHigh,
}

/// Elements at `address + offset`. A load widens them and a store narrows them, rounding to nearest even.
///
/// An `i64` address is in main or global memory, and an `i32` address in a block's shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub dtype: DType,
    pub address: Var,
    pub offset: i32,
}

/// Arithmetic means what it does on a [`Scalar`](gatherfuse_ir::Scalar), in each lane.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// The bits of a scalar.
    Const(u64),
    Input(Input),
    Place(Place),
    Copy(Var),
    Unary(UnaryOp, Var),
    Binary(BinaryOp, Var, Var),
    /// The condition is a scalar or a mask.
    Select(Var, Var, Var),
    /// Of vectors, only from `i32` to `f32`.
    Cast(Var),
    /// The same bits, as another type of the same size.
    Reinterpret(Var),
    Load(Access),
    /// A load of memory that does not change during the launch. Where the guard is false it reads nothing and gives 0.
    Read(Access, Option<Var>),
    Mask(MaskOp, Vec<Var>),
    Splat(Var),
    /// One lane of a vector.
    Extract(Var, u8),
    /// Whether a mask holds in some lane, or in all.
    Any(Var),
    All(Var),
    /// A vector of these scalars.
    Pack(Vec<Var>),
    /// Half of the lanes of two vectors.
    Permute(Permutation, [Var; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Permutation {
    /// Those of the low or high halves, alternating.
    Low,
    High,
    /// The even or odd ones of the first, and then of the second.
    Even,
    Odd,
}

impl Permutation {
    /// Where a lane comes from, among the `2 * width` of both vectors.
    pub fn source(self, lane: i64, width: i64) -> i64 {
        match self {
            Permutation::Low => lane % 2 * width + lane / 2,
            Permutation::High => lane % 2 * width + (lane + width) / 2,
            Permutation::Even => 2 * lane,
            Permutation::Odd => 2 * lane + 1,
        }
    }
}

impl Operation {
    /// Whether it writes memory, and so stays even if nothing uses its result.
    fn is_atomic(&self) -> bool {
        matches!(self, Operation::Mask(MaskOp::FetchOr | MaskOp::FetchAdd, _))
    }

    pub fn operands(&self) -> Vec<Var> {
        match *self {
            Operation::Const(_) | Operation::Input(_) | Operation::Place(_) => vec![],
            Operation::Copy(x)
            | Operation::Unary(_, x)
            | Operation::Cast(x)
            | Operation::Reinterpret(x)
            | Operation::Splat(x)
            | Operation::Extract(x, _)
            | Operation::Any(x)
            | Operation::All(x) => vec![x],
            Operation::Binary(_, a, b) | Operation::Permute(_, [a, b]) => vec![a, b],
            Operation::Select(condition, a, b) => vec![condition, a, b],
            Operation::Load(access) => vec![access.address],
            Operation::Read(access, guard) => [access.address].into_iter().chain(guard).collect(),
            Operation::Pack(ref all) | Operation::Mask(_, ref all) => all.clone(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Stmt {
    /// Defines a variable that never changes.
    Let(Var, Operation),
    /// Gives a mutable variable a value. It is read only by [`Operation::Copy`].
    Set(Var, Var),
    Store(Access, Var),
    /// `step` is positive.
    For {
        counter: Var,
        start: Var,
        end: Var,
        step: Var,
        body: Vec<Stmt>,
    },
    /// Runs `head`, leaves unless `condition` holds, runs `body`, and repeats.
    While {
        head: Vec<Stmt>,
        condition: Var,
        body: Vec<Stmt>,
    },
    If {
        condition: Var,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// Asks a CPU to bring the memory at an address near. Any address will do.
    Prefetch(Var),
    /// Runs a routine in a CPU's wide vectors, on `i64` arguments.
    Call(Routine, Width, Vec<Var>),
    /// On a CPU: the task may end here, if its call has been interrupted. Little work lies between two of these.
    Poll,
    /// Waits for every thread of the block, all of which must come here.
    Barrier,
    /// The same for a warp.
    WarpBarrier,
    /// The host sees the stores before this no later than those after it.
    Fence,
    /// A remark for the reader of a dump.
    Note(String),
}

impl Stmt {
    /// Gives `visit` each statement of `block`, and of the blocks within it.
    pub fn walk(block: &[Stmt], visit: &mut impl FnMut(&Stmt)) {
        for stmt in block {
            visit(stmt);
            match stmt {
                Stmt::For { body, .. } => Stmt::walk(body, visit),
                Stmt::While { head: first, body: second, .. } | Stmt::If { then: first, otherwise: second, .. } => {
                    [first, second].into_iter().for_each(|block| Stmt::walk(block, visit))
                }
                _ => {}
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct VarInfo {
    pub ty: Ty,
    pub name: Option<String>,
}

/// The host variables that size a launch.
#[derive(Clone, Copy, Debug)]
pub struct Geometry<T> {
    pub tasks: T,
    /// On a CPU, how many tasks are worth running at once. On a GPU, the threads of each, which is a constant.
    pub workers: T,
    /// For each worker, or each block.
    pub scratch_bytes: T,
    pub inter_launch_bytes: T,
}

impl<T> Geometry<T> {
    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Geometry<U> {
        Geometry {
            tasks: f(self.tasks),
            workers: f(self.workers),
            scratch_bytes: f(self.scratch_bytes),
            inter_launch_bytes: f(self.inter_launch_bytes),
        }
    }
}

/// One launch. Its tasks write disjoint memory and may run in any order.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    pub vars: Vec<VarInfo>,
    pub host: Vec<(Var, Operation)>,
    pub geometry: Geometry<Var>,
    /// The host variables that the body uses, passed as one 64-bit word each.
    pub arguments: Vec<Var>,
    pub body: Vec<Stmt>,
    /// On a GPU, the most registers that a thread may take, if it can do with fewer than usual.
    pub registers: Option<i64>,
    pub(crate) steps: host::Steps,
}

impl Kernel {
    pub fn ty(&self, var: Var) -> Ty {
        self.vars[var.0].ty
    }
}
