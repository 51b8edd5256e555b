//! Sums weighted rows, as a contraction does.

use super::vector::{Vector, pointer};
use crate::interface::Rows;

/// `V` holds all the lanes.
#[inline(always)]
pub unsafe fn sum<V: Vector>(rows: &Rows<i64>) {
    let mut sums = V::load(rows.sums);
    for step in 0..rows.steps {
        let weight = V::splat(pointer::<f32>(rows.weights + step * rows.weight_stride).read_unaligned());
        sums = sums.add(weight.mul(V::load(rows.first + step * rows.stride)));
    }
    sums.store(rows.sums);
}
