//! Workloads that compare every pair of boxes.

use gatherfuse::Arg;
use gatherfuse::ndarray::Array2;

use super::{IMAGE, Random, Value, list};

/// The options of `box_iou`.
pub const XYXY: [Arg; 3] = [Arg::Bool(false), Arg::Bool(false), Arg::Bool(false)];

/// The option of the distance IoU and the complete one.
pub const EPS: [Arg; 1] = [Arg::Float(1e-7)];

/// The options of torchvision's RPN.
pub const MATCHER: [Arg; 3] = [Arg::Float(0.7), Arg::Float(0.3), Arg::Bool(true)];

/// The options of detectron2's RPN.
pub fn labeller() -> [Arg<'static>; 3] {
    [list(Arg::Float, [0.3, 0.7]), list(Arg::Int, [0, -1, 1]), Arg::Bool(true)]
}

/// A crowded image's ground truth, and its anchors.
pub fn crowd(random: &mut Random, objects: usize) -> Vec<Value> {
    [random.boxes(objects, IMAGE, [8.0, 200.0]), anchors()].map(|boxes| Value::Tensor(boxes.into())).into()
}

/// A DETR's 900 predictions and 100 objects, for each of 16 images.
pub fn queries(random: &mut Random) -> Vec<Value> {
    let batch = |count| {
        let boxes = random.boxes(16 * count, IMAGE, [16.0, 600.0]);
        Value::Tensor(boxes.into_shape_with_order((16, count, 4)).expect("it has as many boxes").into())
    };
    [900, 100].map(batch).into()
}

/// Three aspect ratios at every pixel of five levels.
fn anchors() -> Array2<f32> {
    let mut anchors = vec![];
    for stride in [4, 8, 16, 32, 64] {
        let halves = [0.5f32, 1.0, 2.0].map(f32::sqrt).map(|root| [1.0 / root, root]);
        let halves = halves.map(|half| half.map(|side| (side * 4.0 * stride as f32).round()));
        let [ys, xs] = IMAGE.map(|side| (0..side).step_by(stride).map(|at| at as f32));
        for (y, x) in ys.flat_map(|y| xs.clone().map(move |x| (y, x))) {
            anchors.extend(halves.map(|[across, down]| [x - across, y - down, x + across, y + down]));
        }
    }
    anchors.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_anchors_are_an_rpn_s() {
        let anchors = super::anchors();
        assert_eq!(anchors.nrows(), 268_569);
        assert_eq!(anchors.row(0).to_vec(), [-23.0, -11.0, 23.0, 11.0]);
        assert_eq!(anchors.row(268_568).to_vec(), [1099.0, 406.0, 1461.0, 1130.0]);
    }
}
