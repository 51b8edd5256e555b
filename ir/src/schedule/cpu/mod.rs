//! The schedules for CPUs.
//!
//! A value in tap form gets tap tables and vectors along its pass-through axis: [`gather`] forward, [`scatter`]
//! backward. Anything else gets [`plain`] loops. In each, the order in which an element's terms are added depends on
//! the shapes alone: never on the threads, the strides, or what happened to be staged.

mod footprints;
mod gather;
mod lanes;
mod plain;
mod scatter;
mod tables;
mod transfer;

use std::ops::RangeInclusive;

pub(super) use lanes::lane_count;
pub(super) use tables::MAX_BIN_ENTRIES;

use super::Unit;
use super::lower::Lowering;
use crate::loops::{Builder, Input, Kernel, Val};
use crate::passes::taps::TapForm;
use crate::{Definition, Prim, ValueId};

/// The fewest elements that repay waking a thread.
const ELEMENTS_PER_WORKER: i64 = 1 << 14;

/// More tasks than workers, so that uneven ones even out.
const TASKS_PER_WORKER: i64 = 8;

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

/// How many threads to use on about `elements` units of work.
fn workers<'b>(b: &'b Builder, elements: Val<'b>) -> Val<'b> {
    (elements / ELEMENTS_PER_WORKER).max(1).min(b.input(Input::Threads, Prim::I64))
}

/// One thread's part of `bytes`, held to a range: the workspace grows more slowly than the number of threads.
fn share_of(b: &Builder, bytes: i64, range: RangeInclusive<i64>) -> Val<'_> {
    (b.int(bytes) / b.input(Input::Threads, Prim::I64)).max(*range.start()).min(*range.end())
}
