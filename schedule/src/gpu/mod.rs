//! The schedules for GPUs. A task is a block of threads.
//!
//! A value in tap form shares its taps among the threads and among several lanes: [`gather`] forward, [`scatter`]
//! backward. Any other map gets a [`block_reduction`], [`staged_rows`], or a thread an element in [`plain`]. Any other scatter
//! is [`sorted`], or added in [`tiles`]. In each launch an element has one owner that adds its terms in a fixed order, so
//! there are no float atomics. That order is the CPU's wherever it is free.

mod block_reduction;
mod gather;
mod lanes;
mod plain;
mod rows;
mod scan;
mod scatter;
mod shared_values;
mod sorted;
mod staged_rows;
mod tiles;
pub(super) mod upload;
pub(crate) mod warp;

use std::ops::Range;

use crate::divide::{digits, divide};
pub(crate) use {
    block_reduction::is_ordered, block_reduction::is_shareable, rows::lane_dim, scatter::lanes_of_a_warp,
    staged_rows::rows_read,
};
pub(crate) use {plain::long_reductions, tiles::TILE_BYTES, tiles::nests::Nests};

use super::Unit;
use super::rounds::Step;
use crate::loops::{Builder, Cell, Kernel, Place, Val};
use crate::lower::Lowering;
use crate::plan::{Kind, Launch};
use gatherfuse_ir::{DType, Definition, Prim};

const WARP: i64 = 32;
/// A table sums a bin's weights with care if it merges more taps than this for each entry, and more than a block in all.
const CROWDED_TAPS: i64 = 4;

/// The most lanes that a thread carries: 16 registers of sums, 4 lanes, or one, as an axis of `size` allows.
pub(crate) fn lane_count(prim: Prim, size: i64) -> i64 {
    [64 / prim.bytes(), 4].into_iter().find(|&count| count <= size).unwrap_or(1)
}

pub(super) fn steps(unit: &Unit, Launch { values, taps, is_crowded, .. }: &Launch, kind: Kind) -> Vec<Step> {
    let (value, one) = (values[0], |schedule: &dyn Fn(&Lowering) -> Kernel| vec![unit.launch(schedule)]);
    let definition = &unit.graph[value].definition;
    match (kind, definition, definition.scattered(), taps) {
        (Kind::Map { .. }, ..) => one(&|lowering| plain::map(lowering, values)),
        (Kind::BlockReduction { with_sums }, ..) => one(&|lowering| block_reduction::map(lowering, values, with_sums)),
        (Kind::StagedRows, ..) => one(&|lowering| staged_rows::map(lowering, values)),
        (_, Definition::Collected(collected), ..) => one(&|lowering| plain::collect(lowering, value, &collected.axes)),
        (_, Definition::Scan(scan), ..) => one(&|lowering| scan::schedule(lowering, value, scan)),
        (Kind::Sorted, _, Some((terms, _)), _) => sorted::schedule(unit, value, terms),
        (Kind::Tiles, _, Some((terms, _)), _) => tiles::schedule(unit, value, terms, *is_crowded),
        (Kind::Tables { lanes }, _, None, Ok(forms)) => {
            one(&|lowering| gather::schedule(lowering, value, &forms[0], lanes))
        }
        (Kind::Tables { lanes }, _, _, Ok(forms)) => scatter::schedule(unit, forms, lanes, *is_crowded),
        _ => unreachable!("{kind:?} is no schedule for `{}`", unit.graph[value].name),
    }
}

/// Shares `0..count` among a block's `threads`, starting at thread `first`, so that loops in a row can run at once.
fn share<'b>(
    b: &'b Builder,
    count: Val<'b>,
    Range { start: first, end: threads }: Range<i64>,
    body: impl FnOnce(Val<'b>),
) {
    b.for_step((b.place(Place::Thread) + (threads - first)) & (threads - 1)..count, threads, body);
}

/// Gives one thread of a lone warp each position among `minima`, with the least that any thread has there. `shared` has
/// room for them all.
fn least_in_warp<'b>(b: &'b Builder, minima: &[Cell<'b>], shared: Val<'b>, body: impl FnOnce(Val<'b>, Val<'b>)) {
    for (position, least) in (0..).zip(minima) {
        b.store(DType::I32, shared + b.place(Place::Thread) * 4, 4 * WARP * position, least.get());
    }
    b.barrier();
    share(b, b.int32(minima.len() as i32), 0..WARP, |position| {
        let (least, first) = (b.cell(b.int32(i32::MAX)), shared + position * (4 * WARP));
        b.for_step(first..first + 4 * WARP, 4, |at| least.update(|least| least.min(b.load_i32(at))));
        body(wide(position), least.get());
    });
    b.barrier();
}

fn narrow(value: Val) -> Val {
    value.cast(Prim::I32)
}

fn wide(value: Val) -> Val {
    value.cast(Prim::I64)
}
