//! Hands the [sums of patches](super::patch_sums) to the routines for them. A table takes their positions and weights,
//! before the loops that move neither.
//!
//! ```text
//! for c { for tile { a * x[c, i] + b * x[c, i + 1] } }     =>     for tile { T = (position, a, b) };  Locate(T)
//!                                                                 for c { Sum(T, x[c]) }
//! ```

use std::rc::Rc;

use super::arrays::TileArray;
use super::patch_sums::PatchSum;
use super::patch_tables::Table;
use super::vectoriser::Vectoriser;
use crate::loops::Val;
use gatherfuse_ir::{DType, ExprId, Op, Prim, ValueId};
use gatherfuse_routines::{PATCH_LANES, Patches, Routine};

pub(super) struct LocatedSum {
    pub sum: PatchSum,
    table: Table,
}

impl PatchSum {
    /// What its table takes.
    pub fn operands(&self) -> impl Iterator<Item = ExprId> {
        self.patch.positions().chain(self.weights.clone()).chain(self.choice.into_iter().flatten())
    }
}

impl LocatedSum {
    fn arrays(&self) -> impl Iterator<Item = (ExprId, TileArray)> {
        let LocatedSum { sum, table } = self;
        let choice = sum.choice.into_iter().flatten().zip(table.choice());
        table.positions(&sum.patch.axes).chain(sum.weights.iter().copied().zip(table.weights())).chain(choice)
    }
}

impl<'b> Vectoriser<'_, 'b> {
    pub fn has_patch_routines(&self) -> bool {
        self.may_sum_patches && self.has_routines()
    }

    fn patch_sum(&self, id: ExprId) -> Option<PatchSum> {
        (self.has_patch_routines() && self.is_pending(id)).then(|| PatchSum::of(self, id))?
    }

    /// The outermost under `roots` that every lane needs, and that have no table yet.
    ///
    /// The first taps of a longer filter are left with the others, whose offsets they share.
    pub fn patch_sums(&self, roots: &[ExprId]) -> Vec<PatchSum> {
        let found = self.find(roots, |id| self.exprs[id].op == Op::Select || self.patch_sum(id).is_some());
        let sums = found.into_iter().filter(|&id| self.located_sum(id).is_none()).filter_map(|id| self.patch_sum(id));
        let mut sums = Vec::from_iter(sums);
        if !sums.is_empty() {
            let reads = self.find(roots, |id| matches!(self.exprs[id].op, Op::Read(_)));
            sums.retain(|sum| !reads.iter().any(|&read| sum.patch.has_beside_it(self, read)));
        }
        sums
    }

    /// Gives each of `sums` a table. `fill` puts some expressions in their arrays.
    pub fn locate_sums(&self, sums: Vec<PatchSum>, fill: impl FnOnce(Vec<(ExprId, TileArray)>)) {
        let all = Vec::from_iter(sums.into_iter().map(|sum| Rc::new(LocatedSum { sum, table: Table::new(self) })));
        fill(all.iter().flat_map(|located| located.arrays()).collect());
        for located in all {
            let (b, LocatedSum { sum, table }) = (self.lowering.b, &*located);
            let is_conditional = b.int(sum.choice.is_some().into());
            b.call(Routine::LocatePatches, Patches { is_conditional, ..table.located(self, &sum.patch) });
            self.keep_located(located);
        }
    }

    /// Puts in arrays the sums of patches that `roots` need.
    pub fn sum_patches(&self, roots: &[ExprId]) {
        self.locate_now(self.patch_sums(roots));
        let found = self.find(roots, |id| self.exprs[id].op == Op::Select || self.located_sum(id).is_some());
        for located in found.into_iter().filter_map(|id| self.located_sum(id)) {
            self.sum_located(&located, None);
        }
    }

    fn locate_now(&self, mut sums: Vec<PatchSum>) {
        // One that an operand needs is left to that, or a chain would locate each link again for every later one.
        let needed = self.exprs.reachable(sums.iter().flat_map(PatchSum::operands));
        sums.retain(|sum| !needed.contains(&sum.id));
        if !sums.is_empty() {
            self.locate_sums(sums, |arrays| self.fill(&[], arrays, &[]));
        }
    }

    /// If the body of the map `value` is such a sum, computes it. Tells whether it is then stored already, as it is where
    /// its elements adjoin along the lane, which is its axis `dim`.
    pub fn store_patches(&self, value: ValueId, dim: usize) -> Val<'b> {
        let (lowering, b, tile) = (self.lowering, self.lowering.b, &self.tile);
        let ((axes, body), output) = (lowering.map(value), lowering.tensor(value));
        self.locate_now(Vec::from_iter(self.patch_sum(body).filter(|_| self.located_sum(body).is_none())));
        let Some(located) = self.located_sum(body).filter(|_| output.dtype == DType::F32 && self.is_pending(body))
        else {
            return b.boolean(false);
        };
        let is_direct = output.strides[dim].eq(Prim::F32.bytes()) & (tile.end - tile.start).ge(PATCH_LANES);
        let first = output.element(&Vec::from_iter(axes.iter().map(|&axis| self.value_at(axis, tile.start))));
        self.sum_located(&located, Some((is_direct, first)));
        is_direct
    }

    /// Into an array, or to an `elsewhere` whose condition holds.
    fn sum_located(&self, LocatedSum { sum, table }: &LocatedSum, elsewhere: Option<(Val<'b>, Val<'b>)>) {
        let (b, tile, array) = (self.lowering.b, &self.tile, self.new_array(Prim::F32));
        let mut patches = Patches {
            is_conditional: b.int(sum.choice.is_some().into()),
            is_nested: b.int(sum.is_nested.into()),
            zero: b.int(if sum.has_zero { 0.0f32 } else { -0.0 }.to_bits().into()),
            results: self.address(array, tile.start) + array.offset,
            ..table.read(self, &sum.patch)
        };
        if let Some((holds, address)) = elsewhere {
            patches.results = holds.select(address, patches.results);
            patches.lanes = holds.select(tile.end - tile.start, patches.lanes);
        }
        b.call(Routine::SumPatches, patches);
        self.keep([(sum.id, array)]);
    }
}
