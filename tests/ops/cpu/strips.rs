//! With few channels, vectors run along a bin's columns.

use gatherfuse::ndarray::{Array4, array};
use gatherfuse::ops::mask_targets;

use crate::suite::Mode;
use crate::suite::layouts::{LAYOUTS, Laid};
use crate::suite::support::*;

/// Bins of 1 to 21 columns, which adjoin, lie apart or run backwards.
fn cases() -> impl Iterator<Item = Case> {
    let box_of = |width: f64| [[0.0, 1.25, 0.5, 1.25 + 2.0 * width, 9.0], [0.0, 3.5 + 2.0 * width, 7.0, 3.5, 1.0]];
    let rois: Vec<_> = (0..=20).map(f64::from).flat_map(box_of).collect();
    [(0, true), (5, true), (9, true)]
        .map(|sampling| Case::new([1, 3, 10, 48], &rois, [2, 2]).sampled(sampling))
        .into_iter()
}

#[test]
fn every_length_agrees_with_the_formula() {
    cases().for_each(|case| FLOATS.into_iter().for_each(|dtype| check_formula(&case.stored_as(dtype), [Mode::Fused])));
}

#[test]
fn strides_change_no_bit() {
    for case in cases() {
        let (input, rois) = (tensor(&case.input, case.dtype), tensor(&case.rois, case.box_dtype));
        let expected = case.run(Direction::Forward, Mode::Fused);
        for layout in LAYOUTS {
            let input = Laid::new(layout, &input);
            let call = Direction::Forward.kernel().call(case.args(Direction::Forward, input.arg(), (&rois).into()));
            check_bits(&values(&call.run().unwrap()[0]), &expected, &format!("{layout:?}"));
        }
    }
}

#[test]
fn an_infinity_in_two_strips_is_added_once() {
    let mut case = Case::new([1, 1, 2, 12], &[[0.0, 0.25, 0.25, 8.25, 0.75]], [1, 1]);
    (case.input[[0, 0, 0, 7]], case.grad[[0, 0, 0, 0]]) = (f64::INFINITY, f64::INFINITY);
    for direction in DIRECTIONS {
        check_bits(&case.run(direction, Mode::Fused), &formula(&case, direction), &case.label(direction, Mode::Fused));
    }
}

#[test]
fn bytes_and_conditions_load_as_their_numbers() {
    let bytes = Array4::from_shape_fn((1, 1, 20, 45), |(_, _, y, x)| (y * 45 + x * 7) as u8);
    let (boxes, matched) = (array![[0.5f32, 1.0, 44.0, 19.0]], array![0i64]);
    let of_floats = |masks: Array4<f32>| mask_targets(&masks, &boxes, &matched, [2, 3], false).run().unwrap();
    assert_eq!(mask_targets(&bytes, &boxes, &matched, [2, 3], false).run().unwrap(), of_floats(bytes.mapv(f32::from)));
    let odd = bytes.mapv(|byte| byte % 2 == 1);
    assert_eq!(mask_targets(&odd, &boxes, &matched, [2, 3], false).run().unwrap(), of_floats(odd.mapv(f32::from)));
}
