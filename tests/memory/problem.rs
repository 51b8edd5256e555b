//! The sizes and options of a roi_align call, with or without data.

use gatherfuse::ndarray::{Array2, Array4};
use gatherfuse::ops::roi_align;
use gatherfuse::{Arg, Call, DType, Tensor, f16};

/// Those of `python/gatherfuse/_workloads/data.py`: box, mask, adaptive, yolo, one_box and mask_targets.
pub const WORKLOADS: [Problem; 6] = [
    Problem::new([2, 256, 100, 168], 1024, [7, 7], 2),
    Problem::new([2, 256, 100, 168], 256, [14, 14], 2),
    Problem::new([2, 256, 100, 168], 1024, [7, 7], 0),
    Problem::new([16, 128, 80, 80], 128, [28, 28], -1),
    Problem::new([1, 256, 48, 64], 1, [48, 64], -1),
    Problem::new([16, 1, 800, 1344], 128, [28, 28], -1),
];

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub shape: [usize; 4],
    pub boxes: usize,
    pub bins: [usize; 2],
    pub ratio: i64,
    pub dtype: DType,
}

impl Problem {
    pub const fn new(shape: [usize; 4], boxes: usize, bins: [usize; 2], ratio: i64) -> Problem {
        Problem { shape, boxes, bins, ratio, dtype: DType::F32 }
    }

    fn output_shape(self) -> [usize; 4] {
        [self.boxes, self.shape[1], self.bins[0], self.bins[1]]
    }

    /// The input, boxes of several sizes, and the output's gradient.
    pub fn data(self) -> [Tensor; 3] {
        let ones = |shape| match self.dtype {
            DType::F32 => Tensor::from(Array4::from_elem(shape, 1f32)),
            DType::F16 => Tensor::from(Array4::from_elem(shape, f16::ONE)),
            dtype => unimplemented!("data in {dtype}"),
        };
        let [images, _, height, width] = self.shape;
        let coordinate =
            |(k, n): (usize, usize)| [k % images, 0, 0, width / (1 + k % 5), height / (1 + k % 3)][n] as f32;
        [ones(self.shape), Array2::from_shape_fn((self.boxes, 5), coordinate).into(), ones(self.output_shape())]
    }

    /// The forward and the backward.
    pub fn calls(self, data: Option<&[Tensor; 3]>) -> [Call<'_, Vec<Tensor>>; 2] {
        let shape = |shape: [usize; 4]| Arg::Shape(self.dtype, shape.to_vec());
        let [input, rois, grad] = match data {
            Some(tensors) => tensors.each_ref().map(Arg::from),
            None => [shape(self.shape), Arg::Shape(DType::F32, vec![self.boxes, 5]), shape(self.output_shape())],
        };
        let rest = [rois, Arg::Sizes(self.bins.to_vec()), Arg::Float(1.0), Arg::Int(self.ratio), Arg::Bool(false)];
        let forward = roi_align::kernel().call([input].into_iter().chain(rest.clone()));
        [forward, roi_align::kernel().backward().unwrap().call([grad, shape(self.shape)].into_iter().chain(rest))]
    }
}
