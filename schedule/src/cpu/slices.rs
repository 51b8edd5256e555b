//! The scatter that serves any terms.
//!
//! A *slice* is the part of the target at one position of the axes that every term indexes plainly, or by *digits*, as
//! in `group * D + d`. One task owns a slice, or a [share](super::shares) of one, and walks in order all the points that go with that position.
//! Neighbouring terms over one domain share a walk.

use std::ops::Range;

use super::prefetch::prefetch_pieces;
use super::shares::{Share, piece};
use super::vectorised::{TileArrays, for_points};
use crate::items::length;
use crate::loops::{Ty, Val};
use crate::lower::{Lowering, Tensor};
use crate::reduce::Fold;
use gatherfuse_ir::{BinaryOp, DType, ExprId, Op, Prim, Term, ValueId};

/// A guess at a range that depends on data.
const RAGGED_STEPS: i64 = 4;

pub(super) struct Slices<'a, 'b> {
    lowering: &'a Lowering<'b>,
    value: ValueId,
    pub terms: &'a [Term],
    dtype: DType,
    /// The target's axes that choose a slice, and those that lie within one.
    pub owned: Vec<usize>,
    spanned: Vec<usize>,
    /// What stands in for the target.
    pub destination: Option<Tensor<'b>>,
}

/// Gives the address of the sum for a term at the current point, and whether the task holds such a sum at present.
type Locate<'a, 'b> = dyn Fn(&Term) -> (Val<'b>, Val<'b>) + 'a;

impl<'a, 'b> Slices<'a, 'b> {
    pub fn new(lowering: &'a Lowering<'b>, value: ValueId, terms: &'a [Term]) -> Self {
        let is_plain = |&dim: &usize| terms.iter().all(|term| term.is_plain(lowering.graph, value, dim));
        let (owned, spanned) = (0..lowering.graph[value].shape.len()).partition(is_plain);
        Slices { lowering, value, terms, dtype: lowering.dtype(value), owned, spanned, destination: None }
    }

    /// Also cuts along the axes that are indexed by digits, if the last axis stays whole: otherwise each element of a
    /// slice would have a cache line to itself.
    pub fn cut_by_digits(mut self) -> Self {
        let exprs = &self.lowering.graph.exprs;
        let Some(&last) = self.spanned.last().filter(|&&last| self.owned.iter().all(|&dim| dim < last)) else {
            return self;
        };
        for dim in self.spanned.clone().into_iter().filter(|&dim| dim != last) {
            let has_own_digits = |term: &Term| {
                let is_taken = |&axis: &ExprId| self.owned.iter().any(|&dim| exprs.depends_on(term.index[dim], axis));
                exprs.digit_axes(term.index[dim]).is_some_and(|axes| !axes.iter().any(is_taken))
            };
            if self.terms.iter().all(has_own_digits) {
                self.spanned.retain(|&other| other != dim);
                self.owned.push(dim);
            }
        }
        self
    }

    /// The terms that share a walk.
    pub fn groups(&self) -> impl Iterator<Item = &'a [Term]> {
        self.terms.chunk_by(|a, b| a.domain == b.domain && self.owned.iter().all(|&dim| a.index[dim] == b.index[dim]))
    }

    fn sizes(&self, dims: &[usize]) -> Vec<Val<'b>> {
        let sizes = self.lowering.sizes(self.value);
        dims.iter().map(|&dim| sizes[dim]).collect()
    }

    /// The number of slices that have elements.
    pub fn count(&self) -> Val<'b> {
        self.lowering.b.product(self.sizes(&self.owned)) * self.elements().min(1)
    }

    pub fn elements(&self) -> Val<'b> {
        self.lowering.b.product(self.sizes(&self.spanned))
    }

    /// An estimate of the points of the term that has most.
    pub fn points(&self) -> Val<'b> {
        let (lowering, b, exprs) = (self.lowering, self.lowering.b, &self.lowering.graph.exprs);
        let steps =
            |&axis| if exprs.is_uniform(exprs.extent(axis)) { lowering.extent(axis) } else { b.int(RAGGED_STEPS) };
        self.terms.iter().map(|term| b.product(term.domain.iter().map(steps))).fold(b.int(0), Val::max)
    }

    /// Whether some walk can be cut into pieces.
    pub fn walks(&self) -> bool {
        self.terms.iter().any(|term| !self.long_axes(term).is_empty())
    }

    /// The axes of `term` that no slice fixes, and whose lengths are sizes.
    fn long_axes(&self, term: &Term) -> Vec<ExprId> {
        let exprs = &self.lowering.graph.exprs;
        let is_owned = |axis| self.owned.iter().any(|&dim| exprs.depends_on(term.index[dim], axis));
        let is_long = |&axis: &ExprId| !is_owned(axis) && !exprs.is_short(axis) && exprs.is_uniform(exprs.extent(axis));
        term.domain.iter().copied().filter(is_long).collect()
    }

    fn wide(&self) -> Prim {
        Prim::loaded_from(self.dtype)
    }

    /// An element that has no terms.
    fn empty(&self) -> Val<'b> {
        self.lowering.joiner(self.value).start(self.lowering.b, self.wide())
    }

    /// The bytes of wide sums that a thread needs, given the most that it may have: none, if the target is wide.
    pub fn buffer_bytes(&self, most: Val<'b>) -> Val<'b> {
        let bytes = self.wide().bytes();
        if self.wide().dtype() == self.dtype {
            self.lowering.b.int(0)
        } else {
            self.elements().min(most / bytes) * bytes
        }
    }

    /// Computes one slice. A narrow target is summed in `buffer`, a part at a time, and rounded once.
    pub fn compute(
        &self,
        number: Val<'b>,
        share: Share<'b>,
        [buffer, buffer_bytes]: [Val<'b>; 2],
        arrays: &TileArrays<'b>,
    ) {
        let (b, wide, sizes) = (self.lowering.b, self.wide(), self.sizes(&self.spanned));
        let positions = number.digits(&self.sizes(&self.owned));
        if wide.dtype() == self.dtype {
            let part = piece(b, &sizes, share.part);
            self.clear(&positions, &part, vec![]);
            let add = |part: &[Range<Val<'b>>], index: &dyn Fn(&Term) -> Vec<Val<'b>>| {
                self.add_terms((&positions, share), arrays, &|term| {
                    let index = index(term);
                    let is_own = index.iter().zip(part).map(|(at, range)| at.within(range.start, range.end));
                    let (address, exists) = self.element(&positions, &index);
                    (address, exists & b.all(is_own))
                })
            };
            let by_axis = || add(&part, &|term| self.index(term));
            let Some(first) = self.first_digit() else { return by_axis() };
            // Where these axes are one run in memory, the number is an index along the last, and nothing is divided.
            let target = self.destination.clone().unwrap_or_else(|| self.lowering.tensor(self.value));
            let is_one_run = b.all((first + 1..sizes.len()).map(|at| {
                let strides = [at - 1, at].map(|at| target.strides[self.spanned[at]]);
                strides[0].eq(strides[1] * sizes[at]) & length(&part[at]).eq(sizes[at])
            }));
            let (inner, zeros) = (b.product(sizes[first + 1..].iter().copied()), sizes.len() - first - 1);
            let run = [part[first].start * inner..part[first].end * inner];
            let flat = |term: &Term| {
                let number = self.lowering.value(self.number(term, first).expect("each term has one"));
                [&self.index(term)[..first], &vec![b.int(0); zeros], &[number]].concat()
            };
            let flat_part = [&part[..first], &vec![b.int(0)..b.int(1); zeros], &run].concat();
            return b.branch(is_one_run, || add(&flat_part, &flat), by_axis);
        }
        let (part, parts) = share.part;
        let held = (buffer_bytes / wide.bytes()).min(self.elements().div_ceil(parts));
        b.for_step(part * held..self.elements(), parts * held, |start| {
            let end = (start + held).min(self.elements());
            let sum = |place: Val<'b>| buffer + (place - start) * wide.bytes();
            b.for_each(start..end, |place| b.store(wide.dtype(), sum(place), 0, self.empty()));
            self.add_terms((&positions, share), arrays, &|term| {
                let index = self.index(term);
                let place = index.iter().zip(&sizes).fold(b.int(0), |place, (&index, &size)| place * size + index);
                let is_inside = b.all(index.iter().zip(&sizes).map(|(at, &size)| at.within(0, size)));
                (sum(place), is_inside & place.within(start, end))
            });
            b.for_each(start..end, |place| {
                self.store(&positions, &place.digits(&sizes), b.load(wide.dtype(), sum(place), 0))
            });
        });
    }

    /// Where in a slice `term` adds, at the current point.
    fn index(&self, term: &Term) -> Vec<Val<'b>> {
        self.spanned.iter().map(|&dim| self.lowering.value(term.index[dim])).collect()
    }

    /// The number whose digits are the indices of `term` from the `first` of a slice on, as in `[n / W, n % W]`.
    fn number(&self, term: &Term, first: usize) -> Option<ExprId> {
        let (exprs, shape) = (&self.lowering.graph.exprs, &self.lowering.graph[self.value].shape);
        self.spanned[first + 1..].iter().try_fold(term.index[self.spanned[first]], |quotient, &dim| {
            let (quotient, remainder) = (&exprs[quotient], &exprs[term.index[dim]]);
            let are_digits = [quotient.op, remainder.op] == [BinaryOp::Div, BinaryOp::Rem].map(Op::Binary);
            (are_digits && quotient.args == remainder.args && quotient.args[1] == shape[dim]).then(|| quotient.args[0])
        })
    }

    /// The first of several axes along which every term has such a number.
    fn first_digit(&self) -> Option<usize> {
        let mut firsts = (0..self.spanned.len().saturating_sub(1)).filter(|_| !self.lowering.is_list(self.value));
        firsts.find(|&first| self.terms.iter().all(|term| self.number(term, first).is_some()))
    }

    /// The address of an element of the slice at `positions`, and whether its own tensor of a list is so large.
    fn element(&self, positions: &[Val<'b>], within: &[Val<'b>]) -> (Val<'b>, Val<'b>) {
        let lowering = self.lowering;
        let parts = || self.owned.iter().zip(positions).chain(self.spanned.iter().zip(within));
        let entry = parts().find(|&(&dim, _)| dim == 0).map(|(_, &entry)| entry);
        let target = self.destination.clone().unwrap_or_else(|| lowering.tensor_at(self.value, entry.as_slice()));
        let may_be_outside = parts().filter(|_| lowering.is_list(self.value));
        (
            parts().fold(target.address, |address, (&dim, &at)| address + at * target.strides[dim]),
            lowering.b.all(may_be_outside.map(|(&dim, at)| at.lt(target.sizes[dim]))),
        )
    }

    fn store(&self, positions: &[Val<'b>], within: &[Val<'b>], value: Val<'b>) {
        let (b, (address, exists)) = (self.lowering.b, self.element(positions, within));
        b.when(exists, || b.store(self.dtype, address, 0, value));
    }

    fn clear(&self, positions: &[Val<'b>], part: &[Range<Val<'b>>], outer: Vec<Val<'b>>) {
        let b = self.lowering.b;
        match part.get(outer.len()) {
            None => self.store(positions, &outer, self.empty()),
            Some(range) => {
                let is_row = outer.len() + 1 == part.len() && !self.lowering.is_list(self.value);
                let start = if is_row { self.clear_vectors(positions, &outer, range) } else { range.start };
                b.for_each(start..range.end, |at| self.clear(positions, part, [outer, vec![at]].concat()))
            }
        }
    }

    /// Clears the whole vectors of one row, if its elements adjoin. Gives the first position that is left.
    fn clear_vectors(&self, positions: &[Val<'b>], outer: &[Val<'b>], range: &Range<Val<'b>>) -> Val<'b> {
        let (b, ty, bytes) = (self.lowering.b, Ty::vector(self.wide()), self.wide().bytes());
        let [row, second] = [0, 1].map(|at| self.element(positions, &[outer, &[b.int(at)]].concat()).0);
        let end = (second - row).eq(bytes).select(range.start + (length(range) & -ty.width()), range.start);
        b.for_step(range.start..end, ty.width(), |at| b.store(self.dtype, row + at * bytes, 0, self.empty().splat(ty)));
        end
    }

    fn add_terms(&self, (positions, share): (&[Val<'b>], Share<'b>), arrays: &TileArrays<'b>, locate: &Locate<'_, 'b>) {
        let (lowering, b, dtype) = (self.lowering, self.lowering.b, self.wide().dtype());
        for terms in self.groups() {
            let own = self.own_axes(&terms[0], positions);
            let is_walked = |axis: &ExprId| own.iter().all(|(own, _)| own != axis);
            let walked: Vec<_> = terms[0].domain.iter().copied().filter(is_walked).collect();
            let add_point = || {
                prefetch_pieces(lowering, terms, &walked);
                for term in terms {
                    let (sum, is_held) = locate(term);
                    b.when(lowering.value(term.guard), || {
                        // Whose a term is cannot be predicted, so there is no branch.
                        let (from, to) = (is_held.select(sum, arrays.address), is_held.select(sum, arrays.sink()));
                        let sum = lowering.joiner(self.value).join(b.load(dtype, from, 0), lowering.value(term.value));
                        b.store(dtype, to, 0, sum);
                    });
                }
            };
            let cut = if share.copy.1.as_const().is_some() { vec![] } else { self.long_axes(&terms[0]) };
            let pieces = piece(b, &Vec::from_iter(cut.iter().map(|&axis| lowering.extent(axis))), share.copy);
            let is_taken = b.boolean(!cut.is_empty()) | share.copy.0.eq(0);
            let pieces = cut.into_iter().zip(pieces).collect();
            b.when(is_taken & b.all(own.iter().map(|&(axis, at)| at.lt(lowering.extent(axis)))), || {
                own.iter().for_each(|&(axis, at)| lowering.bind(axis, at));
                let roots = terms.iter().flat_map(|term| term.index.iter().copied().chain([term.guard, term.value]));
                let (roots, bound) = (Vec::from_iter(roots), Vec::from_iter(own.iter().map(|&(axis, _)| axis)));
                lowering
                    .in_terms(terms, || for_points(lowering, arrays, &roots, ([&bound, &walked], &pieces), &add_point));
            });
        }
    }

    /// The axes of `term` that the slice at `positions` fixes, and where. That may be past their ends.
    fn own_axes(&self, term: &Term, positions: &[Val<'b>]) -> Vec<(ExprId, Val<'b>)> {
        let fixed = self.owned.iter().zip(positions).flat_map(|(&dim, position)| {
            let axes = self.lowering.graph.exprs.digit_axes(term.index[dim]).expect("an owned axis has digits");
            let extents = Vec::from_iter(axes.iter().map(|&axis| self.lowering.extent(axis)));
            axes.into_iter().zip(position.digits(&extents))
        });
        fixed.collect()
    }
}
