//! Sums weighted rows, as a contraction or a stencil does.

use super::vector::{Vector, pointer};
use crate::interface::{LANES, ListedRow, ListedRows, Rows};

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

#[inline(always)]
pub unsafe fn sum_listed<V: Vector>(listed: &ListedRows<i64>) {
    let table = std::slice::from_raw_parts(pointer::<ListedRow>(listed.table), (listed.groups * listed.steps) as usize);
    let (start, end) = table.iter().fold((0, i32::MAX), |(start, end), row| (row.start.max(start), row.end.min(end)));
    for block in 0..(listed.lanes + LANES - 1) / LANES {
        // The last block is moved back.
        let first = (block * LANES).min(listed.lanes - LANES);
        let sums = match i64::from(start) <= first && first + LANES <= i64::from(end) {
            true => sum_block::<V, true>(listed, first),
            false => sum_block::<V, false>(listed, first),
        };
        sums.store(listed.sums + 4 * first);
    }
}

#[inline(always)]
unsafe fn sum_block<V: Vector, const IS_COVERED: bool>(listed: &ListedRows<i64>, first: i64) -> V {
    let (mut total, mut row) = (V::splat(0.0), pointer::<ListedRow>(listed.table));
    for _ in 0..listed.groups {
        let mut sums = V::splat(0.0);
        for _ in 0..listed.steps {
            let ListedRow { address, start, end, weight } = row.read();
            let (address, start, end) = (address + 4 * first, start - first as i32, end - first as i32);
            let lanes = if IS_COVERED { V::load(address) } else { V::load_within(address, start, end) };
            sums = sums.add(V::splat(weight).mul(lanes));
            row = row.add(1);
        }
        total = total.add(sums);
    }
    total
}
