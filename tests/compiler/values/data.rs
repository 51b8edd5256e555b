//! Makes, reads and compares tensors of any element type.

use gatherfuse::ndarray::ArrayD;
use gatherfuse::{DType, Element, Tensor, bf16, f16};

/// The values, each converted as Rust's `as` would.
pub fn tensor(dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
    fn of<T: Element>(shape: &[usize], values: &[f64], convert: fn(f64) -> T) -> Tensor {
        ArrayD::from_shape_vec(shape, values.iter().copied().map(convert).collect()).unwrap().into()
    }
    match dtype {
        DType::F16 => of(shape, values, f16::from_f64),
        DType::BF16 => of(shape, values, bf16::from_f64),
        DType::F32 => of(shape, values, |x| x as f32),
        DType::F64 => of(shape, values, |x| x),
        DType::U8 => of(shape, values, |x| x as u8),
        DType::U16 => of(shape, values, |x| x as u16),
        DType::U32 => of(shape, values, |x| x as u32),
        DType::U64 => of(shape, values, |x| x as u64),
        DType::I8 => of(shape, values, |x| x as i8),
        DType::I16 => of(shape, values, |x| x as i16),
        DType::I32 => of(shape, values, |x| x as i32),
        DType::I64 => of(shape, values, |x| x as i64),
        DType::Bool => of(shape, values, |x| x != 0.0),
    }
}

pub fn floats(tensor: &Tensor) -> Vec<f64> {
    fn of<T: Element>(tensor: &Tensor, convert: fn(T) -> f64) -> Vec<f64> {
        tensor.as_array().unwrap().iter().copied().map(convert).collect()
    }
    match tensor.dtype() {
        DType::F16 => of(tensor, f16::to_f64),
        DType::BF16 => of(tensor, bf16::to_f64),
        DType::F32 => of::<f32>(tensor, f64::from),
        DType::F64 => of::<f64>(tensor, f64::from),
        DType::U8 => of::<u8>(tensor, f64::from),
        DType::U16 => of::<u16>(tensor, f64::from),
        DType::U32 => of::<u32>(tensor, f64::from),
        DType::U64 => of::<u64>(tensor, |x| x as f64),
        DType::I8 => of::<i8>(tensor, f64::from),
        DType::I16 => of::<i16>(tensor, f64::from),
        DType::I32 => of::<i32>(tensor, f64::from),
        DType::I64 => of::<i64>(tensor, |x| x as f64),
        DType::Bool => of::<bool>(tensor, f64::from),
    }
}

/// The elements as text, which is equal exactly when their bits are, NaN payloads aside.
pub fn exact(tensor: &Tensor) -> String {
    match tensor.as_array::<i64>() {
        Some(integers) => format!("{:?}", Vec::from_iter(integers)),
        None => format!("{:?}", floats(tensor)),
    }
}

/// Whether two tensors differ by no more than regrouping a sum explains.
pub fn are_close(a: &Tensor, b: &Tensor) -> bool {
    let tolerance = match a.dtype() {
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        DType::F32 => 2e-5,
        DType::F64 => 1e-12,
        _ => return exact(a) == exact(b),
    };
    let (a, b) = (floats(a), floats(b));
    let scale = a.iter().filter(|x| x.is_finite()).fold(0.0, |scale, x| x.abs().max(scale));
    a.len() == b.len() && a.iter().zip(b).all(|(&a, b)| are_same(a, b) || (a - b).abs() <= tolerance * scale)
}

pub fn are_same(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

/// Evenly spread numbers in `0..1`, the same for the same seed.
pub fn noise(seed: usize) -> impl Iterator<Item = f64> {
    (1u64..).map(move |step| {
        let x = (step + ((seed as u64) << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ (x >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((x ^ (x >> 29)) >> 11) as f64 / (1u64 << 53) as f64
    })
}
