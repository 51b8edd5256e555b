//! Sibling sums of one factor times each element of a [patch](super::patch_sums) that their loop does not move, as the
//! gradients of its weights are. A routine takes each step of them all.
//!
//! ```text
//! sum(c => g[c] * x[c, i]), sum(c => g[c] * x[c, i + 1])     =>     Locate(T);  for c { for tile { T = g[c] };  Accumulate(T, x[c]) }
//! ```

use super::patch_sums::{Patch, places, uncast, weighted_element};
use super::patch_tables::Table;
use super::reduce::Running;
use super::step::{VectorStep, Version};
use super::vectoriser::Vectoriser;
use crate::cpu::prefetch::is_large;
use crate::loops::LINE_BYTES;
use gatherfuse_ir::{Expr, ExprId, Op, Prim, Reduction};
use gatherfuse_routines::Routine;

pub(super) struct PatchGradient {
    patch: Patch,
    table: Table,
    pub factor: ExprId,
}

impl PatchGradient {
    /// Those among `all`, whose loop is over `axes`. Their sums are moved to their tables.
    pub fn find(vectoriser: &Vectoriser, all: &mut [Running], axes: &[ExprId]) -> Vec<PatchGradient> {
        let exprs = vectoriser.exprs;
        let is_sum = |running: &Running| running.reduction == Reduction::Sum && running.so_far.prim == Prim::F32;
        let sums = all.iter_mut().filter(|running| is_sum(running) && vectoriser.has_patch_routines());
        let mut terms = Vec::from_iter(sums.filter_map(|sum| Some((weighted_element(vectoriser, sum.body)?, sum))));
        let key = |(factor, read): (ExprId, ExprId)| (factor, Vec::from_iter(places(vectoriser, read).map(|it| it.0)));
        terms.sort_by_key(|&(term, _)| (key(term), Vec::from_iter(places(vectoriser, term.1))));
        let gradient = |terms: &mut [((ExprId, ExprId), &mut Running)]| {
            let patch = Patch::of(vectoriser, &Vec::from_iter(terms.iter().map(|&((_, read), _)| read)))?;
            let is_fixed = |id| !axes.iter().any(|&axis| exprs.depends_on(id, axis));
            patch.positions().all(is_fixed).then_some(())?;
            let table = Table::new(vectoriser);
            terms
                .iter_mut()
                .zip(table.weights())
                .for_each(|((_, sum), array)| (sum.so_far, sum.has_routine) = (array, true));
            let ((factor, _), _) = terms[0];
            Some(PatchGradient { patch, table, factor })
        };
        terms.chunk_by_mut(|a, b| key(a.0) == key(b.0)).filter_map(gradient).collect()
    }

    /// Comes before the loop.
    pub fn locate(&self, vectoriser: &Vectoriser) {
        let (b, patches, factors) =
            (vectoriser.lowering.b, self.table.located(vectoriser, &self.patch), self.table.factors());
        vectoriser.fill(&[], self.table.positions(&self.patch.axes).collect(), &[]);
        b.call(Routine::LocatePatches, patches);
        // The routine may take one more vector, and a denormal that was left there would be slow to multiply.
        let beyond = vectoriser.address(factors, vectoriser.tile.start + patches.lanes);
        b.store(Prim::F32.dtype(), beyond, factors.offset, b.zero(vectoriser.registers.floats()));
    }

    pub fn save_factor(&self, current: &VectorStep) {
        current.save(self.table.factors(), &current.value(self.factor));
    }

    /// Takes a step along `axes`, once its factors are saved.
    pub fn add(&self, vectoriser: &Vectoriser, axes: &[ExprId]) {
        self.prefetch_factors(vectoriser, axes);
        vectoriser.lowering.b.call(Routine::AccumulatePatches, self.table.read(vectoriser, &self.patch));
    }

    /// Those of the next step, if they are a row of a large tensor. Nothing else would overlap with their loads.
    fn prefetch_factors(&self, vectoriser: &Vectoriser, axes: &[ExprId]) {
        let (lowering, b, tile, version) =
            (vectoriser.lowering, vectoriser.lowering.b, &vectoriser.tile, Version::Fast(vec![]));
        lowering.scoped(|| {
            let next = lowering.value(axes[0]) + 1;
            axes.iter().for_each(|&axis| lowering.bind(axis, next));
            // Any address may be asked for, but none may be read past the last step.
            let is_plain = |&id: &ExprId| {
                let Expr { op, args, .. } = &vectoriser.exprs[id];
                matches!(*op, Op::Read(value) if !lowering.is_list(value))
                    && args.iter().all(|&it| vectoriser.exprs.is_axis(it))
            };
            let read = Some(uncast(vectoriser, self.factor)).filter(is_plain);
            let Some(row) = read.and_then(|id| VectorStep::new(vectoriser, tile.start, &version).row(id)) else {
                return;
            };
            let bytes = row.tensor.dtype.bytes() as i64;
            b.when(is_large(b, &row.tensor) & row.stride().eq(bytes), || {
                let [start, end] = [tile.start, tile.end].map(|at| row.address_from(at * bytes));
                b.for_brief(b.int(LINE_BYTES), |line| b.prefetch(line), || start..end);
            });
        });
    }
}
