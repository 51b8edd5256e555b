//! Shares one [slice](super::slices) of a scatter among tasks, where there are too few slices for the threads.
//!
//! If the terms far outnumber the elements, each task sums a piece of the terms in a *copy* of the slice, and a second
//! launch joins the copies in order. Their number comes from shapes alone. Otherwise each task owns a *part* of the slice,
//! and passes over the terms of the others. Either way no bit depends on the threads.

use std::ops::Range;

use super::slices::Slices;
use super::{ELEMENTS_PER_WORKER, wanted_tasks, workers};
use crate::loops::{Builder, Input, Kernel, LINE_BYTES, Place, Val};
use crate::lower::{Lowering, Tensor};
use crate::reduce::Fold;
use gatherfuse_ir::{Prim, ValueId};

/// The most slices, copies included, and the most bytes of those.
const MAX_COPIES: i64 = 64;
const MAX_COPY_BYTES: i64 = 8 << 20;
/// A copy must be cleared and read again, which takes this many terms for each element to repay.
const TERMS_PER_ELEMENT: i64 = 8;

/// What one task takes of a slice: each is a position among so many.
#[derive(Clone, Copy)]
pub(super) struct Share<'b> {
    pub copy: (Val<'b>, Val<'b>),
    pub part: (Val<'b>, Val<'b>),
}

/// A range of each of `sizes`: a piece of the first that is longest, and all of the others.
pub(super) fn piece<'b>(b: &'b Builder, sizes: &[Val<'b>], (at, count): (Val<'b>, Val<'b>)) -> Vec<Range<Val<'b>>> {
    let (longest, mut is_found) = (sizes.iter().copied().fold(b.int(0), Val::max), b.boolean(false));
    let length = longest.div_ceil(count);
    let range = |&size: &Val<'b>| {
        let is_cut = size.eq(longest) & !is_found;
        is_found = is_found | is_cut;
        is_cut.select(at * length, 0)..is_cut.select((at * length + length).min(size), size)
    };
    sizes.iter().map(range).collect()
}

pub(super) struct Copies<'a, 'b> {
    lowering: &'a Lowering<'b>,
    value: ValueId,
    /// 1, where the target itself takes the terms.
    pub count: Val<'b>,
    bytes_each: Val<'b>,
}

impl<'a, 'b> Copies<'a, 'b> {
    pub fn new(lowering: &'a Lowering<'b>, value: ValueId, slices: &Slices<'_, 'b>) -> Self {
        let (b, dtype) = (lowering.b, lowering.dtype(value));
        let (elements, points) = (b.product(lowering.sizes(value)), slices.points());
        // No two tasks write to one line of the cache.
        let bytes_each = (elements * dtype.bytes() as i64).div_ceil(2 * LINE_BYTES) * (2 * LINE_BYTES);
        let repaid = points / (elements * TERMS_PER_ELEMENT).max(ELEMENTS_PER_WORKER);
        let count = repaid.min(b.int(MAX_COPIES) / slices.count()).min(b.int(MAX_COPY_BYTES) / bytes_each).max(1);
        let may_copy = Prim::loaded_from(dtype).dtype() == dtype && !lowering.is_list(value) && slices.walks();
        Copies { lowering, value, count: if may_copy { count } else { b.int(1) }, bytes_each }
    }

    pub fn bytes(&self) -> Val<'b> {
        self.count.gt(1).select(self.count * self.bytes_each, 0)
    }

    /// One copy of all slices, in row-major order.
    fn copy(&self, number: Val<'b>) -> Tensor<'b> {
        let (b, target) = (self.lowering.b, self.lowering.tensor(self.value));
        let stride = |dim: usize| b.product(target.sizes[dim + 1..].to_vec()) * target.dtype.bytes() as i64;
        let address = b.input(Input::InterLaunch, Prim::I64) + number * self.bytes_each;
        Tensor { address, strides: (0..target.sizes.len()).map(stride).collect(), ..target }
    }

    /// Where a task puts its sums, unless that is always the target.
    pub fn destination(&self, number: Val<'b>) -> Option<Tensor<'b>> {
        self.count.as_const().is_none().then(|| {
            let (copy, target, is_copied) = (self.copy(number), self.lowering.tensor(self.value), self.count.gt(1));
            let strides = copy.strides.iter().zip(&target.strides).map(|(&own, &other)| is_copied.select(own, other));
            Tensor { address: is_copied.select(copy.address, target.address), strides: strides.collect(), ..target }
        })
    }

    /// The launch that joins the copies. It has no tasks if there are none.
    pub fn join(&self) -> Kernel {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let (target, joiner) = (lowering.tensor(self.value), lowering.joiner(self.value));
        let elements = self.count.gt(1).select(b.product(target.sizes.clone()), 0);
        let (workers, bytes) = (workers(b, elements * self.count), target.dtype.bytes() as i64);
        let per_task = elements.div_ceil(wanted_tasks(workers));
        let first = b.place(Place::Task) * per_task;
        b.for_each(first..(first + per_task).min(elements), |place| {
            let of_copy = |number| b.load(target.dtype, self.copy(number).address + place * bytes, 0);
            let total = b.cell(of_copy(b.int(0)));
            b.briefly(|| {
                b.for_each(b.int(1)..self.count, |number| total.update(|it| joiner.join(it, of_copy(number))))
            });
            b.store(target.dtype, target.element(&place.digits(&target.sizes)), 0, total.get());
        });
        let name = format!("{}_join", lowering.name(&[self.value]));
        b.finish(name, elements.div_ceil(per_task), workers, self.bytes())
    }
}
