//! Hands a long tile's `exp`, `log2`, `sin`, `cos` and `atan` to the routines for them.
//!
//! ```text
//! for tile { y * exp(x - m) }     =>     for tile { A = x - m };  E = Exp(A);  for tile { y * E }
//! ```

use super::vectoriser::Vectoriser;
use gatherfuse_ir::{ExprId, Op, Prim, UnaryOp};
use gatherfuse_routines::{LANES, Mapped, Routine};

/// What an argument shares with the rest of a body is computed twice.
const MAX_ARGUMENT_OPERATIONS: usize = 24;

impl Vectoriser<'_, '_> {
    /// Runs `vector_loop`, which evaluates `roots`, after the reductions that they need. In a long tile, their series
    /// come first too.
    pub fn evaluate(&self, roots: &[ExprId], vector_loop: &dyn Fn()) {
        self.reduce_all(roots);
        let (b, all) = (self.lowering.b, self.series(roots));
        let with_routines = || {
            self.map_series(&all);
            vector_loop();
        };
        let is_long = b.boolean(!all.is_empty()) & (self.tile.end - self.tile.start).ge(LANES);
        b.branch(is_long, || self.scoped(with_routines), vector_loop);
    }

    /// Those that every lane needs, and that hold no other.
    fn series(&self, roots: &[ExprId]) -> Vec<(ExprId, Routine)> {
        if !self.has_routines() {
            return vec![];
        }
        let routine = |id: ExprId| match self.exprs[id].op {
            _ if self.lowering.prim_of(id) != Prim::F32 => None,
            Op::Unary(UnaryOp::Exp) => Some(Routine::Exp),
            Op::Unary(UnaryOp::Log2) => Some(Routine::Log2),
            Op::Unary(UnaryOp::Sin) => Some(Routine::Sin),
            Op::Unary(UnaryOp::Cos) => Some(Routine::Cos),
            Op::Unary(UnaryOp::Atan) => Some(Routine::Atan),
            _ => None,
        };
        let is_plain = |id: ExprId| {
            let parts = self.pending(self.exprs[id].args[0]);
            parts.len() <= MAX_ARGUMENT_OPERATIONS && parts.into_iter().all(|part| routine(part).is_none())
        };
        let found = self.find(roots, |id| self.exprs[id].op == Op::Select || (routine(id).is_some() && is_plain(id)));
        found.into_iter().filter_map(|id| Some((id, routine(id)?))).collect()
    }

    fn map_series(&self, all: &[(ExprId, Routine)]) {
        let (tile, width) = (&self.tile, self.registers.width());
        let arrays = Vec::from_iter(all.iter().map(|_| [(); 2].map(|()| self.new_array(Prim::F32))));
        self.for_vectors(|current| {
            for (&(id, _), &[arguments, _]) in all.iter().zip(&arrays) {
                current.save(arguments, &current.value(self.exprs[id].args[0]));
            }
        });
        let lanes = (tile.end - tile.start + (width - 1)) & -width;
        for (&(id, routine), arrays) in all.iter().zip(arrays) {
            let [arguments, results] = arrays.map(|array| self.address(array, tile.start) + array.offset);
            self.lowering.b.call(routine, Mapped { arguments, results, lanes });
            self.keep([(id, arrays[1])]);
        }
    }
}
