//! Writes a tensor as a row-major .npy file.

use std::io::{BufWriter, Write};

use anyhow::Result;
use gatherfuse::{DType, Element, Tensor, bf16, f16};
use npyz::{AutoSerialize, WriteOptions, WriterBuilder};

use crate::convert::array;

/// NumPy has no bf16, so that is written as f32, which holds it exactly.
pub fn write(file: impl Write, tensor: &Tensor) -> Result<()> {
    match tensor.dtype() {
        DType::F16 => store::<f16, f16>(file, tensor),
        DType::BF16 => store::<bf16, f32>(file, tensor),
        DType::F32 => store::<f32, f32>(file, tensor),
        DType::F64 => store::<f64, f64>(file, tensor),
        DType::U8 => store::<u8, u8>(file, tensor),
        DType::U16 => store::<u16, u16>(file, tensor),
        DType::U32 => store::<u32, u32>(file, tensor),
        DType::U64 => store::<u64, u64>(file, tensor),
        DType::I8 => store::<i8, i8>(file, tensor),
        DType::I16 => store::<i16, i16>(file, tensor),
        DType::I32 => store::<i32, i32>(file, tensor),
        DType::I64 => store::<i64, i64>(file, tensor),
        DType::Bool => store::<bool, bool>(file, tensor),
    }
}

fn store<Held: Element, Stored: AutoSerialize + From<Held>>(file: impl Write, tensor: &Tensor) -> Result<()> {
    let shape: Vec<_> = tensor.shape().iter().map(|&size| size as u64).collect();
    let mut buffer = BufWriter::new(file);
    let mut writer = WriteOptions::<Stored>::new().default_dtype().shape(&shape).writer(&mut buffer).begin_nd()?;
    writer.extend(array::<Held>(tensor).iter().map(|&element| element.into()))?;
    writer.finish()?;
    Ok(buffer.flush()?)
}
