//! A tensor in guarded memory, with its axes in any order and direction, and perhaps gaps between its elements.
//! An input that repeats along an axis usually has a stride of zero there.

use fastrand::Rng;
use gatherfuse::DType;

use crate::data::Data;
use crate::guard::Guarded;

/// Fills the gaps, and an output before it is written.
const FILLER: u8 = 0x5a;

pub struct Placed {
    pub memory: Guarded,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    /// The bytes before the element at index zero.
    pub first: usize,
}

impl Placed {
    pub fn blank(dtype: DType, shape: Vec<usize>, rng: &mut Rng) -> Placed {
        Placed::moving_along((0..shape.len()).rev().collect(), dtype, shape, rng)
    }

    /// Only `dims`, innermost first, get a stride.
    fn moving_along(mut dims: Vec<usize>, dtype: DType, shape: Vec<usize>, rng: &mut Rng) -> Placed {
        let is_odd = rng.bool();
        if is_odd {
            rng.shuffle(&mut dims);
        }
        let (mut strides, mut first, mut span) = (vec![0; shape.len()], 0, 1);
        for dim in dims {
            let stride = span + if is_odd && rng.usize(..3) == 0 { rng.usize(1..3) } else { 0 };
            let (reach, is_backwards) = (stride * shape[dim].saturating_sub(1), is_odd && rng.usize(..3) == 0);
            strides[dim] = if is_backwards { -(stride as isize) } else { stride as isize };
            first += if is_backwards { reach } else { 0 };
            span += reach;
        }
        let bytes = if shape.contains(&0) { 0 } else { dtype.bytes() };
        let mut memory = Guarded::new(span * bytes, rng.usize(..3) > 0);
        memory.bytes().fill(FILLER);
        Placed { memory, dtype, shape, strides, first: first * bytes }
    }

    pub fn holding(data: &Data, rng: &mut Rng) -> Placed {
        let dims = (0..data.shape.len()).rev().filter(|&dim| !data.repeats(dim) || rng.usize(..4) == 0).collect();
        let (mut placed, width) = (Placed::moving_along(dims, data.dtype, data.shape.clone(), rng), data.dtype.bytes());
        for (offset, bits) in placed.offsets().into_iter().zip(&data.bits) {
            placed.memory.bytes()[offset..][..width].copy_from_slice(&bits.to_le_bytes()[..width]);
        }
        placed
    }

    /// Panics if a gap has been written.
    pub fn into_data(mut self) -> Data {
        let (width, mut offsets) = (self.dtype.bytes(), self.offsets().into_iter());
        let data = Data::of_bits(self.dtype, self.shape.clone(), || {
            let (mut bits, element) = ([0; 8], &mut self.memory.bytes()[offsets.next().unwrap()..][..width]);
            bits[..width].copy_from_slice(element);
            element.fill(FILLER);
            u64::from_le_bytes(bits)
        });
        assert!(self.memory.bytes().iter().all(|&byte| byte == FILLER), "a write fell between an output's elements");
        data
    }

    /// In bytes, in row-major order.
    fn offsets(&self) -> Vec<usize> {
        let width = self.dtype.bytes() as isize;
        self.shape.iter().zip(&self.strides).fold(vec![self.first], |starts, (&size, stride)| {
            let along = |start: usize| (0..size as isize).map(move |at| start.wrapping_add_signed(at * stride * width));
            starts.into_iter().flat_map(along).collect()
        })
    }
}
