//! A maximum or a minimum with more steps than there are results. Vectors run along its steps, in any order, and so its
//! steps are what is [culled](super::culling).
//!
//! ```text
//! top[m] = max(n => f(m, n))     =>     for tile of n { for m { top[m] = max(top[m], max(n in tile => f(m, n))) } }
//! ```

use super::arrays::MAX_TILE_VECTORS;
use super::culling::{Cullable, Culling};
use super::reduce::Running;
use super::varying;
use super::vectoriser::Vectoriser;
use crate::loops::Val;
use crate::reduce::Fold;
use gatherfuse_ir::{ExprId, Reduction};

impl<'b> Vectoriser<'_, 'b> {
    /// What could be culled of the reduction `id`, with vectors along its steps.
    pub fn cullable_steps(&self, id: ExprId) -> Option<Cullable> {
        let (reduction, axis, body) = self.exprs.as_reduction(id)?;
        let is_extreme = matches!(reduction, Reduction::Max | Reduction::Min);
        let has_loop = self.exprs.reachable([body]).into_iter().any(|part| self.exprs.as_reduction(part).is_some());
        (is_extreme && !has_loop && !self.is_bound(axis)).then(|| varying(self.exprs, [body], axis))??;
        Cullable::of_terms((self.lowering, self.registers), axis, &[self.lane], &[(reduction, body)])
    }

    pub fn has_more_steps(&self, id: ExprId) -> Val<'b> {
        let [steps, results] = [self.exprs[id].args[0], self.lane].map(|axis| self.lowering.extent(axis));
        steps.gt(results.max(MAX_TILE_VECTORS * self.registers.width()))
    }

    pub fn reduce_along_steps(&self, id: ExprId, running: &Running, cullable: &Cullable) {
        let (lowering, registers, b) = (self.lowering, self.registers, self.lowering.b);
        let (Running { reduction, body, so_far, .. }, width) = (*running, registers.width());
        let (steps, length) = (lowering.steps(&[id], Some(self.lane)), MAX_TILE_VECTORS * width);
        self.for_vectors(|current| self.clear(current, running, steps));
        let results = self.tile.start..self.tile.start + (self.tile.end - self.tile.start).div_ceil(width) * width;
        b.for_step(b.int(0)..steps, length, |start| {
            let terms = self.along(self.exprs[id].args[0], start..(start + length).min(steps));
            terms.around_loop(&[body], &[self.lane], &|| {
                let culling = Culling::new(&terms, cullable, results.end - results.start);
                b.for_each(results.clone(), |at| {
                    lowering.bind(self.lane, at.min(self.tile.end - 1));
                    let reached = self.element(so_far, at, 0).splat(registers.floats());
                    culling.for_terms(&[(reduction, body)], &[b.cell(reached)], |part| {
                        let best = b.cell(reached);
                        part.for_vectors(|current| best.update(|best| reduction.join(best, current.vector(body))));
                        let best = Val::transposed(vec![best.get(); width as usize]).into_iter();
                        let best = best.reduce(|a, b| reduction.join(a, b)).expect("a vector has lanes");
                        b.store(so_far.prim.dtype(), self.address(so_far, at), so_far.offset, best.extract(0));
                    });
                });
            });
        });
    }
}
