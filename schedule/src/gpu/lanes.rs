//! The lanes that one thread of a tap form's schedule carries, and how it reads and writes them.
//!
//! They come in *runs* of neighbours, each as long as a vector. A run is one access if the tensor's lanes adjoin and are
//! aligned, as in a channels-last one. Strides are arguments, so the code has both forms, and tests outside its loops.

use crate::loops::{Builder, Ty, VECTOR_BYTES, Val};
use crate::lower::{Strided, Tensor};
use gatherfuse_ir::passes::taps::TapForm;
use gatherfuse_ir::{DType, Prim};

/// The lanes in a run, for a thread that has `count` sums of `prim`.
pub(super) fn run_length(prim: Prim, count: i64) -> i64 {
    count.min(Ty::vector(prim).width())
}

#[derive(Clone, Copy)]
pub(super) struct Lanes<'b> {
    pub b: &'b Builder,
    pub prim: Prim,
    pub count: i64,
    /// From the start of one run to that of the next. A thread's first lane is a multiple of a run if `size` is.
    pub pitch: Val<'b>,
    pub size: Val<'b>,
}

/// How a tensor lies along the lanes.
pub(super) struct Along<'b> {
    pub dtype: DType,
    pub stride: Val<'b>,
    /// Its address and its other strides, joined by `|`.
    others: Val<'b>,
}

impl<'b> Along<'b> {
    /// The tensor that `form` taps.
    pub fn tapped(tensor: &Tensor<'b>, form: &TapForm) -> Self {
        let mut strides = tensor.strides.clone();
        let stride = strides.remove(form.lane_dim);
        Along { dtype: tensor.dtype, stride, others: strides.into_iter().fold(tensor.address, |all, one| all | one) }
    }

    /// A tensor that the rows, the bins and the lane of `form` index.
    pub fn binned(tensor: &Strided<'b>, form: &TapForm) -> Self {
        let axes = form.rows.iter().copied().chain(form.groups.iter().filter_map(|group| group.bin));
        let others = axes.fold(tensor.address, |all, axis| all | tensor.stride(Some(axis)));
        Along { dtype: tensor.dtype, stride: tensor.stride(Some(form.lane)), others }
    }
}

/// Given the address of a thread's first lane, the elements of all its lanes.
pub(super) type Reader<'a, 'b> = dyn Fn(Val<'b>) -> Vec<Val<'b>> + 'a;

impl<'b> Lanes<'b> {
    /// How far each lane is from the first.
    pub fn steps(self) -> impl Iterator<Item = Val<'b>> {
        (0..self.count).map(move |lane| self.pitch * (lane / self.run()) + lane % self.run())
    }

    /// Makes `body` once for each way in which the tensor may be read, and tells it whether that is in runs.
    pub fn reading(self, tensor: &Along<'b>, body: impl Fn(&Reader<'_, 'b>, bool)) {
        let (b, dtype) = (self.b, tensor.dtype);
        let by_run = |first| {
            let runs = self.addresses(tensor, first, self.run()).map(|at| b.load_as(self.vector(), dtype, at, 0));
            runs.flat_map(|run| (0..self.run()).map(move |lane| run.extract(lane))).collect()
        };
        let by_lane = |first| {
            self.addresses(tensor, first, 1).map(|at| b.read(dtype, at, b.boolean(true)).cast(self.prim)).collect()
        };
        b.branch(
            self.has_vectors(tensor),
            || b.without_hoisting(|| body(&by_run, true)),
            || b.without_hoisting(|| body(&by_lane, false)),
        );
    }

    /// Stores `values` at the lanes from `first` on, but for those less than `skipped`, an `i32`, from it.
    pub fn write(self, tensor: &Along<'b>, first: Val<'b>, values: &[Val<'b>], skipped: Val<'b>) {
        let b = self.b;
        let store = |length: i64| {
            let pieces = values.chunks(length as usize).zip(self.steps().step_by(length as usize));
            for ((piece, step), at) in pieces.zip(self.addresses(tensor, first, length)) {
                let piece = Val::pack(piece, self.vector());
                b.when(skipped.le(step.cast(Prim::I32)), || b.store(tensor.dtype, at, 0, piece));
            }
        };
        b.branch(
            self.has_vectors(tensor),
            || b.without_hoisting(|| store(self.run())),
            || b.without_hoisting(|| store(1)),
        );
    }

    fn run(self) -> i64 {
        run_length(self.prim, self.count)
    }

    fn vector(self) -> Ty {
        Ty::vector(self.prim)
    }

    fn has_vectors(self, tensor: &Along<'b>) -> Val<'b> {
        let bytes = tensor.dtype.bytes() as i64;
        if Prim::loaded_from(tensor.dtype) != self.prim || self.run() * self.prim.bytes() < VECTOR_BYTES {
            return self.b.boolean(false);
        }
        tensor.stride.eq(bytes) & ((tensor.others | (self.size * bytes)) & (self.run() * bytes - 1)).eq(0)
    }

    /// Those of every lane, or of every run. Each is found from the last, which needs no multiples of the stride.
    fn addresses(self, tensor: &Along<'b>, first: Val<'b>, length: i64) -> impl Iterator<Item = Val<'b>> {
        let stride = if length > 1 { self.b.int(tensor.dtype.bytes() as i64) } else { tensor.stride };
        let to_next_run = (self.pitch - (self.run() - length)) * stride;
        (1..=self.count / length).scan(first, move |next, done| {
            let step = if done * length % self.run() == 0 { to_next_run } else { stride };
            Some(std::mem::replace(next, *next + step))
        })
    }
}
