//! What the threads of a warp, or of a block, do together. All of them must take part.

use super::{WARP, divide};
use crate::loops::{Builder, IntoVal, MaskOp, Place, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Prim};

/// This thread's warp in its block.
pub(super) fn warp(b: &Builder) -> Val<'_> {
    divide(b, b.place(Place::Thread), WARP).0
}

/// This thread's place in its warp. A *lane* is a position of the axis that passes through.
pub(super) fn rank(b: &Builder) -> Val<'_> {
    b.place(Place::Thread) & (WARP - 1)
}

pub(super) fn ballot<'b>(b: &'b Builder, vote: Val<'b>) -> Val<'b> {
    b.mask(MaskOp::Ballot, &[vote])
}

/// How many of the threads in `mask` come before this one.
pub(super) fn earlier_in<'b>(b: &'b Builder, mask: Val<'b>) -> Val<'b> {
    b.mask(MaskOp::CountOnes, &[mask & (b.mask(MaskOp::Bit, &[rank(b)]) - 1)])
}

pub(super) fn has_bit<'b>(b: &'b Builder, mask: Val<'b>, position: Val<'b>) -> Val<'b> {
    (mask & b.mask(MaskOp::Bit, &[position])).ne(0)
}

/// `value`, as the thread of rank `source` has it.
pub(super) fn shuffle<'b>(b: &'b Builder, value: Val<'b>, source: impl IntoVal<'b>) -> Val<'b> {
    match value.ty().prim {
        _ if b.is_on_host(value) => value,
        Prim::Bool => shuffle(b, value.cast(Prim::I32), source).ne(0),
        _ => b.mask(MaskOp::Shuffle, &[value, source.like(b.int32(0))]),
    }
}

/// The sum of an integer over this thread and those before it in its warp.
pub(super) fn running_sum<'b>(b: &'b Builder, value: Val<'b>) -> Val<'b> {
    (0..WARP.ilog2()).fold(value, |sum, log| {
        let source = rank(b) - (1 << log);
        sum + source.ge(0).select(shuffle(b, sum, source.max(0)), 0)
    })
}

/// The steps of a loop that some reductions share, whose length the host knows: none, if no thread needs them.
pub(super) fn steps_of_a_warp<'b>(lowering: &Lowering<'b>, reductions: &[ExprId]) -> Val<'b> {
    let is_needed = ballot(lowering.b, lowering.steps(reductions, None).gt(0)).ne(0);
    is_needed.select(lowering.extent(lowering.graph.exprs[reductions[0]].args[0]), 0)
}

/// Gives `body` the position of each one in `mask`, lowest first. One thread may do this alone.
pub(super) fn for_ones<'b>(b: &'b Builder, mask: Val<'b>, body: impl FnOnce(Val<'b>)) {
    let left = b.cell(mask);
    b.while_loop(
        || left.get().ne(0),
        || {
            let mask = left.get();
            left.set(mask & (mask - 1));
            body(b.mask(MaskOp::LowestOne, &[mask]));
        },
    );
}

/// A block of whole warps. Each of its operations is a barrier too.
#[derive(Clone, Copy)]
pub(crate) struct Block<'b> {
    b: &'b Builder,
    pub threads: i64,
    /// In shared memory, one for each warp.
    words: Val<'b>,
}

impl<'b> Block<'b> {
    pub fn new(b: &'b Builder, threads: i64) -> Self {
        Block { b, threads, words: b.shared(b.int(8 * threads / WARP)) }
    }

    /// The sum of an integer over the threads before this one, and over all.
    pub fn prefix_sum(self, value: Val<'b>) -> (Val<'b>, Val<'b>) {
        let running = running_sum(self.b, value);
        let (earlier, total) = self.sum_warps(shuffle(self.b, running, WARP - 1));
        (earlier + running - value, total)
    }

    /// How many of the threads before this one have a `vote` that holds, and how many of all.
    pub fn count(self, vote: Val<'b>) -> (Val<'b>, Val<'b>) {
        let (b, votes) = (self.b, ballot(self.b, vote));
        let (earlier, total) = self.sum_warps(b.mask(MaskOp::CountOnes, &[votes]));
        (earlier + earlier_in(b, votes), total)
    }

    /// Lists at `list`, in order, the threads whose `vote` holds. Gives their number.
    pub fn compact(self, vote: Val<'b>, list: Val<'b>) -> Val<'b> {
        let (b, (earlier, total)) = (self.b, self.count(vote));
        b.when(vote, || b.store(Prim::I32.dtype(), list + earlier * 4, 0, b.place(Place::Thread)));
        b.barrier();
        total
    }

    /// The mask of the warps in which some thread's `vote` holds.
    pub fn warps_with(self, vote: Val<'b>) -> Val<'b> {
        let b = self.b;
        self.sum_warps(ballot(b, vote).ne(0).select(b.mask(MaskOp::Bit, &[warp(b)]), 0)).1
    }

    /// The sum of a number that each warp has, over the warps before this one and over all.
    fn sum_warps(self, own: Val<'b>) -> (Val<'b>, Val<'b>) {
        let (b, prim) = (self.b, own.ty().prim);
        if self.threads == WARP {
            b.barrier();
            return (b.zero(prim), own);
        }
        b.when(rank(b).eq(0), || b.store(prim.dtype(), self.words + warp(b) * 8, 0, own));
        b.barrier();
        let sums = (0..self.threads / WARP).fold((b.zero(prim), b.zero(prim)), |(earlier, total), other| {
            let theirs = b.load_as(prim.into(), prim.dtype(), self.words, 8 * other);
            (warp(b).eq(other).select(total, earlier), total + theirs)
        });
        b.barrier();
        sums
    }
}
