//! The scatter that serves any terms, on either target.
//!
//! A *slice* is the part of the target at one position of the axes that every term indexes plainly. One thread owns a
//! slice, and walks in order all the points of each term that go with that position.

use super::lower::{Lowering, Tensor};
use crate::loops::Val;
use crate::{Prim, Term, ValueId};

pub(super) struct Slices<'a, 'b> {
    lowering: &'a Lowering<'b>,
    value: ValueId,
    terms: &'a [Term],
    target: Tensor<'b>,
    /// The target's axes that choose a slice, and those that lie within one.
    owned: Vec<usize>,
    spanned: Vec<usize>,
}

/// Gives the address of the sum for an index into a slice, and whether that sum is held at present.
type Locate<'a, 'b> = dyn Fn(&[Val<'b>]) -> (Val<'b>, Val<'b>) + 'a;

impl<'a, 'b> Slices<'a, 'b> {
    pub fn new(lowering: &'a Lowering<'b>, value: ValueId, terms: &'a [Term]) -> Self {
        let (exprs, shape) = (&lowering.graph.exprs, &lowering.graph[value].shape);
        let is_plain = |term: &Term, dim: usize| {
            let index = term.index[dim];
            exprs.is_axis(index) && exprs.extent(index) == shape[dim] && !term.index[..dim].contains(&index)
        };
        let (owned, spanned) = (0..shape.len()).partition(|&dim| terms.iter().all(|term| is_plain(term, dim)));
        Slices { lowering, value, terms, target: lowering.tensor(value), owned, spanned }
    }

    fn sizes(&self, dims: &[usize]) -> Vec<Val<'b>> {
        dims.iter().map(|&dim| self.target.sizes[dim]).collect()
    }

    /// The number of slices that have elements.
    pub fn count(&self) -> Val<'b> {
        self.lowering.b.product(self.sizes(&self.owned)) * self.elements().min(1)
    }

    pub fn elements(&self) -> Val<'b> {
        self.lowering.b.product(self.sizes(&self.spanned))
    }

    fn wide(&self) -> Prim {
        Prim::loaded_from(self.target.dtype)
    }

    /// The bytes of wide sums that a thread needs, given the most that it may have: none, if the target is wide.
    pub fn buffer_bytes(&self, most: Val<'b>) -> Val<'b> {
        let bytes = self.wide().bytes();
        if self.wide().dtype() == self.target.dtype {
            self.lowering.b.int(0)
        } else {
            self.elements().min(most / bytes) * bytes
        }
    }

    /// Computes one slice. A narrow target is summed in `buffer`, a part at a time, and rounded once.
    pub fn compute(&self, number: Val<'b>, buffer: Val<'b>, buffer_bytes: Val<'b>) {
        let (b, target, wide) = (self.lowering.b, &self.target, self.wide());
        let positions = number.digits(&self.sizes(&self.owned));
        let offsets = self.owned.iter().zip(&positions).map(|(&dim, &at)| at * target.strides[dim]);
        let slice = Tensor {
            dtype: target.dtype,
            address: offsets.fold(target.address, |address, offset| address + offset),
            sizes: self.sizes(&self.spanned),
            strides: self.spanned.iter().map(|&dim| target.strides[dim]).collect(),
        };
        if wide.dtype() == target.dtype {
            self.clear(&slice, vec![]);
            return self.add_terms(&positions, &|index| (slice.element(index), b.boolean(true)));
        }
        let held = buffer_bytes / wide.bytes();
        b.for_step(b.int(0)..self.elements(), held, |start| {
            let end = (start + held).min(self.elements());
            let sum = |place: Val<'b>| buffer + (place - start) * wide.bytes();
            b.for_each(start..end, |place| b.store(wide.dtype(), sum(place), 0, b.zero(wide)));
            self.add_terms(&positions, &|index| {
                let place =
                    index.iter().zip(&slice.sizes).fold(b.int(0), |place, (&index, &size)| place * size + index);
                (sum(place), place.within(start, end))
            });
            b.for_each(start..end, |place| {
                let element = slice.element(&place.digits(&slice.sizes));
                b.store(slice.dtype, element, 0, b.load(wide.dtype(), sum(place), 0));
            });
        });
    }

    fn clear(&self, slice: &Tensor<'b>, outer: Vec<Val<'b>>) {
        let b = self.lowering.b;
        match slice.sizes.get(outer.len()) {
            None => b.store(slice.dtype, slice.element(&outer), 0, b.zero(self.wide())),
            Some(&size) => b.repeat(size, |at| self.clear(slice, [outer, vec![at]].concat())),
        }
    }

    fn add_terms(&self, positions: &[Val<'b>], locate: &Locate<'_, 'b>) {
        let (lowering, b, dtype) = (self.lowering, self.lowering.b, self.wide().dtype());
        for term in self.terms {
            let index = |dims: &[usize]| dims.iter().map(|&dim| term.index[dim]).collect::<Vec<_>>();
            let own_axes = index(&self.owned);
            own_axes.iter().zip(positions).for_each(|(&axis, &position)| lowering.bind(axis, position));
            let walked: Vec<_> = term.domain.iter().copied().filter(|axis| !own_axes.contains(axis)).collect();
            lowering.for_axes(&walked, &|| {
                let (sum, is_held) = locate(&lowering.values(&index(&self.spanned)));
                b.when(lowering.value(term.guard) & lowering.in_range(self.value, &term.index) & is_held, || {
                    b.store(dtype, sum, 0, b.load(dtype, sum, 0) + lowering.value(term.value));
                });
            });
        }
    }
}
