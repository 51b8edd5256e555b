//! Each mistake gets a message that names its cause.

use candle_core::{DType, Device, Tensor};
use gatherfuse::ops::roi_align;
use gatherfuse_candle::{Apply, Arguments};

use crate::tensor;

#[track_caller]
fn check(source: Option<&str>, arguments: impl Arguments, expected: &str) {
    let kernel = source.map_or(roi_align::kernel(), |source| &gatherfuse::compile(source).unwrap().leak()[0]);
    let message = kernel.apply(arguments).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn arguments_that_do_not_fit() {
    let (x, rois) = (&Tensor::ones((1, 1, 4, 4), DType::F32, &Device::Cpu).unwrap(), &tensor(&[[0f32; 5]]));
    check(None, (x, rois), "roi_align is missing the argument `output_size: [PH, PW]`");
    check(None, (x, rois, 2, 1.0, 2, true, 0), "roi_align takes 6 arguments, but was given 7");
    check(None, (x, rois, [2, -1]), "`output_size` has -1, but a size cannot be negative");
    check(None, (x, rois, x), "`output_size` must be given as `[PH, PW]`");
    check(None, (x, rois, 2, true), "`spatial_scale` must be given as");
    check(None, ([[x]], rois, 2), "`input` is a list of lists");
    check(None, (rois, rois, 2), "roi_align: `input`");
    check(None, (x.to_dtype(DType::F8E4M3).unwrap(), rois, 2), "`input` holds f8e4m3, which no kernel takes");
    check(None, (x, tensor(&[[3f32; 5]]), 2), "row 0 of `rois` has image index 3.0");
    check(None, (x, rois, 1 << 23), "cannot allocate");
}

#[test]
fn outputs_that_do_not_fit() {
    let x = &tensor(&[1f32]);
    check(Some("fn f(x: f32[N]) -> u16[N] { out[n] = x[n] as i64; }"), (x,), "f gives u16, which candle lacks");
    let two = "fn f(x: f32[N]) -> (a: f32[N], b: f32[N]) { a[n] = x[n]; b[n] = -x[n]; }";
    check(Some(two), (x,), "f gives 2 tensors; call `apply_all`");
}
