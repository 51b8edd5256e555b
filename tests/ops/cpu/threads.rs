//! The bits do not depend on the run or on the number of threads.

use gatherfuse::DType;

use crate::suite::Mode;
use crate::suite::support::*;

#[track_caller]
fn check(case: &Case, mode: Mode) {
    for direction in DIRECTIONS {
        let (source, rois) = (tensor(case.source(direction), case.dtype), tensor(&case.rois, case.box_dtype));
        let call = |threads| {
            let call = direction.kernel().call(case.args(direction, (&source).into(), (&rois).into())).threads(threads);
            if mode == Mode::Unfused { call.unfused(usize::MAX) } else { call }
        };
        let label = case.label(direction, mode);
        if mode == Mode::Fused {
            // Each worker has buffers of its own, while a thread that gets no work adds 512 bytes to the plan at most.
            let [seven, eight] = [7, 8].map(|threads| call(threads).plan().unwrap().workspace_bytes);
            assert!(eight.abs_diff(seven) > 1024, "{label} is too small for 8 threads");
        }
        let first = values(&call(1).run().unwrap()[0]);
        for threads in [1, 2, 3, 8, 8, 3, 2] {
            check_bits(&values(&call(threads).run().unwrap()[0]), &first, &format!("{label}, {threads} threads"));
        }
    }
}

#[test]
fn many_channels() {
    for sampling in SAMPLINGS {
        check(&Case::random([2, 70, 40, 50], 100, [7, 7]).sampled(sampling), Mode::Fused);
    }
}

#[test]
fn one_channel() {
    check(&Case::random([3, 1, 200, 300], 100, [28, 28]), Mode::Fused);
}

#[test]
fn one_box() {
    check(&Case::random([1, 40, 60, 70], 1, [520, 40]), Mode::Fused);
}

#[test]
fn every_dtype() {
    for dtype in FLOATS {
        check(&Case::random([2, 20, 60, 70], 100, [7, 7]).stored_as(dtype), Mode::Fused);
    }
}

/// How much is staged depends on which boxes a task gets, and so on the threads.
#[test]
fn planes_that_are_only_sometimes_staged() {
    check(&Case::random([1, 32, 200, 200], 60, [7, 7]).sampled((2, false)), Mode::Fused);
}

#[test]
fn tables_in_several_chunks() {
    check(&Case::random([8, 16, 8, 8], 12_000, [2, 2]), Mode::Fused);
}

#[test]
fn unfused() {
    for dtype in [DType::F32, DType::F16] {
        check(&Case::random([4, 24, 40, 40], 120, [7, 7]).sampled((2, true)).stored_as(dtype), Mode::Unfused);
    }
}
