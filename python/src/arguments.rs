//! Reads the Python values that stand for a call's arguments.

use gatherfuse::{Arg, DType, Kernel, ParamKind, View};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::raise;

pub fn dtype_code(dtype: DType) -> usize {
    DType::ALL.iter().position(|&other| other == dtype).expect("every type is listed")
}

pub fn dtype(code: usize) -> PyResult<DType> {
    DType::ALL.get(code).copied().ok_or_else(|| PyValueError::new_err(format!("there is no element type {code}")))
}

/// Reads one value for each parameter. A tensor is `(dtype, shape, strides, address)`, or `(dtype, shape)` without its
/// elements.
///
/// # Safety
/// As for [`View::from_raw`], with the memory on `device`.
pub unsafe fn read_all<'a>(kernel: &Kernel, values: &[Bound<PyAny>], device: Option<usize>) -> PyResult<Vec<Arg<'a>>> {
    let (name, params) = (kernel.name(), kernel.params());
    if values.len() != params.len() {
        return Err(PyValueError::new_err(format!("{name} takes {} arguments, not {}", params.len(), values.len())));
    }
    let args = params.iter().zip(values).map(|(param, value)| {
        // SAFETY: the caller has vouched for the memory.
        let arg = unsafe { read(&param.kind, value, device) };
        arg.map_err(|error| PyValueError::new_err(format!("{name}: `{}`: {}", param.name, error.value(value.py()))))
    });
    args.collect()
}

unsafe fn read<'a>(kind: &ParamKind, value: &Bound<PyAny>, device: Option<usize>) -> PyResult<Arg<'a>> {
    Ok(match kind {
        ParamKind::Tensor { .. } if value.len()? == 2 => {
            let (code, shape): (usize, Vec<i64>) = value.extract()?;
            Arg::Shape(dtype(code)?, sizes(&shape)?)
        }
        ParamKind::Tensor { .. } => {
            let (code, shape, strides, address): (usize, Vec<usize>, Vec<isize>, usize) = value.extract()?;
            // SAFETY: the caller has vouched for the memory.
            Arg::Tensor(unsafe { View::from_raw(device, dtype(code)?, address, &shape, &strides) }.map_err(raise)?)
        }
        ParamKind::List(kind) => {
            // SAFETY: the caller has vouched for every part.
            let parts = value.try_iter()?.map(|part| unsafe { read(kind, &part?, device) });
            Arg::List(parts.collect::<PyResult<_>>()?)
        }
        ParamKind::Sizes(_) => Arg::Sizes(sizes(&value.extract::<Vec<i64>>()?)?),
        ParamKind::Int(_) => Arg::Int(value.extract()?),
        ParamKind::Float(_) => Arg::Float(value.extract()?),
        ParamKind::Bool(_) => Arg::Bool(value.extract()?),
        kind => unreachable!("Python has no form for {kind:?}"),
    })
}

fn sizes(sizes: &[i64]) -> PyResult<Vec<usize>> {
    let checked: Result<_, _> = sizes.iter().map(|&size| usize::try_from(size)).collect();
    checked.map_err(|_| PyValueError::new_err(format!("{sizes:?} has a negative size")))
}
