//! An argument that does not fit the signature gets a message that names it.

use gatherfuse::ops::roi_align;
use gatherfuse::{Arg, DType};

use crate::check_error;

fn shape(dtype: DType, shape: &[usize]) -> Arg<'static> {
    Arg::Shape(dtype, shape.to_vec())
}

fn valid() -> Vec<Arg<'static>> {
    let (input, rois) = (shape(DType::F32, &[2, 3, 4, 4]), shape(DType::F32, &[6, 5]));
    vec![input, rois, Arg::Sizes(vec![7, 7]), Arg::Float(1.0), Arg::Int(2), Arg::Bool(false)]
}

#[track_caller]
fn check(position: usize, arg: Arg<'static>, problem: &str) {
    let mut args = valid();
    args[position] = arg;
    let call = roi_align::kernel().call(args);
    check_error(call.plan(), &format!("roi_align: {problem}"));
    check_error(call.run(), &format!("roi_align: {problem}"));
}

#[test]
fn tensors_of_the_wrong_shape_or_dtype() {
    check(0, shape(DType::F32, &[3, 4, 4]), "`input` has shape [3, 4, 4], but must be [N, C, H, W]");
    check(0, shape(DType::I32, &[2, 3, 4, 4]), "`input` holds i32, but must hold f16, bf16, f32 or f64");
    check(1, shape(DType::F32, &[6, 4]), "`rois` has shape [6, 4], but must be [K, 5]");
    check(
        1,
        shape(DType::F32, &[1 << 48, 5]),
        "`rois` has shape [281474976710656, 5], past the limit of 2^48 elements",
    );
}

#[test]
fn arguments_of_the_wrong_kind() {
    check(0, Arg::Int(1), "`input` must be given as `T[N, C, H, W]`");
    check(2, Arg::Sizes(vec![7]), "`output_size` must be given as `[PH, PW]`");
    check(2, Arg::Sizes(vec![7, usize::MAX]), "`output_size` is 18446744073709551615, past the limit of 2^48");
    check(3, Arg::Bool(true), "`spatial_scale` must be given as `Wide<T>`");
    check(4, Arg::Float(2.0), "`sampling_ratio` must be given as `i64`");
    check(5, Arg::Int(1), "`aligned` must be given as `bool`");
}

#[test]
fn too_few_arguments() {
    let call = roi_align::kernel().call(valid().into_iter().take(2));
    check_error(call.run(), "roi_align: `args` has 2 values for 6 parameters");
}

#[test]
fn a_shape_is_enough_to_plan_but_not_to_run() {
    let call = roi_align::kernel().call(valid());
    assert_eq!(call.plan().unwrap().output_bytes, 6 * 3 * 7 * 7 * size_of::<f32>());
    check_error(call.run(), "roi_align: `input` is read by the kernel, so a shape is not enough");
    check_error(
        call.interpreted().plan(),
        "roi_align: `interpreted` calls run only on the CPU, and have no memory plan",
    );
}

#[test]
fn thread_counts_out_of_range() {
    for threads in [0, 1025] {
        let message = format!("roi_align: `threads` is {threads}, but must be from 1 to 1024");
        check_error(roi_align::kernel().call(valid()).threads(threads).run(), &message);
    }
}

#[test]
fn a_gradient_that_does_not_match_the_output() {
    let plan = |grad| roi_align::kernel().backward().unwrap().call([grad].into_iter().chain(valid())).plan();
    let check = |grad, problem: &str| check_error(plan(grad), &format!("roi_align_backward: `grad` {problem}"));
    check(shape(DType::F64, &[6, 3, 7, 7]), "holds f64, but must hold f32, as `input` does");
    check(
        shape(DType::F32, &[5, 3, 7, 7]),
        "has shape [5, 3, 7, 7], but must be [K, C, PH, PW], where `rois` makes K = 6",
    );
    check(shape(DType::F32, &[6, 3, 7, 8]), "has shape [6, 3, 7, 8], but must be [K, C, PH, PW], where PW = 7");
}
