//! Decoded instructions: names are slots, labels are indices, and arithmetic is a function pointer.
//!
//! Every operand, literal or not, is a 64-bit slot of the thread's register file. Bits above the
//! register's width are arbitrary, so each operation narrows what it reads. A predicate is 0 or 1.

use crate::error::Space;
use crate::semantics::conversion::Conversion;
use crate::semantics::warp::{ShuffleMode, VoteMode};
use crate::semantics::{Binary, Division, Ternary, Unary};
use crate::types::Type;

pub(crate) type Slot = u32;

/// These take the first slots of every register file, in this order.
pub(crate) const SPECIAL_REGISTERS: [&str; 13] = [
    "%tid.x",
    "%tid.y",
    "%tid.z",
    "%ntid.x",
    "%ntid.y",
    "%ntid.z",
    "%ctaid.x",
    "%ctaid.y",
    "%ctaid.z",
    "%nctaid.x",
    "%nctaid.y",
    "%nctaid.z",
    "%laneid",
];

/// The slot after them, which takes results that the kernel discards.
pub(crate) const SINK: Slot = SPECIAL_REGISTERS.len() as Slot;

#[derive(Debug)]
pub(crate) struct Instruction {
    pub guard: Option<Condition>,
    pub operation: Operation,
    pub line: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Condition {
    pub predicate: Slot,
    pub negated: bool,
}

#[derive(Debug)]
#[repr(u8)]
pub(crate) enum Operation {
    Move(Slot, Slot),
    Unary(Slot, Slot, Unary),
    Binary(Slot, [Slot; 2], Binary),
    Ternary(Slot, [Slot; 3], Ternary),
    Divide(Slot, [Slot; 2], Division),
    Convert(Slot, Slot, Conversion),
    Unpack { halves: [Slot; 2], source: Slot, half_bits: u8 },
    Load(Transfer),
    Store(Transfer),
    Atomic(Box<Atomic>),
    Branch(usize),
    Return,
    Fence,
    BlockBarrier,
    Warp { mask: Slot, collective: Collective },
}

impl Operation {
    /// Where it accesses memory, and how many bytes.
    pub fn access(&self) -> Option<(&Address, usize)> {
        match self {
            Operation::Load(transfer) | Operation::Store(transfer) => Some((&transfer.address, transfer.size())),
            Operation::Atomic(atomic) => Some((&atomic.address, atomic.size)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub space: Space,
    pub base: Slot,
    /// 32 or 64: the width at which the sum wraps.
    pub bits: u8,
    pub offset: i64,
}

/// A load or store of the first `count` of `slots`.
#[derive(Debug)]
pub(crate) struct Transfer {
    pub address: Address,
    pub element: Type,
    pub count: u8,
    pub volatile: bool,
    pub slots: [Slot; 4],
}

impl Transfer {
    pub fn size(&self) -> usize {
        self.element.bytes() * usize::from(self.count)
    }
}

#[derive(Debug)]
pub(crate) struct Atomic {
    pub address: Address,
    pub size: usize,
    /// The new value, from the old one and the operands.
    pub update: Ternary,
    pub operands: [Slot; 2],
    pub result: Slot,
}

/// What the lanes of a member mask do once all have arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Collective {
    Barrier,
    Shuffle { mode: ShuffleMode, result: Slot, in_range: Slot, value: Slot, lane: Slot, bounds: Slot },
    Vote { mode: VoteMode, result: Slot, condition: Condition },
    Match { result: Slot, value: Slot },
}

impl Collective {
    /// Lanes meet when they run the same kind of instruction, even from different lines.
    pub fn meets(&self, other: &Collective) -> bool {
        match (self, other) {
            (Self::Barrier, Self::Barrier) | (Self::Match { .. }, Self::Match { .. }) => true,
            (Self::Shuffle { mode, .. }, Self::Shuffle { mode: other, .. }) => mode == other,
            (Self::Vote { mode, .. }, Self::Vote { mode: other, .. }) => mode == other,
            _ => false,
        }
    }
}
