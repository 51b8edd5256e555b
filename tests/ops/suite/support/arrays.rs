//! Seeded arrays, and conversions between `f64` arrays and tensors of any dtype.

use gatherfuse::ndarray::ArrayD;
use gatherfuse::{DType, Element, Tensor, bf16, f16};

pub type Values = ArrayD<f64>;

pub const FLOATS: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::BF16];

/// A linear congruential generator, so that cases are the same everywhere.
pub struct Random(pub u64);

impl Random {
    /// Uniform, and exact in `f32`.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        f64::from((low + (high - low) * (self.0 >> 40) as f64 / f64::from(1 << 24)) as f32)
    }

    pub fn array(&mut self, shape: &[usize]) -> Values {
        Values::from_shape_simple_fn(shape, || self.between(-1.0, 1.0))
    }
}

/// Rounds to `dtype`.
pub fn tensor(array: &Values, dtype: DType) -> Tensor {
    match dtype {
        DType::F16 => array.mapv(|value| f16::from_f32(value as f32)).into(),
        DType::BF16 => array.mapv(|value| bf16::from_f32(value as f32)).into(),
        DType::F32 => array.mapv(|value| value as f32).into(),
        DType::F64 => array.clone().into(),
        DType::U8 => array.mapv(|value| value as u8).into(),
        DType::U16 => array.mapv(|value| value as u16).into(),
        DType::U32 => array.mapv(|value| value as u32).into(),
        DType::U64 => array.mapv(|value| value as u64).into(),
        DType::I8 => array.mapv(|value| value as i8).into(),
        DType::I16 => array.mapv(|value| value as i16).into(),
        DType::I32 => array.mapv(|value| value as i32).into(),
        DType::I64 => array.mapv(|value| value as i64).into(),
        DType::Bool => array.mapv(|value| value != 0.0).into(),
    }
}

pub fn values(tensor: &Tensor) -> Values {
    fn widen<T: Element>(tensor: &Tensor, convert: fn(T) -> f64) -> Values {
        tensor.as_array::<T>().unwrap().mapv(convert)
    }
    match tensor.dtype() {
        DType::F16 => widen::<f16>(tensor, f64::from),
        DType::BF16 => widen::<bf16>(tensor, f64::from),
        DType::F32 => widen::<f32>(tensor, f64::from),
        DType::F64 => widen::<f64>(tensor, f64::from),
        DType::U8 => widen::<u8>(tensor, f64::from),
        DType::U16 => widen::<u16>(tensor, f64::from),
        DType::U32 => widen::<u32>(tensor, f64::from),
        DType::U64 => widen::<u64>(tensor, |value| value as f64),
        DType::I8 => widen::<i8>(tensor, f64::from),
        DType::I16 => widen::<i16>(tensor, f64::from),
        DType::I32 => widen::<i32>(tensor, f64::from),
        DType::I64 => widen::<i64>(tensor, |value| value as f64),
        DType::Bool => widen::<bool>(tensor, f64::from),
    }
}

/// The nearest values that `dtype` holds.
pub fn rounded(array: &Values, dtype: DType) -> Values {
    values(&tensor(array, dtype))
}
