//! Workloads that resize masks and images.

use gatherfuse::Arg;

use super::{IMAGE, Random, Value, list, with};

/// The 100 detections of a Mask R-CNN.
pub fn paste(random: &mut Random) -> Vec<Value> {
    let tensors = [random.probabilities(&[100, 1, 28, 28]), random.boxes(100, IMAGE, [32.0, 600.0]).into()];
    with(tensors.map(Value::Tensor).into(), [Arg::Sizes(IMAGE.into()), Arg::Int(1)])
}

/// [`paste`], with detectron2's geometry.
pub fn paste_aligned(random: &mut Random) -> Vec<Value> {
    let tensors = [random.probabilities(&[100, 28, 28]), random.boxes(100, IMAGE, [32.0, 600.0]).into()];
    with(tensors.map(Value::Tensor).into(), [Arg::Sizes(IMAGE.into()), Arg::Float(0.5), Arg::Bool(false)])
}

/// The 100 masks of a COCO image, to its size in training.
pub fn masks(random: &mut Random) -> Vec<Value> {
    with(vec![Value::Tensor(random.bytes(&[100, 480, 640], 1))], [Arg::Sizes(vec![800, 1066])])
}

/// A batch of two wide COCO images and two tall ones.
pub fn images(random: &mut Random) -> Vec<Value> {
    let images = [[480, 640], [640, 480]].repeat(2).into_iter();
    let images = images.map(|[height, width]| Value::Tensor(random.bytes(&[3, height, width], u8::MAX)));
    let options = [
        list(Arg::Int, [800, 1066].repeat(2)),
        list(Arg::Int, [1066, 800].repeat(2)),
        list(Arg::Float, [123.675, 116.28, 103.53]),
        list(Arg::Float, [58.395, 57.12, 57.375]),
        Arg::Sizes(vec![1088, 1088]),
    ];
    with(vec![Value::List(images.collect())], options)
}
