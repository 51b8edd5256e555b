//! The schedules for GPUs. A task is a block of threads.
//!
//! A value in tap form shares its taps among the threads and among several lanes in each thread: [`gather`] forward,
//! [`scatter`] backward. Any other map gets a [`block_reduction`] or a thread an element, in [`plain`]. Any other scatter is
//! [`sorted`], or added in [`copies`] if its planes are small, or [`ragged`] if its number of taps depends on data. In
//! each launch an element has one owner that adds its terms in a fixed order, so there are no float atomics. That order
//! is the CPU's wherever it is free.

mod block_reduction;
mod copies;
pub(crate) mod divide;
mod footprints;
mod gather;
mod lanes;
mod plain;
mod ragged;
mod rows;
mod scan;
mod scatter;
mod sorted;
pub(super) mod upload;

use std::ops::Range;

use copies::Copies;
use divide::{digits, divide};
use rows::Rows;

use super::rounds::Step;
use super::{Schedules, Unit};
use crate::loops::{Builder, Cell, Kernel, MaskOp, Place, Val};
use gatherfuse_ir::{DType, Graph, Prim, Term, ValueId};

const WARP: i64 = 32;
/// A table sums a bin's weights in `f64` if it merges more taps than this for each entry, and more than a block in all.
const CROWDED_TAPS: i64 = 4;

/// The most lanes that a thread carries: 16 registers of sums, 4 lanes, or one, as an axis of `size` allows.
fn lane_count(prim: Prim, size: i64) -> i64 {
    [64 / prim.bytes(), 4].into_iter().find(|&count| count <= size).unwrap_or(1)
}

pub(super) const SCHEDULES: Schedules = Schedules {
    lane_count,
    // A long bin of a gather would list its taps again in each round.
    has_sparse_tables: [false, true],
    prepare_plain: |_, _| {},
    plain_map: |lowering, values, _| plain::map(lowering, values),
    plain_scatter: |unit, value, terms, _| plain_scatter(unit, value, terms),
    scan: scan::schedule,
    collect: plain::collect,
    gather: gather::schedule,
    scatter: |unit, forms, lanes| {
        vec![
            unit.launch(|lowering| footprints::schedule(lowering, forms)),
            unit.launch(|lowering| scatter::schedule(lowering, forms, lanes)),
        ]
    },
    upload: Some(upload::kernel),
};

/// Whether the host can count the taps of a scatter.
pub(super) fn is_counted(graph: &Graph, terms: &[Term]) -> bool {
    terms.iter().flat_map(|term| &term.domain).all(|&axis| graph.exprs.is_uniform(graph.exprs.extent(axis)))
}

fn plain_scatter(unit: &Unit, value: ValueId, terms: &[Term]) -> Vec<Step> {
    if !is_counted(&unit.graph, terms) {
        return ragged::schedule(unit, value, terms);
    }
    let mut steps = sorted::schedule(unit, value, terms);
    if rows::lane_dim(&unit.graph, value, terms).is_none() {
        // The shapes give tasks to these or to the sort, and never to both.
        let launch = |kernel: fn(&Copies) -> Kernel| {
            unit.launch(|lowering| kernel(&Copies::new(&Rows::new(lowering, value, terms))))
        };
        steps.extend([launch(|copies| copies.fill()), launch(|copies| copies.join())]);
    }
    steps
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

/// Gives `body` the position of each one in `mask`, lowest first.
fn for_ones<'b>(b: &'b Builder, mask: Val<'b>, body: impl FnOnce(Val<'b>)) {
    let left = b.cell(mask);
    b.while_loop(
        || left.get().ne(0),
        || {
            let position = b.mask(MaskOp::LowestOne, &[left.get()]);
            left.update(|left| left & (left - 1));
            body(position);
        },
    );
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
