//! Sums the taps of some bins, or adds the bins at their taps.

use super::vector::{Vector, pointer, prefetch_near};
use crate::interface::Taps;

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    index: i32,
    weight: f32,
}

/// What is done with a bin's taps, while `lanes` stay in registers.
pub trait Direction {
    unsafe fn begin<V: Vector>(bin: i64) -> V;
    unsafe fn tap<V: Vector>(lanes: V, pixel: i64, weight: V) -> V;
    unsafe fn end<V: Vector>(lanes: V, bin: i64, divisor: Divisor);
}

pub struct Sum;
pub struct Add;

#[derive(Clone, Copy)]
pub enum Divisor {
    /// To divide by a power of two is to multiply by its reciprocal, bit for bit.
    Reciprocal(f32),
    Other(f32),
}

impl Direction for Sum {
    #[inline(always)]
    unsafe fn begin<V: Vector>(_: i64) -> V {
        V::splat(0.0)
    }

    #[inline(always)]
    unsafe fn tap<V: Vector>(sums: V, pixel: i64, weight: V) -> V {
        sums.add(V::load(pixel).mul(weight))
    }

    #[inline(always)]
    unsafe fn end<V: Vector>(sums: V, bin: i64, divisor: Divisor) {
        match divisor {
            Divisor::Reciprocal(factor) => sums.mul(V::splat(factor)).store(bin),
            Divisor::Other(divisor) => sums.div(V::splat(divisor)).store(bin),
        }
    }
}

impl Direction for Add {
    #[inline(always)]
    unsafe fn begin<V: Vector>(bin: i64) -> V {
        V::load(bin)
    }

    #[inline(always)]
    unsafe fn tap<V: Vector>(incoming: V, pixel: i64, weight: V) -> V {
        weight.mul(incoming).add(V::load(pixel)).store(pixel);
        incoming
    }

    #[inline(always)]
    unsafe fn end<V: Vector>(_: V, _: i64, _: Divisor) {}
}

/// The entries of an axis that is not there. A weight of 1 changes no product.
const ABSENT: &[Entry] = &[Entry { index: 0, weight: 1.0 }];

#[inline(always)]
unsafe fn entries<'a>(boundaries: i64, bin: i64) -> &'a [Entry] {
    let [start, end] = *pointer::<[i64; 2]>(boundaries + 8 * bin);
    std::slice::from_raw_parts(pointer(start), (end - start) as usize / size_of::<Entry>())
}

/// `V` holds all the lanes.
#[inline(always)]
pub unsafe fn run<V: Vector, D: Direction>(taps: &Taps<i64>) {
    match taps.axes {
        1 => for_bins::<V, D, 1>(taps),
        2 => for_bins::<V, D, 2>(taps),
        _ => for_bins::<V, D, 3>(taps),
    }
}

#[inline(always)]
unsafe fn for_bins<V: Vector, D: Direction, const AXES: usize>(&taps: &Taps<i64>) {
    // A copy, which no store can change.
    let taps = &taps;
    let divisor = f32::from_bits(taps.divisor as u32);
    let is_exact = divisor.is_normal() && divisor.to_bits() << 9 == 0;
    let divisor = if is_exact { Divisor::Reciprocal(divisor.recip()) } else { Divisor::Other(divisor) };
    let layers = if AXES > 2 { entries(taps.layer_boundaries, 0) } else { ABSENT };
    for row in 0..taps.rows {
        // With a constant length, entries stay in registers and their loop is written out.
        match *if AXES > 1 { entries(taps.row_boundaries, row) } else { ABSENT } {
            [a, b] if AXES == 2 => for_row::<V, D>(taps, row, [layers, &[a, b]], divisor),
            [a, b, c] if AXES == 2 => for_row::<V, D>(taps, row, [layers, &[a, b, c]], divisor),
            [a, b, c, d] if AXES == 2 => for_row::<V, D>(taps, row, [layers, &[a, b, c, d]], divisor),
            ref rows => for_row::<V, D>(taps, row, [layers, rows], divisor),
        }
    }
}

#[inline(always)]
unsafe fn for_row<V: Vector, D: Direction>(taps: &Taps<i64>, row: i64, outer: [&[Entry]; 2], divisor: Divisor) {
    let count = (size_of::<V>() / size_of::<f32>()) as i64;
    for column in 0..taps.columns {
        let position = row * taps.columns + column;
        // A line holds 16 positions of a lane, so one lane in 16 for each position reaches every line.
        let lane = position & (count.min(16) - 1);
        let line = taps.ahead + position * taps.ahead_stride + lane * taps.ahead_lane_stride;
        (0..count).step_by(16).for_each(|lane| prefetch_near(line + lane * taps.ahead_lane_stride));
        let bin = taps.bins + position * size_of::<V>() as i64;
        let lanes = D::begin::<V>(bin);
        let lanes = match *entries(taps.column_boundaries, column) {
            [a, b] => for_taps::<V, D>(taps, outer, &[a, b], lanes),
            [a, b, c] => for_taps::<V, D>(taps, outer, &[a, b, c], lanes),
            [a, b, c, d] => for_taps::<V, D>(taps, outer, &[a, b, c, d], lanes),
            ref columns => for_taps::<V, D>(taps, outer, columns, lanes),
        };
        D::end(lanes, bin, divisor);
    }
}

#[inline(always)]
unsafe fn for_taps<V: Vector, D: Direction>(
    taps: &Taps<i64>,
    [layers, rows]: [&[Entry]; 2],
    columns: &[Entry],
    mut lanes: V,
) -> V {
    for layer in layers {
        for row in rows {
            let start =
                taps.origin + i64::from(layer.index) * taps.layer_stride + i64::from(row.index) * taps.row_stride;
            let weight = V::splat(layer.weight * row.weight);
            for column in columns {
                let pixel = start + i64::from(column.index) * taps.column_stride;
                lanes = D::tap(lanes, pixel, weight.mul(V::splat(column.weight)));
            }
        }
    }
    lanes
}
