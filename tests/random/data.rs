//! Tensors of any element type, apart from where and how they lie in memory.

use std::fmt;

use gatherfuse::{Arg, DType, bf16, f16};

#[derive(Clone)]
pub struct Data {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Of each element, in row-major order.
    pub bits: Vec<u64>,
}

#[derive(Clone, Debug)]
pub enum Argument {
    Tensor(Data),
    List(Vec<Data>),
    Option(Arg<'static>),
}

impl Data {
    pub fn of_bits(dtype: DType, shape: Vec<usize>, next: impl FnMut() -> u64) -> Data {
        Data { dtype, bits: std::iter::repeat_with(next).take(shape.iter().product()).collect(), shape }
    }

    pub fn of_floats(dtype: DType, shape: Vec<usize>, mut next: impl FnMut() -> f64) -> Data {
        Data::of_bits(dtype, shape, || match dtype {
            DType::F16 => f16::from_f64(next()).to_bits().into(),
            DType::BF16 => bf16::from_f64(next()).to_bits().into(),
            DType::F32 => (next() as f32).to_bits().into(),
            _ => next().to_bits(),
        })
    }

    /// Its first slice along `dim`, repeated to the same shape.
    pub fn repeated(&self, dim: usize) -> Data {
        let inner: usize = self.shape[dim + 1..].iter().product();
        let bits = (0..self.bits.len()).map(|at| self.bits[at - at / inner % self.shape[dim] * inner]);
        Data { bits: bits.collect(), ..self.clone() }
    }

    /// Whether a stride of zero along `dim` would give the same elements, and there are several.
    pub fn repeats(&self, dim: usize) -> bool {
        self.shape[dim] > 1 && !self.bits.is_empty() && self.repeated(dim).bits == self.bits
    }

    pub fn floats(&self) -> impl Iterator<Item = f64> {
        self.bits.iter().map(|&bits| match self.dtype {
            DType::F16 => f16::from_bits(bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(bits as u16).to_f64(),
            DType::F32 => f32::from_bits(bits as u32).into(),
            DType::F64 => f64::from_bits(bits),
            _ => bits as i64 as f64,
        })
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} {:?}", self.dtype, self.shape, Vec::from_iter(self.floats().take(24)))
    }
}

impl Argument {
    pub fn each(tensors: &[Data]) -> Vec<Argument> {
        tensors.iter().cloned().map(Argument::Tensor).collect()
    }

    /// Results in a row, with the first grouped as `likes` are. The others are tensors.
    pub fn grouped(tensors: &[Data], likes: &[Argument]) -> Vec<Argument> {
        let mut rest = tensors.iter().cloned();
        let first = Vec::from_iter(likes.iter().map(|like| like.map(|_| rest.next().unwrap())));
        first.into_iter().chain(rest.map(Argument::Tensor)).collect()
    }

    pub fn tensors(&self) -> &[Data] {
        match self {
            Argument::Tensor(tensor) => std::slice::from_ref(tensor),
            Argument::List(tensors) => tensors,
            Argument::Option(_) => &[],
        }
    }

    pub fn map(&self, mut change: impl FnMut(&Data) -> Data) -> Argument {
        match self {
            Argument::Tensor(tensor) => Argument::Tensor(change(tensor)),
            Argument::List(tensors) => Argument::List(tensors.iter().map(change).collect()),
            Argument::Option(_) => self.clone(),
        }
    }
}
