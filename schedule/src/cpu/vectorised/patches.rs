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

pub(super) struct Tabled {
    pub sum: PatchSum,
    table: Table,
}

impl PatchSum {
    /// Whether all that its table takes passes `test`.
    pub fn has_only(&self, test: impl Fn(ExprId) -> bool) -> bool {
        self.patch.positions().chain(self.weights.clone()).chain(self.choice.into_iter().flatten()).all(test)
    }
}

impl Tabled {
    fn operands(&self) -> impl Iterator<Item = (ExprId, TileArray)> {
        let Tabled { sum, table } = self;
        let choice = sum.choice.into_iter().flatten().zip(table.choice());
        table.positions(&sum.patch).chain(sum.weights.iter().copied().zip(table.weights())).chain(choice)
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
    pub fn patch_sums(&self, roots: &[ExprId]) -> Vec<PatchSum> {
        let found = self.find(roots, |id| self.exprs[id].op == Op::Select || self.patch_sum(id).is_some());
        found.into_iter().filter(|&id| self.table_of(id).is_none()).filter_map(|id| self.patch_sum(id)).collect()
    }

    /// Gives each of `sums` a table. `fill` puts some expressions in their arrays.
    pub fn tabulate(&self, sums: Vec<PatchSum>, fill: impl FnOnce(Vec<(ExprId, TileArray)>)) {
        let all = Vec::from_iter(sums.into_iter().map(|sum| Rc::new(Tabled { sum, table: Table::new(self) })));
        fill(all.iter().flat_map(|tabled| tabled.operands()).collect());
        for tabled in all {
            let (b, Tabled { sum, table }) = (self.lowering.b, &*tabled);
            let is_conditional = b.int(sum.choice.is_some().into());
            b.call(Routine::LocatePatches, Patches { is_conditional, ..table.located(self, &sum.patch) });
            self.keep_table(tabled);
        }
    }

    /// Puts in arrays the sums of patches that `roots` need.
    pub fn sum_patches(&self, roots: &[ExprId]) {
        self.tabulate_now(self.patch_sums(roots));
        let found = self.find(roots, |id| self.exprs[id].op == Op::Select || self.table_of(id).is_some());
        for tabled in found.into_iter().filter_map(|id| self.table_of(id)) {
            self.sum_tabled(&tabled, None);
        }
    }

    fn tabulate_now(&self, sums: Vec<PatchSum>) {
        if !sums.is_empty() {
            self.tabulate(sums, |arrays| self.fill(&[], arrays, &[]));
        }
    }

    /// If the body of the map `value` is such a sum, computes it. Tells whether it is then stored already, as it is where
    /// its elements adjoin along the lane, which is its axis `dim`.
    pub fn store_patches(&self, value: ValueId, dim: usize) -> Val<'b> {
        let (lowering, b, tile) = (self.lowering, self.lowering.b, &self.tile);
        let ((axes, body), output) = (lowering.map(value), lowering.tensor(value));
        self.tabulate_now(Vec::from_iter(self.patch_sum(body).filter(|_| self.table_of(body).is_none())));
        let Some(tabled) = self.table_of(body).filter(|_| output.dtype == DType::F32 && self.is_pending(body)) else {
            return b.boolean(false);
        };
        let is_direct = output.strides[dim].eq(Prim::F32.bytes()) & (tile.end - tile.start).ge(PATCH_LANES);
        let first = output.element(&Vec::from_iter(axes.iter().map(|&axis| self.value_at(axis, tile.start))));
        self.sum_tabled(&tabled, Some((is_direct, first)));
        is_direct
    }

    /// Into an array, or to an `elsewhere` whose condition holds.
    fn sum_tabled(&self, Tabled { sum, table }: &Tabled, elsewhere: Option<(Val<'b>, Val<'b>)>) {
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
