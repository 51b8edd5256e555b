//! The routines for x86-64. Each is written once, over a [`Vector`](vector::Vector), and inlined into an entry point for
//! each instruction set.
//!
//! # Safety
//!
//! Every function here needs its instruction set, and arguments whose memory is the calling task's.

#![expect(unsafe_op_in_unsafe_fn, reason = "nearly every line reads through a pointer, on the one contract above")]

mod patches;
mod rows;
mod series;
mod taps;
mod transpose;
mod vector;

use std::arch::x86_64::{__m256, __m512};

use vector::Pair;

use crate::interface::{Function, Routine, entry_name};

macro_rules! entry_points {
    ($name:ident, $feature:literal, $lanes:ty, $rows:literal) => {
        fn $name(routine: Routine) -> Function {
            match routine {
                Routine::SumTaps => entry_points!($feature, taps::run::<$lanes, taps::Sum>),
                Routine::AddTaps => entry_points!($feature, taps::run::<$lanes, taps::Add>),
                Routine::SumNarrowTaps => entry_points!($feature, taps::run::<__m256, taps::Sum>),
                Routine::AddNarrowTaps => entry_points!($feature, taps::run::<__m256, taps::Add>),
                Routine::SumRows => entry_points!($feature, rows::sum::<$lanes>),
                Routine::SumListedRows => entry_points!($feature, rows::sum_listed::<$lanes>),
                Routine::ToLanes => entry_points!($feature, transpose::to_lanes::<$rows>),
                Routine::FromLanes => entry_points!($feature, transpose::from_lanes::<$rows>),
                Routine::FromLanesClearing => entry_points!($feature, transpose::from_lanes_clearing::<$rows>),
                Routine::LocatePatches => entry_points!($feature, patches::locate),
                Routine::SumPatches => entry_points!($feature, patches::sum),
                Routine::AccumulatePatches => entry_points!($feature, patches::accumulate),
                Routine::Exp => entry_points!($feature, series::map, series::functions::exp),
                Routine::Log2 => entry_points!($feature, series::map, series::functions::log2),
                Routine::Sin => entry_points!($feature, series::map, series::functions::sin),
                Routine::Cos => entry_points!($feature, series::map, series::functions::cos),
                Routine::Atan => entry_points!($feature, series::map, series::functions::atan),
            }
        }
    };
    ($feature:literal, $body:expr $(, $more:expr)?) => {{
        #[target_feature(enable = $feature)]
        unsafe extern "C" fn entry(arguments: *const i64) {
            $body(&*arguments.cast() $(, $more)?)
        }
        entry
    }};
}

entry_points!(avx2, "avx2", Pair<Pair<__m256>>, 8);
entry_points!(avx512, "avx512f", Pair<__m512>, 16);

#[unsafe(export_name = entry_name!())]
extern "C" fn entry(routine: Routine, has_avx512: bool) -> Function {
    if has_avx512 { avx512(routine) } else { avx2(routine) }
}
