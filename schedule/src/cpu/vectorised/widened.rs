//! The values of one expression for a vector's worth of neighbouring elements.

use crate::loops::{Builder, IntoVal, Ty, Val};
use crate::lower::Lowering;
use gatherfuse_ir::{ExprId, Prim};

#[derive(Clone)]
pub(super) enum Widened<'b> {
    /// One scalar for all lanes.
    Uniform(Val<'b>),
    /// Floats, or the mask of a condition.
    Varying(Val<'b>),
    /// A scalar for each lane: integers, floats of the other width, and whatever was gathered.
    Scalarised(Vec<Val<'b>>),
}

impl<'b> Widened<'b> {
    pub fn map(self, change: impl Fn(Val<'b>) -> Val<'b>) -> Self {
        match self {
            Widened::Uniform(x) => Widened::Uniform(change(x)),
            Widened::Varying(vector) => Widened::Varying(change(vector)),
            Widened::Scalarised(lanes) => Widened::Scalarised(lanes.into_iter().map(change).collect()),
        }
    }
}

/// The vectors of one launch, which all hold one float type.
#[derive(Clone, Copy)]
pub(super) struct Registers<'b> {
    pub b: &'b Builder,
    pub prim: Prim,
}

impl<'b> Registers<'b> {
    /// Those of the float type that more of the expressions `varying` have.
    pub fn for_most(lowering: &Lowering<'b>, varying: &[ExprId]) -> Self {
        let uses = |prim| varying.iter().filter(|&&id| lowering.prim_of(id) == prim).count();
        Registers { b: lowering.b, prim: if uses(Prim::F64) > uses(Prim::F32) { Prim::F64 } else { Prim::F32 } }
    }

    pub fn width(self) -> i64 {
        self.floats().width()
    }

    pub fn floats(self) -> Ty {
        Ty::vector(self.prim)
    }

    /// The vector type for values of `prim`, if they have one.
    pub fn ty(self, prim: Prim) -> Option<Ty> {
        match prim {
            Prim::Bool => Some(self.floats().condition()),
            _ => (prim == self.prim).then(|| self.floats()),
        }
    }

    pub fn each(self, lane: impl FnMut(i64) -> Val<'b>) -> Widened<'b> {
        Widened::Scalarised((0..self.width()).map(lane).collect())
    }

    /// A bundle of floats or of conditions in one register.
    pub fn vector(self, widened: &Widened<'b>) -> Val<'b> {
        let bits = self.b.zero(self.floats().condition().prim);
        let element = |x: Val<'b>| if x.ty().prim == Prim::Bool { x.select((-1).like(bits), bits) } else { x };
        let ty = |x: Val<'b>| self.ty(x.ty().prim).expect("a type that vectors hold");
        match *widened {
            Widened::Uniform(x) => element(x).splat(ty(x)),
            Widened::Varying(vector) => vector,
            Widened::Scalarised(ref lanes) => {
                Val::pack(&Vec::from_iter(lanes.iter().copied().map(element)), ty(lanes[0]))
            }
        }
    }

    /// One lane, taken out no earlier than the current block.
    pub fn lane(self, widened: &Widened<'b>, lane: i64) -> Val<'b> {
        match *widened {
            Widened::Uniform(x) => x,
            Widened::Varying(vector) if vector.ty().prim.is_float() => self.b.hoisting_barrier(vector).extract(lane),
            Widened::Varying(mask) => self.b.hoisting_barrier(mask).extract(lane).ne(0),
            Widened::Scalarised(ref lanes) => lanes[lane as usize],
        }
    }
}
