//! Workloads that sample at points that a tensor gives.

use gatherfuse::Arg;
use gatherfuse::ndarray::{Array1, Array2, ArrayD, Axis};

use super::{Random, Value, with};

/// Feature maps, or with three sizes a volume, and a noisy flow field.
pub fn warp(random: &mut Random, channels: usize, sizes: &[usize]) -> Vec<Value> {
    let rank = sizes.len();
    let grid = ArrayD::from_shape_fn([&[4], sizes, &[rank]].concat(), |at| {
        // The last axis holds x first.
        let axis = rank - 1 - at[rank + 1];
        2.0 * at[axis + 1] as f32 / (sizes[axis] - 1) as f32 - 1.0 + 0.05 * random.noise()
    });
    let tensors = [random.normal(&[&[4, channels], sizes].concat()), grid.into()];
    with(tensors.map(Value::Tensor).into(), [false; 3].map(Arg::Bool))
}

/// One Deformable DETR encoder layer on two images of 640 x 640. Every pixel of every level is a query.
pub fn deformable(random: &mut Random) -> Vec<Value> {
    let sides = [80, 40, 20, 10];
    let of_level =
        |side: i64| (0..side * side).map(move |at| [at % side, at / side].map(|at| (at as f32 + 0.5) / side as f32));
    let centres: Vec<_> = sides.into_iter().flat_map(of_level).collect();
    let queries = centres.len();
    let locations = ArrayD::from_shape_fn(vec![2, queries, 8, 4, 4, 2], |at| {
        centres[at[1]][at[5]] + 2.0 * random.noise() / sides[at[3]] as f32
    });
    // Exponentials over their sum are uniform on the simplex.
    let draws = Array2::from_shape_simple_fn((2 * queries * 8, 16), || random.exponential());
    let weights = &draws / &draws.sum_axis(Axis(1)).insert_axis(Axis(1));
    let weights = weights.into_shape_with_order((2, queries, 8, 4, 4)).expect("it has as many weights");
    let starts = Array1::from_iter((0..4).map(|level| sides[..level].iter().map(|side| side * side).sum::<i64>()));
    let shapes = Array2::from(sides.map(|side| [side; 2]).to_vec());
    [random.normal(&[2, queries, 8, 32]), shapes.into(), starts.into(), locations.into(), weights.into()]
        .map(Value::Tensor)
        .into()
}
