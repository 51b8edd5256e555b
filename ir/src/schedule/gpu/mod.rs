//! The schedules for GPUs. A task is a block of threads.
//!
//! A value in tap form shares its taps among the threads and among several lanes in each thread: [`gather`] forward,
//! [`scatter`] backward. Anything else gets a thread an element, or a slice, in [`plain`]. Every element has one owner
//! that adds its terms in a fixed order, so there are no float atomics. That order is the CPU's wherever it is free.

mod footprints;
mod gather;
mod plain;
mod scatter;

use std::ops::Range;

use super::Unit;
use super::lower::Lowering;
use crate::loops::{Builder, Kernel, Place, Val};
use crate::passes::taps::TapForm;
use crate::{Definition, Prim, ValueId};

const WARP: i64 = 32;

/// The most lanes that a thread carries: 16 registers of sums, 4 lanes, or one, as an axis of `size` allows.
pub(super) fn lane_count(prim: Prim, size: i64) -> i64 {
    [64 / prim.bytes(), 4].into_iter().find(|&count| count <= size).unwrap_or(1)
}

/// The launches that compute `values`, given their tap forms and lane count if they are to use tables.
pub(super) fn schedule(unit: &Unit, values: &[ValueId], taps: Option<(&[TapForm], i64)>) -> Vec<Kernel> {
    let b = Builder::new();
    let lowering = Lowering::new(&b, unit);
    match (&unit.graph[values[0]].definition, taps) {
        (Definition::Input, _) => unreachable!("an input is not computed"),
        (Definition::Map { .. }, None) => vec![plain::map(&lowering, values)],
        (Definition::Scatter(terms), None) => vec![plain::scatter(&lowering, values[0], terms)],
        (Definition::Map { .. }, Some((forms, lanes))) => {
            vec![gather::schedule(&lowering, values[0], &forms[0], lanes)]
        }
        (Definition::Scatter(_), Some((forms, lanes))) => {
            let survey = Builder::new();
            vec![footprints::schedule(&Lowering::new(&survey, unit), forms), scatter::schedule(&lowering, forms, lanes)]
        }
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

fn narrow(value: Val) -> Val {
    value.cast(Prim::I32)
}

fn wide(value: Val) -> Val {
    value.cast(Prim::I64)
}
