//! One roi_align problem, which can be run in either direction.

use gatherfuse::ndarray::{Array2, arr2};
use gatherfuse::ops::roi_align;
use gatherfuse::{Arg, DType, Error, Kernel};

use super::{Random, Values, tensor, values};
use crate::backend;
use crate::suite::Mode;

/// Fixed and adaptive, aligned or not.
pub const SAMPLINGS: [(i64, bool); 4] = [(2, false), (2, true), (-1, false), (0, true)];

pub const DIRECTIONS: [Direction; 2] = [Direction::Forward, Direction::Backward];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

impl Direction {
    pub fn kernel(self) -> &'static Kernel {
        match self {
            Direction::Forward => roi_align::kernel(),
            Direction::Backward => roi_align::kernel().backward().unwrap(),
        }
    }
}

#[derive(Clone)]
pub struct Case {
    pub input: Values,
    pub rois: Values,
    /// The gradient of the output, whose shape also gives the bins.
    pub grad: Values,
    pub scale: f64,
    pub ratio: i64,
    pub aligned: bool,
    pub dtype: DType,
    pub box_dtype: DType,
}

impl Case {
    /// Random `f32` features and gradient, with these boxes and adaptive sampling.
    pub fn new(shape: [usize; 4], rois: &[[f64; 5]], bins: [usize; 2]) -> Case {
        let mut random = Random(1);
        Case {
            input: random.array(&shape),
            rois: if rois.is_empty() { Array2::zeros((0, 5)) } else { arr2(rois) }.into_dyn(),
            grad: random.array(&[rois.len(), shape[1], bins[0], bins[1]]),
            scale: 1.0,
            ratio: -1,
            aligned: false,
            dtype: DType::F32,
            box_dtype: DType::F32,
        }
    }

    /// Boxes of up to half the plane, in no order of image. Some cross its edges.
    pub fn random(shape: [usize; 4], count: usize, bins: [usize; 2]) -> Case {
        let mut random = Random(2);
        let mut roi = || {
            let image = random.between(0.0, shape[0] as f64 - 0.01).floor();
            let [(x1, x2), (y1, y2)] = [shape[3] as f64, shape[2] as f64].map(|side| {
                let start = random.between(-0.2 * side, 0.9 * side);
                (start, random.between(start, start + 0.5 * side))
            });
            [image, x1, y1, x2, y2]
        };
        Case::new(shape, &(0..count).map(|_| roi()).collect::<Vec<_>>(), bins)
    }

    pub fn sampled(&self, (ratio, aligned): (i64, bool)) -> Case {
        Case { ratio, aligned, ..self.clone() }
    }

    pub fn stored_as(&self, dtype: DType) -> Case {
        Case { dtype, ..self.clone() }
    }

    /// What a direction reads besides the boxes.
    pub fn source(&self, direction: Direction) -> &Values {
        if direction == Direction::Forward { &self.input } else { &self.grad }
    }

    pub fn result_shape(&self, direction: Direction) -> &[usize] {
        if direction == Direction::Forward { self.grad.shape() } else { self.input.shape() }
    }

    pub fn args<'a>(&self, direction: Direction, source: Arg<'a>, rois: Arg<'a>) -> Vec<Arg<'a>> {
        let mut args = vec![source];
        if direction == Direction::Backward {
            args.push(Arg::Shape(self.dtype, self.input.shape().to_vec()));
        }
        let bins = Arg::Sizes(self.grad.shape()[2..].to_vec());
        args.extend([rois, bins, Arg::Float(self.scale), Arg::Int(self.ratio), Arg::Bool(self.aligned)]);
        args
    }

    pub fn try_run(&self, direction: Direction, mode: Mode) -> Result<Values, Error> {
        let (source, rois) = (tensor(self.source(direction), self.dtype), tensor(&self.rois, self.box_dtype));
        let results = backend::run(direction.kernel(), self.args(direction, (&source).into(), (&rois).into()), mode)?;
        assert_eq!((results.len(), results[0].dtype()), (1, self.dtype));
        Ok(values(&results[0]))
    }

    #[track_caller]
    pub fn run(&self, direction: Direction, mode: Mode) -> Values {
        match self.try_run(direction, mode) {
            Ok(result) => result,
            Err(error) => panic!("{}: {error}", self.label(direction, mode)),
        }
    }

    /// Tells a failure's reader which call it was.
    pub fn label(&self, direction: Direction, mode: Mode) -> String {
        let Case { dtype, box_dtype, ratio, aligned, scale, .. } = self;
        let shapes = format!("{dtype}{:?} to {:?}", self.input.shape(), self.grad.shape());
        format!("{mode:?} {direction:?}, {shapes}, {box_dtype} boxes, scale {scale}, ratio {ratio}, aligned {aligned}")
    }
}

/// Each direction in each of `modes`.
pub fn calls<const N: usize>(modes: [Mode; N]) -> impl Iterator<Item = (Direction, Mode)> {
    DIRECTIONS.into_iter().flat_map(move |direction| modes.map(|mode| (direction, mode)))
}
