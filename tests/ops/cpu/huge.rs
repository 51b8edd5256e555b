//! Tensors of more than 2^31 elements. Each is 4 GiB of `f16`, so the tests take turns.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gatherfuse::ndarray::{Array2, Array4, ArrayViewMut4, arr2, s};
use gatherfuse::ops::{roi_align, roi_align_backward};
use gatherfuse::{DType, f16};
use half::slice::HalfBitsSliceExt;

use crate::suite::Mode;
use crate::suite::support::*;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Zeros that take no memory until they are written.
fn lazy_zeros(shape: [usize; 4]) -> Vec<u16> {
    let count = shape.iter().product();
    assert!(count > 1 << 31);
    vec![0; count]
}

fn view(bits: &mut [u16], shape: [usize; 4]) -> ArrayViewMut4<'_, f16> {
    ArrayViewMut4::from_shape(shape, bits.reinterpret_cast_mut()).unwrap()
}

fn halves(array: &Values) -> Array4<f16> {
    array.mapv(f16::from_f64).into_dimensionality().unwrap()
}

/// A small problem, to be placed at the far end of a huge one. Its coordinates stay exact wherever it is.
fn corner(channels: usize) -> Case {
    let mut case = Case::new([1, channels, 8, 8], &[[0.0, 1.0, 2.0, 5.0, 6.0]], [4, 4]).sampled((2, false));
    (case.input, case.grad) = (rounded(&case.input, DType::F16), rounded(&case.grad, DType::F16));
    case.stored_as(DType::F16)
}

/// The corner's box, in the last 8 x 8 pixels of the last image.
fn last_box([images, _, height, width]: [usize; 4]) -> Array2<f32> {
    let (top, left) = (height as f32 - 8.0, width as f32 - 8.0);
    arr2(&[[images as f32 - 1.0, left + 1.0, top + 2.0, left + 5.0, top + 6.0]])
}

#[track_caller]
fn check_corner(result: Array4<f16>, case: &Case, direction: Direction) {
    check_bits(&values(&result.into()), &case.run(direction, Mode::Fused), &case.label(direction, Mode::Fused));
}

#[test]
fn a_huge_input() {
    let _turn = turn();
    for shape in [[1, 1, 46_400, 46_400], [1, 33, 8200, 8200], [1025, 32, 256, 256]] {
        let (case, mut bits) = (corner(shape[1]), lazy_zeros(shape));
        let mut input = view(&mut bits, shape);
        input.slice_mut(s![-1.., .., -8.., -8..]).assign(&halves(&case.input));
        let result = roi_align(&input, &last_box(shape), [4, 4], 1.0, 2, false).run().unwrap();
        check_corner(result, &case, Direction::Forward);
    }
}

#[test]
fn a_huge_gradient() {
    let (_turn, shape, case) = (turn(), [1025, 32, 256, 256], corner(32));
    let gradient = roi_align_backward(&halves(&case.grad), shape, &last_box(shape), [4, 4], 1.0, 2, false).run();
    let gradient = gradient.unwrap();
    check_corner(gradient.slice(s![-1.., .., -8.., -8..]).to_owned(), &case, Direction::Backward);
    // An offset that wrapped would land in the first image.
    assert!(gradient.slice(s![0, .., .., ..]).iter().all(|&value| value == f16::ZERO));
}

/// The boxes of an output past 2^31 elements. All but the last are NaN, which keeps the work small.
fn only_the_last(case: &Case) -> ([usize; 4], Array2<f32>) {
    let shape = [8193, case.grad.shape()[1], 64, 128];
    let mut rois = Array2::from_elem((shape[0], 5), f32::NAN);
    rois.slice_mut(s![-1.., ..]).assign(&case.rois.mapv(|value| value as f32));
    (shape, rois)
}

fn finely_binned() -> Case {
    Case { grad: rounded(&Random(3).array(&[1, 32, 64, 128]), DType::F16), ..corner(32) }
}

#[test]
fn a_huge_output() {
    let (_turn, case) = (turn(), finely_binned());
    let (_, rois) = only_the_last(&case);
    let output = roi_align(&halves(&case.input), &rois, [64, 128], 1.0, 2, false).run().unwrap();
    assert!(output.len() > 1 << 31);
    check_corner(output.slice(s![-1.., .., .., ..]).to_owned(), &case, Direction::Forward);
    assert!(output.slice(s![0, .., .., ..]).iter().all(|&value| value == f16::ZERO));
}

#[test]
fn a_huge_incoming_gradient() {
    let (_turn, case) = (turn(), finely_binned());
    let (shape, rois) = only_the_last(&case);
    let mut bits = lazy_zeros(shape);
    let mut grad = view(&mut bits, shape);
    grad.slice_mut(s![-1.., .., .., ..]).assign(&halves(&case.grad));
    // Into a smaller map, so many boxes would be summed in `f64`.
    let result = roi_align_backward(&grad, [1, 32, 264, 264], &rois, [64, 128], 1.0, 2, false).run().unwrap();
    let result = result.slice(s![.., .., ..8, ..8]).to_owned();
    check_corner(result, &case, Direction::Backward);
}
