//! The values of one expression for a vector's worth of neighbouring elements.

use crate::Prim;
use crate::loops::{Builder, IntoVal, Ty, Val};

#[derive(Clone)]
pub(super) enum Bundle<'b> {
    /// One scalar for all lanes.
    Same(Val<'b>),
    /// Floats, or the mask of a condition.
    Vector(Val<'b>),
    /// A scalar for each lane: integers, floats of the other width, and whatever was gathered.
    Each(Vec<Val<'b>>),
}

/// The vectors of one launch, which all hold one float type.
#[derive(Clone, Copy)]
pub(super) struct Registers<'b> {
    pub b: &'b Builder,
    pub prim: Prim,
}

impl<'b> Registers<'b> {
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

    pub fn each(self, lane: impl FnMut(i64) -> Val<'b>) -> Bundle<'b> {
        Bundle::Each((0..self.width()).map(lane).collect())
    }

    /// A bundle of floats or of conditions in one register.
    pub fn vector(self, bundle: &Bundle<'b>) -> Val<'b> {
        let bits = self.b.zero(self.floats().condition().prim);
        let element = |x: Val<'b>| if x.ty().prim == Prim::Bool { x.select((-1).like(bits), bits) } else { x };
        let ty = |x: Val<'b>| self.ty(x.ty().prim).expect("a type that vectors hold");
        match *bundle {
            Bundle::Same(x) => element(x).spread(ty(x)),
            Bundle::Vector(vector) => vector,
            Bundle::Each(ref lanes) => Val::pack(&Vec::from_iter(lanes.iter().copied().map(element)), ty(lanes[0])),
        }
    }

    /// One lane, taken out no earlier than the current block.
    pub fn lane(self, bundle: &Bundle<'b>, lane: i64) -> Val<'b> {
        match *bundle {
            Bundle::Same(x) => x,
            Bundle::Vector(vector) if vector.ty().prim.is_float() => self.b.pinned(vector).extract(lane),
            Bundle::Vector(mask) => self.b.pinned(mask).extract(lane).ne(0),
            Bundle::Each(ref lanes) => lanes[lane as usize],
        }
    }
}
