//! The schedules for GPUs. A task is a block of threads.
//!
//! A value in tap form shares its taps among the threads and among several lanes in each thread: [`gather`] forward,
//! [`scatter`] backward. Any other map gets a [`crew`] or a thread an element, in [`plain`]. Any other scatter is
//! [`sorted`], or [`ragged`] if its number of taps depends on data. In each launch an element has one owner that adds its
//! terms in a fixed order, so there are no float atomics. That order is the CPU's wherever it is free.

mod crew;
mod footprints;
mod gather;
mod plain;
mod ragged;
mod rows;
mod scatter;
mod sorted;
pub(super) mod upload;

use std::ops::Range;

use super::rounds::Step;
use super::{Schedules, Unit};
use crate::loops::{Builder, Place, Val};
use crate::passes::limits::limit_stored_samples;
use crate::{Prim, Term, ValueId};

const WARP: i64 = 32;

/// The most lanes that a thread carries: 16 registers of sums, 4 lanes, or one, as an axis of `size` allows.
fn lane_count(prim: Prim, size: i64) -> i64 {
    [64 / prim.bytes(), 4].into_iter().find(|&count| count <= size).unwrap_or(1)
}

pub(super) const SCHEDULES: Schedules = Schedules {
    lane_count,
    max_bin_entries: i64::MAX,
    prepare_plain: |unit, values| limit_stored_samples(&mut unit.graph, values, &mut unit.limits),
    plain_map: plain::map,
    plain_scatter,
    gather: gather::schedule,
    footprints: footprints::schedule,
    scatter: scatter::schedule,
    upload: Some(upload::kernel),
};

fn plain_scatter(unit: &Unit, value: ValueId, terms: &[Term]) -> Vec<Step> {
    let exprs = &unit.graph.exprs;
    let is_counted = terms.iter().flat_map(|term| &term.domain).all(|&axis| exprs.is_uniform(exprs.extent(axis)));
    if is_counted { sorted::schedule(unit, value, terms) } else { ragged::schedule(unit, value, terms) }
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

fn narrow(value: Val) -> Val {
    value.cast(Prim::I32)
}

fn wide(value: Val) -> Val {
    value.cast(Prim::I64)
}
