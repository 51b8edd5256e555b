//! Outputs and gradients against torchvision's, as `scripts/make-fixtures` recorded them.

use gatherfuse::DType;
use gatherfuse::ndarray::Axis;

use super::Mode;
use super::support::*;

fn load(bytes: &[u8]) -> Values {
    let file = npyz::NpyFile::new(bytes).unwrap();
    let shape: Vec<_> = file.shape().iter().map(|&size| size as usize).collect();
    let elements = match file.try_data::<f32>() {
        Ok(singles) => singles.map(|value| f64::from(value.unwrap())).collect(),
        Err(file) => file.into_vec().unwrap(),
    };
    Values::from_shape_vec(shape, elements).unwrap()
}

fn check(files: [&[u8]; 8]) {
    let [input, rois, grad, options, out_f32, out_f64, grad_f32, grad_f64] = files.map(load);
    let scene = Case { input, rois, grad, ..Case::new([0; 4], &[], [0; 2]) };
    assert!(!options.is_empty());
    for (row, options) in options.outer_iter().enumerate() {
        let case = Case { scale: options[0], ..scene.sampled((options[1] as i64, options[2] != 0.0)) };
        for (direction, stacks) in DIRECTIONS.into_iter().zip([[&out_f32, &out_f64], [&grad_f32, &grad_f64]]) {
            let oracles = stacks.map(|stack| stack.index_axis(Axis(0), row).to_owned());
            for (dtype, oracle) in [DType::F32, DType::F64].into_iter().zip(oracles) {
                let case = case.stored_as(dtype);
                check_close(&formula(&case, direction), &oracle, dtype, "the tests' own formula");
                for mode in Mode::ALL {
                    check_close(&case.run(direction, mode), &oracle, dtype, &case.label(direction, mode));
                }
            }
        }
    }
}

/// The files are embedded, so that the test binary runs on a machine without the source tree.
macro_rules! scenes {
    ($($scene:ident)*) => {$(
        #[test]
        fn $scene() {
            check(scenes!($scene: "input" "rois" "grad" "options" "out.f32" "out.f64" "grad_input.f32" "grad_input.f64"));
        }
    )*};
    ($scene:ident: $($part:literal)*) => {
        [$(include_bytes!(concat!("../../fixtures/roi_align/", stringify!($scene), "/", $part, ".npy"))),*]
    };
}

scenes!(inside outside degenerate reversed one_pixel one_row one_column);
