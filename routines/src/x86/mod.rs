//! The routines for x86-64. Each is generic over its [vectors](vector::Vector) or its blocks, and is inlined into an
//! entry point for each instruction set.
//!
//! # Safety
//!
//! Every function here needs its instruction set, and arguments whose memory is the calling task's.

#![expect(unsafe_op_in_unsafe_fn, reason = "nearly every line reads through a pointer, on the one contract above")]

mod added_patches;
mod patches;
mod rows;
mod series;
mod taps;
mod transpose;
mod vector;

use std::arch::x86_64::{__m256, __m512};

use vector::Pair;

use crate::interface::{Function, Routine, entry_name};

/// A `$line` holds 16 lanes, and a register has `$width`.
macro_rules! entry_points {
    ($name:ident, $feature:literal, $line:ty, $width:literal) => {
        fn $name(routine: Routine) -> Function {
            match routine {
                Routine::SumTaps => entry_points!($feature, taps::run::<Pair<$line>, taps::Sum>),
                Routine::AddTaps => entry_points!($feature, taps::run::<Pair<$line>, taps::Add>),
                Routine::SumNarrowTaps => entry_points!($feature, taps::run::<__m256, taps::Sum>),
                Routine::AddNarrowTaps => entry_points!($feature, taps::run::<__m256, taps::Add>),
                Routine::SumRows => entry_points!($feature, rows::sum::<Pair<$line>>),
                Routine::SumListedRows => entry_points!($feature, rows::sum_listed::<Pair<$line>>),
                Routine::ToLanes => entry_points!($feature, transpose::to_lanes::<$width>),
                Routine::FromLanes => entry_points!($feature, transpose::from_lanes::<$width>),
                Routine::FromLanesClearing => entry_points!($feature, transpose::from_lanes_clearing::<$width>),
                Routine::LocatePatches => entry_points!($feature, patches::locate),
                Routine::SumPatches => entry_points!($feature, patches::sum),
                Routine::AccumulatePatches => entry_points!($feature, patches::accumulate),
                Routine::AddPatches => entry_points!($feature, added_patches::add::<$line>),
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

entry_points!(avx2, "avx2", Pair<__m256>, 8);
entry_points!(avx512, "avx512f", __m512, 16);

#[unsafe(export_name = entry_name!())]
extern "C" fn entry(routine: Routine, has_avx512: bool) -> Function {
    if has_avx512 { avx512(routine) } else { avx2(routine) }
}
