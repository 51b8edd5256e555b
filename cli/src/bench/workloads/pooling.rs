//! Workloads that pool regions of interest.

use gatherfuse::Arg;
use gatherfuse::ndarray::{Array2, Axis, s};

use super::{IMAGE, Random, Value, list, with};

/// An R-CNN box head on a COCO training image.
pub const BOX: RoiAlign = RoiAlign {
    shape: [2, 256, 100, 168],
    count: 1024,
    sides: [32.0, 448.0],
    output_size: [7, 7],
    stride: 8,
    sampling_ratio: 2,
    aligned: false,
};

/// Its mask head.
pub const MASK: RoiAlign = RoiAlign { count: 256, output_size: [14, 14], ..BOX };

/// The box head as detectron2 samples it.
pub const ADAPTIVE: RoiAlign = RoiAlign { sampling_ratio: 0, aligned: true, ..BOX };

/// Crops of YOLO features.
pub const YOLO: RoiAlign = RoiAlign {
    shape: [16, 128, 80, 80],
    count: 128,
    sides: [16.0, 400.0],
    output_size: [28, 28],
    stride: 8,
    sampling_ratio: -1,
    aligned: true,
};

/// One box with a large output.
pub const ONE_BOX: RoiAlign = RoiAlign {
    shape: [1, 256, 48, 64],
    count: 1,
    sides: [96.0, 128.0],
    output_size: [48, 64],
    stride: 32,
    sampling_ratio: -1,
    aligned: true,
};

/// One channel at full image size.
pub const MASK_TARGETS: RoiAlign = RoiAlign {
    shape: [16, 1, 800, 1344],
    count: 128,
    sides: [32.0, 600.0],
    output_size: [28, 28],
    stride: 1,
    sampling_ratio: -1,
    aligned: false,
};

pub struct RoiAlign {
    shape: [usize; 4],
    count: usize,
    /// The least and the greatest side of a box, in image pixels.
    sides: [f64; 2],
    output_size: [usize; 2],
    /// Image pixels to one pixel of the feature maps.
    stride: usize,
    sampling_ratio: i64,
    aligned: bool,
}

impl RoiAlign {
    pub fn values(&self, random: &mut Random) -> Vec<Value> {
        with(self.tensors(random), self.options())
    }

    fn tensors(&self, random: &mut Random) -> Vec<Value> {
        let rois = self.rois(random);
        vec![Value::Tensor(random.normal(&self.shape)), Value::Tensor(rois.into())]
    }

    fn rois(&self, random: &mut Random) -> Array2<f32> {
        let [images, _, height, width] = self.shape;
        random.rois(self.count, images, [height, width].map(|side| side * self.stride), self.sides)
    }

    fn options(&self) -> [Arg<'static>; 4] {
        let scale = Arg::Float(1.0 / self.stride as f64);
        [Arg::Sizes(self.output_size.into()), scale, Arg::Int(self.sampling_ratio), Arg::Bool(self.aligned)]
    }
}

/// [`MASK_TARGETS`], straight from the bytes of 100 masks.
pub fn byte_targets(random: &mut Random) -> Vec<Value> {
    let (RoiAlign { count, sides, output_size, .. }, shape) = (MASK_TARGETS, [100, 1, IMAGE[0], IMAGE[1]]);
    let rois = random.rois(count, shape[0], IMAGE, sides);
    let (boxes, matched) = (rois.slice(s![.., 1..]).to_owned(), rois.column(0).mapv(|image| image as i64));
    let tensors = [random.bytes(&shape, 1), boxes.into(), matched.into()];
    with(tensors.map(Value::Tensor).into(), [Arg::Sizes(output_size.into()), Arg::Bool(false)])
}

/// [`BOX`], with its second image turned upright.
pub fn wide_and_tall(random: &mut Random) -> Vec<Value> {
    let sizes = [IMAGE, [IMAGE[1], IMAGE[0]]];
    let rois = random.rois_for_each(BOX.count / 2, &sizes, BOX.sides);
    let maps = sizes.map(|size| Value::Tensor(random.normal(&[256, size[0] / BOX.stride, size[1] / BOX.stride])));
    with(vec![Value::List(maps.into()), Value::Tensor(rois.into())], BOX.options())
}

/// Four pyramid levels for two images, 512 proposals an image, and the levels' scales.
fn pyramid(random: &mut Random) -> (Value, Array2<f32>, Arg<'static>) {
    let strides = [4, 8, 16, 32];
    let levels = strides.map(|stride| Value::Tensor(random.normal(&[2, 256, IMAGE[0] / stride, IMAGE[1] / stride])));
    let rois = random.rois_for_each(512, &[IMAGE; 2], [16.0, 600.0]);
    (Value::List(levels.into()), rois, list(Arg::Float, strides.map(|stride| 1.0 / stride as f64)))
}

/// A [`pyramid`], whose kernel chooses the levels.
pub fn fpn(random: &mut Random) -> Vec<Value> {
    let (levels, rois, scales) = pyramid(random);
    let options = [Arg::Sizes(vec![7, 7]), scales, Arg::Int(2), Arg::Bool(false), Arg::Float(224.0), Arg::Int(4)];
    with(vec![levels, Value::Tensor(rois.into())], options)
}

/// [`fpn`], with the levels given.
pub fn fpn_assigned(random: &mut Random) -> Vec<Value> {
    let (levels, rois, scales) = pyramid(random);
    let sides = rois.map_axis(Axis(1), |roi| ((roi[3] - roi[1]) * (roi[4] - roi[2])).sqrt());
    let assigned = Value::Tensor(sides.mapv(|side| ((side / 56.0).log2() as i64).clamp(0, 3)).into());
    let values = vec![levels, Value::Tensor(rois.into()), Value::Plain(Arg::Sizes(vec![7, 7])), assigned];
    with(values, [scales, Arg::Int(2), Arg::Bool(false)])
}

/// [`BOX`], with each box turned by any angle.
pub fn rotated(random: &mut Random) -> Vec<Value> {
    let upright = BOX.rois(random);
    let turned = upright.outer_iter().map(|roi| {
        let ([image, x1, y1, x2, y2], degrees) = ([0, 1, 2, 3, 4].map(|n| roi[n]), random.uniform(-180.0, 180.0));
        [image, (x1 + x2) / 2.0, (y1 + y2) / 2.0, x2 - x1, y2 - y1, degrees as f32]
    });
    let (rois, [bins, scale, ratio, _]) = (Array2::from(turned.collect::<Vec<_>>()), BOX.options());
    with(vec![Value::Tensor(random.normal(&BOX.shape)), Value::Tensor(rois.into())], [bins, scale, ratio])
}

/// [`BOX`], for `roi_pool`.
pub fn maxima(random: &mut Random) -> Vec<Value> {
    let [bins, scale, ..] = BOX.options();
    with(BOX.tensors(random), [bins, scale])
}

/// [`BOX`], with 10 channels for each bin, as in Light-Head R-CNN.
pub fn position_sensitive(random: &mut Random) -> Vec<Value> {
    let [bins, scale, ratio, _] = BOX.options();
    with(RoiAlign { shape: [2, 490, 100, 168], ..BOX }.tensors(random), [bins, scale, ratio])
}

/// [`position_sensitive`], for `ps_roi_pool`.
pub fn position_sensitive_means(random: &mut Random) -> Vec<Value> {
    let mut values = position_sensitive(random);
    values.pop();
    with(values, [Arg::Bool(false)])
}
