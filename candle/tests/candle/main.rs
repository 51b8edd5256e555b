//! Kernels on candle's tensors, on the CPU.

mod errors;
mod recorded;
mod signatures;

use candle_core::{DType, Device, NdArray, Tensor, Var};

fn tensor(elements: impl NdArray) -> Tensor {
    Tensor::new(elements, &Device::Cpu).unwrap()
}

fn var(elements: impl NdArray) -> Var {
    Var::new(elements, &Device::Cpu).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.flatten_all().unwrap().to_dtype(DType::F64).unwrap().to_vec1().unwrap()
}
