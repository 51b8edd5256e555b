//! The schedules for CPUs.
//!
//! A value in tap form gets tap tables and vectors along its pass-through axis: [`gather`] forward, [`scatter`]
//! backward. Windows and warps, whose taps have no tables, are [`staged`]. Any other value gets a [`vectorised`] loop if
//! it can, and the rest [`plain`] loops. In each, the order in which an element's terms are added depends on shapes and
//! data: never on the threads, the strides, or what happened to be staged.

mod entries;
mod epilogue;
mod footprints;
mod gather;
mod lanes;
mod plain;
mod planes;
mod prefetch;
mod regions;
mod routines;
mod scan;
mod scatter;
mod shares;
mod slices;
mod staged;
mod tables;
mod transfer;
mod vectorised;
mod words;

use std::ops::RangeInclusive;

pub(crate) use lanes::{Cover, lane_count, run_length};
pub(crate) use staged::Form as StagedForm;

use crate::Unit;
use crate::loops::{Builder, Input, Kernel, LINE_BYTES, Ty, VECTOR_BYTES, Val};
use crate::lower::Lowering;
use crate::plan::{Kind, Launch};
use crate::rounds::Step;
use gatherfuse_ir::{Definition, Prim};

/// The fewest elements that repay waking a thread.
const ELEMENTS_PER_WORKER: i64 = 1 << 14;

/// More tasks than workers, so that uneven ones even out.
const TASKS_PER_WORKER: i64 = 4;

pub(super) fn steps(unit: &Unit, Launch { values, taps, .. }: &Launch, kind: Kind) -> Vec<Step> {
    let (value, one) = (values[0], |schedule: &dyn Fn(&Lowering) -> Kernel| vec![unit.launch(schedule)]);
    let definition = &unit.graph[value].definition;
    match (kind, definition, definition.scattered(), taps) {
        (Kind::Map { vector_dim }, ..) => one(&|lowering| plain::map(lowering, values, vector_dim)),
        (Kind::Staged { lanes, vector_dim, .. }, ..) => match unit.staged.get(&value) {
            Some(form) => one(&|lowering| staged::schedule(lowering, values, form, lanes)),
            None => one(&|lowering| plain::map(lowering, values, vector_dim)),
        },
        (_, Definition::Collected(collected), ..) => one(&|lowering| plain::collect(lowering, value, &collected.axes)),
        (_, Definition::Scan(scan), ..) => one(&|lowering| scan::schedule(lowering, value, scan)),
        (Kind::Scatter { vector_dim }, _, Some((terms, _)), _) => plain::scatter(unit, value, terms, vector_dim),
        (Kind::Tables { lanes }, _, None, Ok(forms)) => {
            one(&|lowering| gather::schedule(lowering, value, &forms[0], lanes))
        }
        (Kind::Tables { lanes }, _, _, Ok(forms)) => vec![
            unit.launch(|lowering| footprints::survey(lowering, forms, scatter::cuts_planes(lowering, forms, lanes))),
            unit.launch(|lowering| footprints::link(lowering, forms)),
            unit.launch(|lowering| scatter::schedule(lowering, forms, lanes)),
        ],
        _ => unreachable!("{kind:?} is no schedule for `{}`", unit.graph[value].name),
    }
}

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
