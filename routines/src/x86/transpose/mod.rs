//! Transposes between a tensor's rows and a buffer of lanes.
//!
//! Both walk along a few of the tensor's rows at a time. With more, rows that are a power of two apart would evict each
//! other before their lines were used up. At 512 bits a line is taken at once, so there may be 16.

mod blocks;
mod elements;

use std::arch::x86_64::_mm_sfence;

use blocks::{Rows, join, split, square};
use elements::{Bf16, Element};

use super::vector::pointer;
use crate::interface::Transpose;

/// The `f32`s in a line of the cache.
const LINE: i64 = 16;
/// Rows that are a multiple of this apart share a set of the first-level cache, which has room for no 16 stores.
const WAY_BYTES: i64 = 4096;
/// A row of so many positions is prefetched so many ahead.
const LONG_ROW: i64 = 256;
const LEAD: i64 = 64;

/// A register has `WIDTH` lanes.
#[inline(always)]
pub unsafe fn to_lanes<const WIDTH: i64>(window: &Transpose<i64>) {
    match has_squares::<WIDTH>(window) {
        true => for_element::<16, ToLanes>(window),
        false => for_element::<8, ToLanes>(window),
    }
}

/// Into a cached window, wide stores are faster. Into any other, more rows at once.
#[inline(always)]
pub unsafe fn from_lanes<const WIDTH: i64>(window: &Transpose<i64>) {
    let are_spread = window.lane_stride % WAY_BYTES != 0;
    match (has_squares::<WIDTH>(window) && are_spread, window.length >= 8 && window.ahead == 0) {
        (true, _) => for_element::<16, FromLanes>(window),
        (false, true) => for_element::<4, FromLanes>(window),
        (false, false) => for_element::<8, FromLanes>(window),
    }
}

#[inline(always)]
pub unsafe fn from_lanes_clearing<const WIDTH: i64>(window: &Transpose<i64>) {
    let has_lines = window.is_bf16 == 0 && window.lane_stride % (4 * LINE) == 0 && window.tensor % 16 == 0;
    match has_squares::<WIDTH>(window) {
        true if window.may_stream != 0 && has_lines && window.length >= LONG_ROW => stream(window),
        true => for_element::<16, FromLanesClearing<false>>(window),
        false => for_element::<8, FromLanesClearing<false>>(window),
    }
}

/// The first line of each row starts a multiple of 4 positions on.
#[inline(always)]
unsafe fn stream(&window: &Transpose<i64>) {
    let head = (-window.tensor / 4).rem_euclid(LINE);
    let (tensor, buffer) = (window.tensor + 4 * head, window.buffer + 4 * head * window.lanes);
    for_blocks::<8, FromLanesClearing<false>, f32>(&Transpose { length: head, ahead: 0, ..window });
    let rest = Transpose { tensor, buffer, length: window.length - head, ahead: 0, ..window };
    for_blocks::<16, FromLanesClearing<true>, f32>(&rest);
    _mm_sfence()
}

#[inline(always)]
fn has_squares<const WIDTH: i64>(window: &Transpose<i64>) -> bool {
    WIDTH == LINE && window.lanes % LINE == 0 && window.length >= LINE
}

#[inline(always)]
unsafe fn for_element<const ROWS: i64, D: Direction>(window: &Transpose<i64>) {
    match window.is_bf16 {
        0 => for_blocks::<ROWS, D, f32>(window),
        _ => for_blocks::<ROWS, D, Bf16>(window),
    }
}

/// The positions in a block of so many `rows`.
const fn positions(rows: i64) -> i64 {
    if rows == LINE { LINE } else { 32 / rows }
}

/// Copies `ROWS` lanes at a time. The last block of a row moves back to end with it.
#[inline(always)]
unsafe fn for_blocks<const ROWS: i64, D: Direction, E: Element>(window: &Transpose<i64>) {
    let Transpose { tensor, lane_stride, lanes, length, buffer, ahead, .. } = *window;
    for lane in (0..lanes / ROWS).map(|block| block * ROWS) {
        let rows = |first, at| Rows(tensor + (lane + first) * lane_stride + E::BYTES * at, lane_stride);
        let columns = |first, at| Rows(buffer + 4 * (lane + first + lanes * at), 4 * lanes);
        // Long rows prefetch what comes next.
        let distance = |at| match length {
            ..LONG_ROW => ahead,
            _ if at + LEAD < length => E::BYTES * LEAD,
            _ if lane + ROWS < lanes => ROWS * lane_stride + E::BYTES * (LEAD - length),
            _ => ahead - lane * lane_stride + E::BYTES * (LEAD - length),
        };
        let mut at = 0;
        while at + LINE <= length {
            if ahead != 0 {
                rows(0, at).prefetch::<ROWS>(distance(at));
            }
            for _ in 0..LINE / positions(ROWS) {
                D::copy::<ROWS, E>(rows(0, at), columns(0, at));
                at += positions(ROWS);
            }
        }
        if ahead != 0 && length < LONG_ROW {
            rows(0, at.min(length - 1)).prefetch::<ROWS>(ahead);
            rows(0, length - 1).prefetch::<ROWS>(ahead);
        }
        let step = positions(ROWS.min(8));
        while at < length {
            let moved = at.min(length - step);
            if ROWS == LINE {
                D::copy::<8, E>(rows(0, moved), columns(0, moved));
                D::copy::<8, E>(rows(8, moved), columns(8, moved));
            } else {
                D::copy::<ROWS, E>(rows(0, moved), columns(0, moved));
            }
            at += step;
        }
    }
}

trait Direction {
    /// One block, of so many `ROWS` of the tensor.
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows);
}

struct ToLanes;
struct FromLanes;
struct FromLanesClearing<const IS_STREAMED: bool>;

impl Direction for ToLanes {
    #[inline(always)]
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows) {
        if ROWS == LINE { square::<E, f32, false>(rows, columns) } else { join::<E, f32>(rows, columns) }
    }
}

impl Direction for FromLanes {
    #[inline(always)]
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows) {
        match ROWS {
            LINE => square::<f32, E, false>(columns, rows),
            8 => split::<E>(columns, rows),
            _ => join::<f32, E>(columns, rows),
        }
    }
}

impl<const IS_STREAMED: bool> Direction for FromLanesClearing<IS_STREAMED> {
    #[inline(always)]
    unsafe fn copy<const ROWS: i64, E: Element>(rows: Rows, columns: Rows) {
        match ROWS {
            LINE => square::<f32, E, IS_STREAMED>(columns, rows),
            _ => split::<E>(columns, rows),
        }
        for column in 0..positions(ROWS) {
            pointer::<f32>(columns.at(column)).write_bytes(0, ROWS as usize);
        }
    }
}
