//! The schedules for CPUs.
//!
//! A value in tap form gets tap tables and vectors along its pass-through axis: [`gather`] forward, [`scatter`]
//! backward. Any other value gets a [`vectorised`] loop if it can, and the rest [`plain`] loops. In each, the order in which an
//! element's terms are added depends on shapes and data: never on the threads, the strides, or what happened to be
//! staged.

mod entries;
mod epilogue;
mod footprints;
mod gather;
mod lanes;
mod plain;
mod planes;
mod prefetch;
mod scan;
mod scatter;
mod shares;
mod slices;
mod tables;
mod transfer;
mod vectorised;
mod words;

use std::ops::RangeInclusive;

use lanes::lane_count;

use super::Schedules;
use crate::loops::{Builder, Input, LINE_BYTES, Ty, VECTOR_BYTES, Val};
use gatherfuse_ir::Prim;
use gatherfuse_ir::passes::unroll::unroll_terms;

/// The fewest elements that repay waking a thread.
const ELEMENTS_PER_WORKER: i64 = 1 << 14;

/// More tasks than workers, so that uneven ones even out.
const TASKS_PER_WORKER: i64 = 4;

pub(super) const SCHEDULES: Schedules = Schedules {
    lane_count,
    // Every tile of a scatter would have to list every tap.
    has_sparse_tables: [false, false],
    prepare_plain: |unit, values| values.iter().for_each(|&value| unroll_terms(&mut unit.graph, value)),
    plain_map: plain::map,
    plain_scatter: plain::scatter,
    scan: scan::schedule,
    collect: plain::collect,
    gather: gather::schedule,
    scatter: |unit, forms, lanes| {
        vec![
            unit.launch(|lowering| footprints::survey(lowering, forms)),
            unit.launch(|lowering| footprints::link(lowering, forms)),
            unit.launch(|lowering| scatter::schedule(lowering, forms, lanes)),
        ]
    },
    upload: None,
};

/// How many threads to use on about `elements` units of work.
fn workers<'b>(b: &'b Builder, elements: Val<'b>) -> Val<'b> {
    (elements / ELEMENTS_PER_WORKER).max(1).min(b.input(Input::Threads, Prim::I64))
}

fn wanted_tasks(workers: Val) -> Val {
    workers.gt(1).select(workers * TASKS_PER_WORKER, 1)
}

/// One thread's part of `bytes`, held to a range: the workspace grows more slowly than the number of threads.
fn share_of(b: &Builder, bytes: i64, range: RangeInclusive<i64>) -> Val<'_> {
    (b.int(bytes) / b.input(Input::Threads, Prim::I64)).max(*range.start()).min(*range.end())
}

/// Zeroes the lines that hold the first `bytes` of some scratch memory.
fn clear<'b>(b: &'b Builder, scratch: Val<'b>, bytes: Val<'b>) {
    fill(b, scratch, bytes, b.zero(Prim::F32));
}

/// The same, with any float.
fn fill<'b>(b: &'b Builder, scratch: Val<'b>, bytes: Val<'b>, element: Val<'b>) {
    let prim = element.ty().prim;
    let vector = element.splat(Ty::vector(prim));
    let fill_line =
        |line| (0..LINE_BYTES).step_by(VECTOR_BYTES as usize).for_each(|at| b.store(prim.dtype(), line, at, vector));
    b.for_brief(b.int(LINE_BYTES), fill_line, || scratch..scratch + bytes);
}
