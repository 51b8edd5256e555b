//! Views of slices address the elements that they say, and refuse to reach past the slice.

use gatherfuse::ndarray::array;
use gatherfuse::{View, ViewMut};

use crate::check_error;

gatherfuse::kernel! {
    fn copy(x: f32[M, N]) -> f32[M, N] {
        out[m, n] = x[m, n];
    }
}

const DATA: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

#[test]
fn inputs_may_have_any_strides() {
    let read = |strides: [isize; 2]| copy(View::strided(&DATA, &[2, 3], &strides).unwrap()).run().unwrap();
    assert_eq!(copy(View::new(&DATA, &[2, 3]).unwrap()).run().unwrap(), array![[0., 1., 2.], [3., 4., 5.]]);
    assert_eq!(read([1, 2]), array![[0., 2., 4.], [1., 3., 5.]]);
    assert_eq!(read([-3, 1]), array![[3., 4., 5.], [0., 1., 2.]]);
    assert_eq!(read([0, -2]), array![[4., 2., 0.], [4., 2., 0.]]);
}

#[test]
fn outputs_may_have_gaps_and_negative_strides() {
    let mut memory = [9f32; 8];
    let output = ViewMut::strided(&mut memory, &[2, 3], &[4, -1]).unwrap();
    copy(View::new(&DATA, &[2, 3]).unwrap()).run_into([output]).unwrap();
    assert_eq!(memory, [2., 1., 0., 9., 5., 4., 3., 9.]);
}

#[test]
fn strides_that_are_never_stepped_may_be_anything() {
    let empty = View::strided(&DATA[..0], &[0, 3], &[isize::MAX, isize::MIN]).unwrap();
    assert_eq!(copy(empty).run().unwrap().dim(), (0, 3));
    let row = View::strided(&DATA, &[1, 2], &[isize::MIN, 5]).unwrap();
    assert_eq!(copy(row).run().unwrap(), array![[0., 5.]]);
}

#[test]
fn a_shape_must_match_its_slice() {
    let message = "invalid view: shape [2, 2] has 4 elements, but the slice has 6";
    check_error(View::new(&DATA, &[2, 2]), message);
    check_error(ViewMut::new(&mut [0f32; 6], &[2, 2]), message);
    let message = "invalid view: shape [4294967296, 4294967296] has 18446744073709551616 elements, but the slice has 0";
    check_error(View::new(&DATA[..0], &[1 << 32, 1 << 32]), message);
}

#[test]
fn strides_must_stay_in_their_slice() {
    check_error(View::strided(&DATA, &[2, 3], &[1]), "invalid view: shape [2, 3] and strides [1] differ in length");
    for stride in [4, -4, isize::MAX, isize::MIN] {
        let span = stride.unsigned_abs() + 3;
        let message =
            format!("invalid view: shape [2, 3] with strides [{stride}, 1] spans {span} elements, but the slice has 6");
        check_error(View::strided(&DATA, &[2, 3], &[stride, 1]), &message);
        check_error(ViewMut::strided(&mut [0f32; 6], &[2, 3], &[stride, 1]), &message);
    }
}

#[test]
fn the_elements_of_an_output_may_not_overlap() {
    for strides in [[0, 1], [2, 1], [-2, 1], [1, 1]] {
        let message = format!("invalid view: with shape [2, 3] and strides {strides:?}, elements of an output overlap");
        check_error(ViewMut::strided(&mut [0f32; 6], &[2, 3], &strides), &message);
    }
}
