//! Changes a tensor's element type, where that at most rounds its values.

use anyhow::{Result, bail};
use gatherfuse::ndarray::ArrayD;
use gatherfuse::{DType, Element, Tensor, bf16, f16};

/// Any number becomes the nearest float, an integer becomes another if it fits, and a bool can be a byte.
pub fn convert(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    let is_integer = !tensor.dtype().is_float() && tensor.dtype() != DType::Bool;
    Ok(match dtype {
        _ if dtype == tensor.dtype() => tensor,
        DType::F16 => floats(tensor).mapv(f16::from_f64).into(),
        DType::BF16 => floats(tensor).mapv(bf16::from_f64).into(),
        DType::F32 => floats(tensor).mapv(|value| value as f32).into(),
        DType::F64 => floats(tensor).into(),
        DType::U8 if is_integer || tensor.dtype() == DType::Bool => narrow::<u8>(integers(tensor))?,
        DType::U16 if is_integer => narrow::<u16>(integers(tensor))?,
        DType::U32 if is_integer => narrow::<u32>(integers(tensor))?,
        DType::U64 if is_integer => narrow::<u64>(integers(tensor))?,
        DType::I8 if is_integer => narrow::<i8>(integers(tensor))?,
        DType::I16 if is_integer => narrow::<i16>(integers(tensor))?,
        DType::I32 if is_integer => narrow::<i32>(integers(tensor))?,
        DType::I64 if is_integer => narrow::<i64>(integers(tensor))?,
        _ => bail!("it holds {}, but must hold {dtype}", tensor.dtype()),
    })
}

/// The array of a tensor that is known to hold `T`.
pub fn array<T: Element>(tensor: &Tensor) -> &ArrayD<T> {
    tensor.as_array().expect("the element type was matched")
}

fn floats(tensor: Tensor) -> ArrayD<f64> {
    match tensor.dtype() {
        DType::F16 => array::<f16>(&tensor).mapv(f64::from),
        DType::BF16 => array::<bf16>(&tensor).mapv(f64::from),
        DType::F32 => array::<f32>(&tensor).mapv(f64::from),
        DType::F64 => tensor.into_array().expect("the element type was matched"),
        _ => integers(tensor).mapv(|value| value as f64),
    }
}

fn integers(tensor: Tensor) -> ArrayD<i128> {
    match tensor.dtype() {
        DType::Bool => array::<bool>(&tensor).mapv(i128::from),
        DType::U8 => array::<u8>(&tensor).mapv(i128::from),
        DType::U64 => array::<u64>(&tensor).mapv(i128::from),
        DType::I32 => array::<i32>(&tensor).mapv(i128::from),
        DType::I64 => array::<i64>(&tensor).mapv(i128::from),
        other => unreachable!("no file is read as {other}"),
    }
}

fn narrow<T: Element + TryFrom<i128> + Default>(wide: ArrayD<i128>) -> Result<Tensor> {
    match wide.iter().find(|&&value| T::try_from(value).is_err()) {
        Some(value) => bail!("it holds {value}, which does not fit {}", T::DTYPE),
        None => Ok(wide.mapv(|value| T::try_from(value).unwrap_or_default()).into()),
    }
}
