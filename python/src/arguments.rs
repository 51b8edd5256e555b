//! Reads the Python value that stands for one argument.

use gatherfuse::{Arg, DType, Param, ParamKind, View};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::raise;

pub fn dtype_code(dtype: DType) -> usize {
    DType::ALL.iter().position(|&other| other == dtype).expect("every type is listed")
}

fn dtype(code: usize) -> PyResult<DType> {
    DType::ALL.get(code).copied().ok_or_else(|| PyValueError::new_err(format!("there is no element type {code}")))
}

/// A tensor that the kernel reads is `(dtype, shape, strides, address)`, and any other is `(dtype, shape)`.
///
/// # Safety
/// As for [`View::from_raw`], with the memory on `device`.
pub unsafe fn read<'a>(param: &Param, value: &Bound<PyAny>, device: Option<usize>) -> PyResult<Arg<'a>> {
    Ok(match param.kind {
        ParamKind::Tensor { is_read: true, .. } => {
            let (code, shape, strides, address): (usize, Vec<usize>, Vec<isize>, usize) = value.extract()?;
            // SAFETY: the caller has vouched for the memory.
            Arg::Tensor(unsafe { View::from_raw(device, dtype(code)?, address, &shape, &strides) }.map_err(raise)?)
        }
        ParamKind::Tensor { .. } => {
            let (code, shape): (usize, Vec<i64>) = value.extract()?;
            Arg::Shape(dtype(code)?, sizes(&shape)?)
        }
        ParamKind::Sizes(_) => Arg::Sizes(sizes(&value.extract::<Vec<i64>>()?)?),
        ParamKind::Int(_) => Arg::Int(value.extract()?),
        ParamKind::Float(_) => Arg::Float(value.extract()?),
        ParamKind::Bool(_) => Arg::Bool(value.extract()?),
        ref kind => unreachable!("Python has no form for {kind:?}"),
    })
}

fn sizes(sizes: &[i64]) -> PyResult<Vec<usize>> {
    let checked: Result<_, _> = sizes.iter().map(|&size| usize::try_from(size)).collect();
    checked.map_err(|_| PyValueError::new_err(format!("{sizes:?} has a negative size")))
}
