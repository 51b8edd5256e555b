//! Workloads of PyTorch's own layers, and of deformable convolution.

use gatherfuse::Arg;
use gatherfuse::ndarray::{Array3, Array5};

use super::{Random, Value, with};

/// Features of a video or a scan.
const VOLUME: [usize; 5] = [2, 32, 32, 64, 64];

fn normal(random: &mut Random, shapes: &[&[usize]]) -> Vec<Value> {
    shapes.iter().map(|shape| Value::Tensor(random.normal(shape))).collect()
}

fn sizes(sizes: &[usize]) -> Arg<'static> {
    Arg::Sizes(sizes.into())
}

pub fn resized(random: &mut Random, shape: &[usize], size: &[usize]) -> Vec<Value> {
    let pitches = size.iter().map(|_| Arg::Float(0.0));
    with(normal(random, &[shape]), [sizes(size), Arg::Bool(false)].into_iter().chain(pitches))
}

/// Photos, shrunk for a classifier.
pub fn antialiased(random: &mut Random) -> Vec<Value> {
    with(resized(random, &[4, 3, 512, 512], &[224; 2]), [Arg::Bool(true)])
}

pub fn bins(random: &mut Random, shape: &[usize], size: &[usize]) -> Vec<Value> {
    with(normal(random, &[shape]), [sizes(size)])
}

pub fn windows(random: &mut Random) -> Vec<Value> {
    let shapes = [[16, 32, 32], [3; 3], [2; 3], [1; 3]].map(|shape| sizes(&shape));
    with(normal(random, &[&VOLUME]), shapes.into_iter().chain([Arg::Bool(true), Arg::Int(0)]))
}

/// One voxel of each cube of eight.
pub fn maxima(random: &mut Random) -> Vec<Value> {
    let [batch, channels, depth, height, width] = VOLUME;
    let indices = Array5::from_shape_fn((batch, channels, depth / 2, height / 2, width / 2), |(_, _, z, y, x)| {
        let [z, y, x] = [z, y, x].map(|at| 2 * at + usize::from(random.noise() > 0.0));
        ((z * height + y) * width + x) as i64
    });
    let (shape, pooled) = ([batch, channels, depth * height * width], (batch, channels, 1, depth * height * width / 8));
    let indices = indices.into_shape_with_order(pooled).expect("it has so many elements");
    with([random.normal(&shape), indices.into()].map(Value::Tensor).into(), [Arg::Bool(false)])
}

/// A level of SegNet's decoder: each value goes to one pixel of a square of four.
pub fn unpooled(random: &mut Random) -> Vec<Value> {
    let indices = Array3::from_shape_fn((4, 64, 64 * 64), |(_, _, k)| {
        let [y, x] = [k / 64, k % 64].map(|at| 2 * at + usize::from(random.noise() > 0.0));
        (y * 128 + x) as i64
    });
    with([random.normal(indices.shape()), indices.into()].map(Value::Tensor).into(), [sizes(&[128 * 128])])
}

pub fn padded(random: &mut Random) -> Vec<Value> {
    let options = [sizes(&[34, 66, 66]), Arg::Int(1), Arg::Int(1), Arg::Int(1), Arg::Bool(true)];
    with(normal(random, &[&VOLUME]), options)
}

/// The 19 classes of Cityscapes.
pub fn segmentation(random: &mut Random) -> Vec<Value> {
    let target = Array3::from_shape_simple_fn((4, 512, 512), || random.uniform(0.0, 19.0) as i64);
    let tensors = [random.normal(&[4, 19, 512, 512]), target.into(), random.normal(&[0])];
    with(tensors.map(Value::Tensor).into(), [Arg::Int(-100), Arg::Bool(true)])
}

/// The samples of [`deformed`].
pub fn deformed_columns(random: &mut Random) -> Vec<Value> {
    let tensors = normal(random, &[&[2, 1, 64, 64, 64], &[2, 1, 3, 3, 2, 64, 64], &[2, 1, 3, 3, 64, 64]]);
    with(tensors, [sizes(&[1; 2]), sizes(&[1; 2]), Arg::Int(-1), Arg::Int(-1)])
}

/// A modulated 3 x 3 layer.
pub fn deformed(random: &mut Random) -> Vec<Value> {
    let tensors = normal(random, &[&[2, 64, 64, 64], &[2, 18, 64, 64], &[64, 64, 3, 3], &[64], &[2, 9, 64, 64]]);
    with(tensors, [(); 3].map(|()| sizes(&[1; 2])))
}
