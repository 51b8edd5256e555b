//! Outputs that the caller supplies are checked, and left as they were by any error.

use gatherfuse::ndarray::{Array4, arr2, array};
use gatherfuse::ops::{roi_align, roi_align_backward};
use gatherfuse::{Call, Error, ViewMut};

use crate::check_error;

const SHAPE: [usize; 4] = [2, 3, 4, 4];

#[track_caller]
fn check_untouched(call: Call<Array4<f32>>, shape: [usize; 4]) -> Error {
    let mut output = Array4::from_elem(shape, 7f32);
    let error = call.run_into([&mut output]).unwrap_err();
    assert_eq!(output, Array4::from_elem(shape, 7f32), "{error}");
    error
}

#[test]
fn outputs_must_match_in_number_shape_and_dtype() {
    let (input, rois) = (Array4::<f32>::ones(SHAPE), array![[0f32, 0., 0., 3., 3.]]);
    let call = || roi_align(&input, &rois, [2, 2], 1.0, 2, false);
    check_error(call().run_into(Vec::<ViewMut>::new()), "roi_align: `outputs` has 0 arrays, but the kernel gives 1");
    let mut doubles = Array4::<f64>::zeros([1, 3, 2, 2]);
    check_error(call().run_into([&mut doubles]), "roi_align: `out` is f64[1, 3, 2, 2], but must be f32[1, 3, 2, 2]");
    let error = check_untouched(call(), [1, 3, 4, 1]);
    assert_eq!(error.to_string(), "roi_align: `out` is f32[1, 3, 4, 1], but must be f32[1, 3, 2, 2]");
}

#[test]
fn a_bad_last_row_leaves_the_output_untouched() {
    let ones = Array4::<f32>::ones(SHAPE);
    for last in [[2f32, 0., 0., 3., 3.], [0., 0., 0., 3., 1e9]] {
        let rois = arr2(&[[0., 0., 0., 3., 3.], last]);
        let forward = || roi_align(&ones, &rois, [4, 4], 1.0, -1, false);
        let backward = || roi_align_backward(&ones, SHAPE, &rois, [4, 4], 1.0, -1, false);
        for make in [&forward as &dyn Fn() -> _, &backward] {
            for call in [make(), make().unfused(usize::MAX), make().interpreted()] {
                assert!(matches!(check_untouched(call, SHAPE), Error::Data { .. }));
            }
        }
    }
}

#[test]
fn a_refused_budget_leaves_the_output_untouched() {
    let (input, rois) = (Array4::<f32>::ones(SHAPE), array![[0f32, 0., 0., 3., 3.]]);
    let call = roi_align(&input, &rois, [2, 2], 1.0, 2, false).unfused(0);
    assert!(matches!(check_untouched(call, [1, 3, 2, 2]), Error::OverBudget { .. }));
}
