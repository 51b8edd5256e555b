//! Workloads that resize masks and images.

use gatherfuse::Arg;

use super::{IMAGE, Random, Value, list, with};

/// The 100 detections of a Mask R-CNN.
pub fn paste(random: &mut Random) -> Vec<Value> {
    let tensors = [random.probabilities(&[100, 1, 28, 28]), random.boxes(100, IMAGE, [32.0, 600.0]).into()];
    with(tensors.map(Value::Tensor).into(), [Arg::Sizes(IMAGE.into()), Arg::Int(1)])
}

/// The 100 masks of a COCO image, to its size in training.
pub fn masks(random: &mut Random) -> Vec<Value> {
    with(vec![Value::Tensor(random.bytes(&[100, 480, 640], 1))], [Arg::Sizes(vec![800, 1066])])
}

/// DETR's worst batch: a wide and a tall image.
pub fn images(random: &mut Random) -> Vec<Value> {
    let images = [[3, 384, 640], [3, 640, 384]].map(|shape| Value::Tensor(random.bytes(&shape, u8::MAX)));
    let options = [
        list(Arg::Int, [800, 1333]),
        list(Arg::Int, [1333, 800]),
        list(Arg::Float, [123.675, 116.28, 103.53]),
        list(Arg::Float, [58.395, 57.12, 57.375]),
        Arg::Sizes(vec![1333, 1333]),
    ];
    with(vec![Value::List(images.into())], options)
}
