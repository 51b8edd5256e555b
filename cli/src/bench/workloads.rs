//! The named workloads: each is a kernel and its arguments.

use gatherfuse::ops::roi_align;
use gatherfuse::{Arg, Kernel};

use super::random::Random;
use crate::value::Value;

pub struct Workload {
    pub name: &'static str,
    pub kernel: fn() -> &'static Kernel,
    /// One for each of the kernel's parameters.
    pub values: fn(&mut Random) -> Vec<Value>,
}

/// An R-CNN box head on a COCO training image.
const BOX: RoiAlign = RoiAlign {
    shape: [2, 256, 100, 168],
    count: 1024,
    sides: [32.0, 448.0],
    output_size: [7, 7],
    stride: 8.0,
    sampling_ratio: 2,
    aligned: false,
};

/// Its mask head.
const MASK: RoiAlign = RoiAlign { count: 256, output_size: [14, 14], ..BOX };

/// The box head as detectron2 samples it.
const ADAPTIVE: RoiAlign = RoiAlign { sampling_ratio: 0, aligned: true, ..BOX };

/// Crops of YOLO features.
const YOLO: RoiAlign = RoiAlign {
    shape: [16, 128, 80, 80],
    count: 128,
    sides: [16.0, 400.0],
    output_size: [28, 28],
    stride: 8.0,
    sampling_ratio: -1,
    aligned: true,
};

/// One box with a large output.
const ONE_BOX: RoiAlign = RoiAlign {
    shape: [1, 256, 48, 64],
    count: 1,
    sides: [96.0, 128.0],
    output_size: [48, 64],
    stride: 32.0,
    sampling_ratio: -1,
    aligned: true,
};

/// One channel at full image size.
const MASK_TARGETS: RoiAlign = RoiAlign {
    shape: [16, 1, 800, 1344],
    count: 128,
    sides: [32.0, 600.0],
    output_size: [28, 28],
    stride: 1.0,
    sampling_ratio: -1,
    aligned: false,
};

pub const WORKLOADS: &[Workload] = &[
    Workload { name: "box", kernel: roi_align::kernel, values: |random| BOX.values(random) },
    Workload { name: "mask", kernel: roi_align::kernel, values: |random| MASK.values(random) },
    Workload { name: "adaptive", kernel: roi_align::kernel, values: |random| ADAPTIVE.values(random) },
    Workload { name: "yolo", kernel: roi_align::kernel, values: |random| YOLO.values(random) },
    Workload { name: "one_box", kernel: roi_align::kernel, values: |random| ONE_BOX.values(random) },
    Workload { name: "mask_targets", kernel: roi_align::kernel, values: |random| MASK_TARGETS.values(random) },
];

struct RoiAlign {
    shape: [usize; 4],
    count: usize,
    /// The least and the greatest side of a box, in image pixels.
    sides: [f64; 2],
    output_size: [usize; 2],
    /// Image pixels to one pixel of the feature maps.
    stride: f64,
    sampling_ratio: i64,
    aligned: bool,
}

impl RoiAlign {
    fn values(&self, random: &mut Random) -> Vec<Value> {
        let [images, _, height, width] = self.shape;
        let rois = random.rois(self.count, images, [height, width].map(|side| side as f64 * self.stride), self.sides);
        vec![
            Value::Tensor(random.normal(&self.shape)),
            Value::Tensor(rois.into()),
            Value::Plain(Arg::Sizes(self.output_size.to_vec())),
            Value::Plain(Arg::Float(1.0 / self.stride)),
            Value::Plain(Arg::Int(self.sampling_ratio)),
            Value::Plain(Arg::Bool(self.aligned)),
        ]
    }
}
