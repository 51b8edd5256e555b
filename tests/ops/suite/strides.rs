//! Strides change where elements are, and never their bits.

use gatherfuse::ndarray::Axis;
use gatherfuse::{Arg, DType, View};

use super::Mode;
use super::layouts::Layout::RowMajor;
use super::layouts::{LAYOUTS, Laid};
use super::support::*;
use crate::backend;

/// Compares the whole of the output's storage, so that a write outside the view shows.
fn check(case: &Case, mode: Mode) {
    for direction in DIRECTIONS {
        let expected = tensor(&case.run(direction, mode), case.dtype);
        for (read, written) in LAYOUTS.into_iter().flat_map(|layout| [(layout, RowMajor), (RowMajor, layout)]) {
            let source = Laid::new(read, &tensor(case.source(direction), case.dtype));
            let (rois, wanted) = (Laid::new(read, &tensor(&case.rois, DType::F32)), Laid::new(written, &expected));
            let (args, mut output) = (case.args(direction, source.arg(), rois.arg()), wanted.blank());
            backend::run_into(direction.kernel(), args, mode, vec![output.view_mut()]).unwrap();
            let label = format!("{}, {read:?} to {written:?}", case.label(direction, mode));
            check_bits(&output.storage(), &wanted.storage(), &label);
        }
    }
}

#[test]
fn any_layout_gives_the_same_bits() {
    for channels in [3, 9, 33] {
        let case = Case::random([2, channels, 7, 9], 5, [3, 5]).sampled((2, true));
        FLOATS.into_iter().for_each(|dtype| check(&case.stored_as(dtype), Mode::Fused));
    }
}

#[test]
fn any_layout_gives_the_same_bits_with_sparse_taps() {
    check(&Case::random([1, 9, 30, 40], 2, [1, 2]).sampled((1, false)), Mode::Fused);
}

#[test]
fn any_layout_gives_the_same_bits_in_every_mode() {
    for mode in Mode::ALL {
        check(&Case::random([2, 3, 5, 6], 3, [2, 3]), mode);
    }
}

#[test]
fn a_zero_stride_repeats_an_element() {
    let first = |array: &Values, dim| array.select(Axis(dim), &[0]);
    for ((direction, mode), dim) in calls(Mode::COMPILED).flat_map(|call| (0..4).map(move |dim| (call, dim))) {
        let mut case = Case::random([2, 9, 7, 9], 4, [3, 5]);
        let (source, roi) = (first(case.source(direction), dim), first(&case.rois, 0));
        (if direction == Direction::Forward { &mut case.input } else { &mut case.grad }).assign(&source);
        case.rois.assign(&roi);
        let [source, roi] = [source, roi].map(|array| array.mapv(|value| value as f32));
        let [source, rois]: [Arg; 2] = [(&source, case.source(direction)), (&roi, &case.rois)]
            .map(|(array, like)| View::from(array.broadcast(like.shape()).unwrap()).into());
        let result = backend::run(direction.kernel(), case.args(direction, source, rois), mode).unwrap();
        let label = format!("{}, axis {dim}", case.label(direction, mode));
        check_bits(&values(&result[0]), &case.run(direction, mode), &label);
    }
}
