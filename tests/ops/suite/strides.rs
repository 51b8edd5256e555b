//! Strides change where elements are, and never their bits.

use gatherfuse::ndarray::{ArrayD, ArrayViewMutD, Axis, Slice};
use gatherfuse::{Arg, Element, View, bf16, f16};

use super::Mode;
use super::support::*;
use crate::backend;

/// What surrounds a view. Reading it would spoil a result, and no result equals it.
const FILLER: f64 = 1024.0;

#[derive(Clone, Copy, Debug)]
enum Layout {
    RowMajor,
    ChannelsLast,
    ColumnMajor,
    /// Row-major, with a margin around every axis.
    Cropped,
    CroppedChannelsLast,
    /// Every other element of every axis.
    Stepped,
    /// Every stride is negative.
    Reversed,
}

use Layout::*;

const LAYOUTS: [Layout; 7] = [RowMajor, ChannelsLast, ColumnMajor, Cropped, CroppedChannelsLast, Stepped, Reversed];

impl Layout {
    /// An array full of the filler, that is large enough for a view of `shape`.
    fn storage<T: Element>(self, shape: &[usize]) -> ArrayD<T> {
        let mut order: Vec<_> = (0..shape.len()).collect();
        match self {
            ChannelsLast | CroppedChannelsLast => order[1..].rotate_left(1),
            ColumnMajor => order.reverse(),
            _ => {}
        }
        let size = |&dim: &usize| match self {
            Cropped | CroppedChannelsLast => shape[dim] + 2,
            Stepped => 2 * shape[dim],
            _ => shape[dim],
        };
        let storage = typed::<T>(&Values::from_elem(order.iter().map(size).collect::<Vec<_>>(), FILLER));
        let mut inverse: Vec<_> = (0..shape.len()).collect();
        inverse.sort_by_key(|&position| order[position]);
        storage.permuted_axes(inverse)
    }

    fn view<T>(self, storage: &mut ArrayD<T>) -> ArrayViewMutD<'_, T> {
        storage.slice_each_axis_mut(|_| match self {
            Cropped | CroppedChannelsLast => Slice::new(1, Some(-1), 1),
            Stepped => Slice::new(1, None, 2),
            Reversed => Slice::new(0, None, -1),
            _ => Slice::from(..),
        })
    }

    fn holding<T: Element>(self, array: &Values) -> ArrayD<T> {
        let mut storage = self.storage(array.shape());
        self.view(&mut storage).assign(&typed::<T>(array));
        storage
    }
}

fn typed<T: Element>(array: &Values) -> ArrayD<T> {
    tensor(array, T::DTYPE).into_array().unwrap()
}

/// Compares the whole of the output's storage, so that a write outside the view shows.
fn check<T: Element>(case: &Case, mode: Mode) {
    let case = case.stored_as(T::DTYPE);
    for direction in DIRECTIONS {
        let expected = case.run(direction, mode);
        for (read, written) in LAYOUTS.into_iter().flat_map(|layout| [(layout, RowMajor), (RowMajor, layout)]) {
            let (mut source, mut rois) = (read.holding::<T>(case.source(direction)), read.holding::<f32>(&case.rois));
            let (source, rois) = (read.view(&mut source), read.view(&mut rois));
            let args = case.args(direction, View::from(&source).into(), View::from(&rois).into());
            let mut output = written.storage::<T>(expected.shape());
            backend::run_into(direction.kernel(), args, mode, vec![written.view(&mut output).into()]).unwrap();
            let label = format!("{}, {read:?} to {written:?}", case.label(direction, mode));
            check_bits(&values(&output.into()), &values(&written.holding::<T>(&expected).into()), &label);
        }
    }
}

#[test]
fn any_layout_gives_the_same_bits() {
    for channels in [3, 9, 33] {
        let case = Case::random([2, channels, 7, 9], 5, [3, 5]).sampled((2, true));
        check::<f32>(&case, Mode::Fused);
        check::<f64>(&case, Mode::Fused);
        check::<f16>(&case, Mode::Fused);
        check::<bf16>(&case, Mode::Fused);
    }
}

#[test]
fn any_layout_gives_the_same_bits_with_sparse_taps() {
    check::<f32>(&Case::random([1, 9, 30, 40], 2, [1, 2]).sampled((1, false)), Mode::Fused);
}

#[test]
fn any_layout_gives_the_same_bits_in_every_mode() {
    for mode in Mode::ALL {
        check::<f32>(&Case::random([2, 3, 5, 6], 3, [2, 3]), mode);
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
        let (source, roi) = (typed::<f32>(&source), typed::<f32>(&roi));
        let [source, rois]: [Arg; 2] = [(&source, case.source(direction)), (&roi, &case.rois)]
            .map(|(array, like)| View::from(array.broadcast(like.shape()).unwrap()).into());
        let result = backend::run(direction.kernel(), case.args(direction, source, rois), mode).unwrap();
        let label = format!("{}, axis {dim}", case.label(direction, mode));
        check_bits(&values(&result[0]), &case.run(direction, mode), &label);
    }
}
