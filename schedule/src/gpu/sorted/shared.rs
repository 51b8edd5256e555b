//! What the lanes of a tap share: it is computed once, when the tap is recorded, and kept until the tap is added.
//!
//! ```text
//! grad[n, c, p, q] * (down * across)     keeps the address of grad[n, 0, p, q], and down * across
//! ```
//!
//! Whatever is not kept is computed again from the tap's number.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::gpu::rows::Rows;
use crate::loops::Val;
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Op, Prim, Term, ValueId};

const MAX_KEPT: usize = 8;

#[derive(Clone, Copy)]
struct Kept {
    id: ExprId,
    /// If `id` reads along the lane: its tensor. Then what is kept is the address of lane 0, or 0 if it is outside.
    tensor: Option<ValueId>,
    prim: Prim,
}

pub(super) struct Shared<'a, 'b> {
    lowering: &'a Lowering<'b>,
    lane: Option<ExprId>,
    /// Widest first, so that each is aligned.
    kept: Vec<Kept>,
}

impl<'a, 'b> Shared<'a, 'b> {
    pub fn new(rows: &Rows<'a, 'b>, term: &Term) -> Self {
        let (lowering, lane, axes) = (rows.lowering, rows.lane(term), rows.tap_axes(term));
        let (graph, exprs) = (lowering.graph, &lowering.graph.exprs);
        let is_shared = |id| exprs.free_axes(id).iter().all(|axis| axes.contains(axis));
        let mut pending = BTreeSet::from_iter(rows.guards(term).0.into_iter().chain([term.value]));
        let mut kept = vec![];
        while let Some(id) = pending.pop_last() {
            let reads_along_lane = |tensor: ValueId| {
                let index = || exprs[id].args.iter().copied().zip(&graph[tensor].shape);
                !lowering.is_list(tensor)
                    && index().all(|(at, &size)| is_shared(at) || (Some(at) == lane && exprs.is_within(at, size)))
                    && index().any(|(at, _)| is_shared(at))
            };
            match exprs[id].op {
                _ if exprs.is_uniform(id) || exprs.is_axis(id) => {}
                _ if is_shared(id) => kept.push(Kept { id, tensor: None, prim: lowering.prim_of(id) }),
                Op::Read(tensor) if reads_along_lane(tensor) => {
                    kept.push(Kept { id, tensor: Some(tensor), prim: Prim::I64 })
                }
                _ => pending.extend(&exprs[id].args),
            }
        }
        kept.truncate(MAX_KEPT);
        kept.sort_by_key(|kept| Reverse(kept.prim.bytes()));
        Shared { lowering, lane, kept }
    }

    pub fn bytes(&self) -> i64 {
        (self.kept.iter().map(|kept| kept.prim.bytes()).sum::<i64>() + 7) / 8 * 8
    }

    fn with_offsets(&self) -> impl Iterator<Item = (Kept, i64)> {
        self.kept.iter().scan(0, |end, &kept| Some((kept, std::mem::replace(end, *end + kept.prim.bytes()))))
    }

    /// Keeps at `address` what the lanes of the current tap share.
    pub fn save(&self, address: Val<'b>) {
        for (Kept { id, tensor, prim }, offset) in self.with_offsets() {
            let value = tensor.map_or_else(|| self.lowering.value(id), |tensor| self.first_lane(id, tensor));
            self.lowering.b.store(prim.dtype(), address, offset, value);
        }
    }

    fn first_lane(&self, read: ExprId, value: ValueId) -> Val<'b> {
        let (lowering, tensor) = (self.lowering, self.lowering.tensor(value));
        let index = lowering.graph.exprs[read].args.iter().copied().enumerate();
        let (mut address, mut is_inside) = (tensor.address, lowering.b.boolean(true));
        for (dim, at) in index.filter(|&(_, at)| Some(at) != self.lane) {
            address = address + lowering.value(at) * tensor.strides[dim];
            is_inside = is_inside & lowering.dim_in_range(value, &tensor, dim, at);
        }
        is_inside.select(address, 0)
    }

    /// Loads what was kept of the current tap.
    pub fn load(&self, address: Val<'b>) -> Vec<Val<'b>> {
        self.with_offsets().map(|(kept, offset)| self.lowering.b.load(kept.prim.dtype(), address, offset)).collect()
    }

    /// Puts `loaded` to use in `lane`, which must be bound.
    pub fn provide(&self, loaded: &[Val<'b>], lane: Val<'b>) {
        let lowering = self.lowering;
        for (&Kept { id, tensor, .. }, &word) in self.kept.iter().zip(loaded) {
            let read = |tensor| {
                let tensor = lowering.strided(tensor, &lowering.graph.exprs[id].args);
                let address = word + lane * tensor.stride(self.lane);
                lowering.b.read(tensor.dtype, address, word.ne(0)).cast(lowering.prim_of(id))
            };
            lowering.provide(id, tensor.map_or(word, read));
        }
    }
}
