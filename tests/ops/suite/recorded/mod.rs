//! Ops against their oracles, as `scripts/make-fixtures` recorded them: in each mode, and with any strides.

mod file;

use gatherfuse::{Kernel, Tensor, ops};

use super::Mode;
use super::layouts::{LAYOUTS, Laid};
use super::support::*;
use crate::backend;
use file::{Record, records};

/// What is promised of an op's floats. Its gradients are close, and all else is exact.
#[derive(Clone, Copy, PartialEq)]
enum Floats {
    /// They have the oracle's bits.
    Exact,
    /// They are close to the oracle's, and the same in every mode.
    Repeatable,
    /// They are close to the oracle's.
    Close,
}

use Floats::*;

/// The op, and its backward if the record has gradients.
fn directions(op: &'static Kernel, record: &Record) -> impl Iterator<Item = &'static Kernel> {
    [op].into_iter().chain(op.backward().filter(|backward| !record.results(backward).is_empty()))
}

fn run(kernel: &Kernel, record: &Record, mode: Mode) -> Vec<Tensor> {
    backend::run(kernel, record.args(kernel, record.inputs(kernel)), mode)
        .unwrap_or_else(|error| panic!("{}, {mode:?}: {error}", record.name))
}

fn check_values(op: &'static Kernel, fixture: &[u8], floats: Floats) {
    let records = records(fixture);
    assert_eq!(directions(op, &records[0]).count(), 1 + op.backward().iter().len(), "the first has any gradients");
    for (record, kernel) in records.iter().flat_map(|record| directions(op, record).map(move |kernel| (record, kernel)))
    {
        let floats = if std::ptr::eq(kernel, op) { floats } else { Close };
        let (oracles, results) = (record.results(kernel), Mode::ALL.map(|mode| run(kernel, record, mode)));
        for (mode, of_mode) in Mode::ALL.iter().zip(&results) {
            assert_eq!(of_mode.len(), oracles.len());
            for (position, (result, &oracle)) in of_mode.iter().zip(&oracles).enumerate() {
                let label = format!("{}, {}, {mode:?}, result {position}", kernel.name(), record.name);
                assert_eq!(result.dtype(), oracle.dtype(), "{label}");
                match floats == Exact || !oracle.dtype().is_float() {
                    true => check_bits(&values(result), &values(oracle), &label),
                    false => check_agrees(result, oracle, &label),
                }
                if floats == Repeatable {
                    check_bits(&values(result), &values(&results[0][position]), &format!("{label}, against fused"));
                }
            }
        }
    }
}

/// Neighbouring tensors get different layouts. All of each output's storage is compared, so that a stray write shows.
fn check_strides(op: &'static Kernel, fixture: &[u8]) {
    let record = &records(fixture)[0];
    for kernel in directions(op, record) {
        let expected = run(kernel, record, Mode::Fused);
        for (skipped, first) in LAYOUTS.iter().enumerate() {
            let mut layouts = LAYOUTS.into_iter().cycle().skip(skipped);
            let inputs = record.inputs(kernel).into_iter().map(|input| Laid::new(layouts.next().unwrap(), input));
            let inputs: Vec<_> = inputs.collect();
            let wanted: Vec<_> =
                expected.iter().zip(layouts).map(|(result, layout)| Laid::new(layout, result)).collect();
            let mut outputs: Vec<_> = wanted.iter().map(Laid::blank).collect();
            let args = record.args(kernel, inputs.iter().map(Laid::arg));
            backend::run_into(kernel, args, Mode::Fused, outputs.iter_mut().map(Laid::view_mut).collect()).unwrap();
            for (output, wanted) in outputs.iter().zip(&wanted) {
                let label = format!("{}, from {first:?} on", kernel.name());
                check_bits(&output.storage(), &wanted.storage(), &label);
            }
        }
    }
}

/// The files are embedded, so that the test binary runs on a machine without the source tree.
macro_rules! ops {
    ($($op:ident $floats:ident)*) => {
        $(mod $op {
            use super::*;

            const FIXTURE: &[u8] = include_bytes!(concat!("../../../fixtures/", stringify!($op), ".npys"));

            #[test]
            fn gives_the_oracle_s_results() {
                check_values(ops::$op::kernel(), FIXTURE, $floats);
            }

            #[test]
            fn gives_the_same_bits_in_any_layout() {
                check_strides(ops::$op::kernel(), FIXTURE);
            }
        })*
    };
}

ops! {
    roi_align_list Close
    multi_scale_roi_align Close
    multi_scale_roi_align_assigned Close
    mask_targets Close
    box_iou Exact
    generalized_box_iou Repeatable
    distance_box_iou Repeatable
    complete_box_iou Repeatable
    batched_box_iou Exact
    batched_generalized_box_iou Repeatable
    batched_distance_box_iou Repeatable
    batched_complete_box_iou Repeatable
    match_boxes Exact
    label_boxes Exact
    paste_masks Repeatable
    paste_binary_masks Exact
    paste_aligned_masks Exact
    resize_masks Exact
    resize_pad Repeatable
    grid_sample Close
    grid_sample_nearest Close
    grid_sample_bicubic Close
    grid_sample_3d Close
    grid_sample_3d_nearest Close
    ms_deform_attn Close
    roi_align_rotated Close
    roi_pool Exact
    ps_roi_align Close
    ps_roi_pool Close
    deform_columns Close
    deform_conv2d Close
    interpolate_bilinear Close
    interpolate_bicubic Close
    interpolate_trilinear Close
    interpolate_antialiased Close
    adaptive_avg_pool2d Close
    adaptive_avg_pool3d Close
    avg_pool Close
    take_maxima Exact
    max_unpool Exact
    pad_edges Exact
    nll_loss Close
}
