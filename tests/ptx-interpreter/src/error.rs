//! The ways in which a module is refused, a launch is refused, and a running kernel goes wrong.

use thiserror::Error;

/// Text that is not PTX, or is PTX outside the subset that the interpreter can vouch for.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("line {line}: {message}")]
pub struct ParseError {
    pub line: u32,
    pub message: String,
}

#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum LaunchError {
    /// The launch breaks a limit of the device or the kernel. Nothing ran.
    #[error("invalid launch: {0}")]
    Configuration(String),
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// What stopped a launch, and where.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("kernel {kernel}, line {line}, block {block:?}, thread {thread:?}: {kind}")]
pub struct Fault {
    pub kernel: String,
    pub line: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    pub kind: FaultKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Parameter,
    Global,
    Shared,
}

/// Other threads are named by their linear index in the block.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum FaultKind {
    #[error("{space:?} access of {size} bytes at {address:#x} is out of range")]
    OutOfRange { space: Space, address: u64, size: usize },
    #[error("{space:?} access of {size} bytes at {address:#x} is misaligned")]
    Misaligned { space: Space, address: u64, size: usize },
    #[error("{space:?} read of {size} bytes at {address:#x} meets uninitialised bytes")]
    UninitialisedMemory { space: Space, address: u64, size: usize },
    #[error("register {name} is read before it is written")]
    UnwrittenRegister { name: String },
    #[error("integer division by zero")]
    DivisionByZero,
    #[error("thread {other_thread} has exited or waits at another barrier")]
    BarrierDivergence { other_thread: usize },
    #[error("member mask {mask:#010x} names lane {lane}, which never arrives")]
    LaneNeverArrives { mask: u32, lane: usize },
    #[error("lane {lane} takes part, but is not in member mask {mask:#010x}")]
    LaneOutsideMask { mask: u32, lane: usize },
    #[error("race with thread {other_thread} on shared memory at {address:#x}")]
    SharedMemoryRace { address: u64, other_thread: usize },
    #[error("the block ran past its instruction budget")]
    BudgetExceeded,
}

/// The result of one step of execution. The box keeps the common case in registers.
pub(crate) type Checked<T> = Result<T, Box<FaultKind>>;

#[cold]
pub(crate) fn fault<T>(kind: FaultKind) -> Checked<T> {
    Err(Box::new(kind))
}
