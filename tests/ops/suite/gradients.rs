//! The backward is the derivative of the forward, and can itself be differentiated.

use gatherfuse::{Arg, DType};

use super::Mode;
use super::support::*;
use crate::backend;

#[test]
fn the_gradient_matches_finite_differences() {
    const STEP: f64 = 1.0 / 1024.0;
    for sampling in SAMPLINGS {
        let case = Case::random([2, 2, 4, 5], 4, [2, 3]).sampled(sampling).stored_as(DType::F64);
        let slopes = Values::from_shape_fn(case.input.shape(), |index| {
            let [above, below] = [STEP, -STEP].map(|step| {
                let mut moved = case.clone();
                moved.input[&index] += step;
                moved.run(Direction::Forward, Mode::Fused)
            });
            ((above - below) * &case.grad).sum() / (2.0 * STEP)
        });
        for mode in Mode::ALL {
            let label = case.label(Direction::Backward, mode);
            check_close(&case.run(Direction::Backward, mode), &slopes, DType::F64, &label);
        }
    }
}

#[test]
fn the_backward_of_the_backward_is_the_forward() {
    let second = Direction::Backward.kernel().backward().unwrap();
    for (dtype, sampling) in [DType::F32, DType::F64].into_iter().flat_map(|dtype| SAMPLINGS.map(|s| (dtype, s))) {
        let case = Case::random([2, 9, 6, 7], 4, [2, 3]).sampled(sampling).stored_as(dtype);
        let (input, rois) = (tensor(&case.input, dtype), tensor(&case.rois, case.box_dtype));
        let mut args = case.args(Direction::Backward, Arg::Shape(dtype, case.grad.shape().to_vec()), (&rois).into());
        args.insert(0, (&input).into());
        for mode in Mode::ALL {
            let result = values(&backend::run(second, args.clone(), mode).unwrap()[0]);
            check_close(&result, &case.run(Direction::Forward, mode), dtype, &case.label(Direction::Forward, mode));
        }
    }
}
