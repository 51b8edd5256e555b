//! Fused and unfused code compute what the interpreter does, and repeat exactly.

use super::Mode;
use super::support::*;

#[test]
fn compiled_code_agrees_with_the_interpreter() {
    for (dtype, sampling) in FLOATS.into_iter().flat_map(|dtype| SAMPLINGS.map(|sampling| (dtype, sampling))) {
        let case = Case { dtype, scale: 0.9, ..Case::random([2, 9, 9, 11], 5, [2, 3]).sampled(sampling) };
        for direction in DIRECTIONS {
            let expected = case.run(direction, Mode::Interpreted);
            for mode in Mode::COMPILED {
                check_close(&case.run(direction, mode), &expected, dtype, &case.label(direction, mode));
            }
        }
    }
}

#[test]
fn overlapping_boxes_give_the_same_bits_on_every_run() {
    let case = Case::random([1, 9, 8, 8], 40, [3, 3]);
    for (direction, mode) in calls(Mode::COMPILED) {
        let first = case.run(direction, mode);
        for _ in 0..4 {
            check_bits(&case.run(direction, mode), &first, &case.label(direction, mode));
        }
    }
}
