//! Reads the Python values that stand for a call's arguments.

use gatherfuse::{Arg, DType, Kernel, ParamKind, View};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub fn dtype_code(dtype: DType) -> usize {
    DType::ALL.iter().position(|&other| other == dtype).expect("every type is listed")
}

pub fn dtype(code: usize) -> PyResult<DType> {
    DType::ALL.get(code).copied().ok_or_else(|| PyValueError::new_err(format!("there is no element type {code}")))
}

/// Reads tensors as torch shows them. One that has only a `dtype` and a `shape` comes without its elements.
pub struct Reader<'a, 'py> {
    /// The framework's object for each element type, by its code.
    pub dtypes: &'a Bound<'py, PyTuple>,
    /// The GPU that holds the tensors, if one does.
    pub device: Option<usize>,
}

/// What is wrong with one argument.
enum Problem {
    Type(String),
    Value(String),
}

impl From<PyErr> for Problem {
    fn from(error: PyErr) -> Problem {
        Problem::Value(Python::attach(|py| format!("cannot be read: {}", error.value(py))))
    }
}

impl Reader<'_, '_> {
    /// Reads one value for each parameter.
    ///
    /// # Safety
    /// As for [`View::from_raw`], for each tensor.
    pub unsafe fn read_all<'a>(&self, kernel: &Kernel, values: &[Bound<PyAny>]) -> PyResult<Vec<Arg<'a>>> {
        let (name, params) = (kernel.name(), kernel.params());
        if values.len() != params.len() {
            let (taken, given) = (params.len(), values.len());
            return Err(PyValueError::new_err(format!("{name} takes {taken} arguments, not {given}")));
        }
        let mut args = Vec::with_capacity(params.len());
        for (param, value) in params.iter().zip(values) {
            // SAFETY: the caller has vouched for the memory.
            args.push(unsafe { self.read(&param.kind, value) }.map_err(|problem| match problem {
                Problem::Type(text) => PyTypeError::new_err(format!("{name}: `{}` {text}", param.name)),
                Problem::Value(text) => PyValueError::new_err(format!("{name}: `{}` {text}", param.name)),
            })?);
        }
        Ok(args)
    }

    unsafe fn read<'a>(&self, kind: &ParamKind, value: &Bound<PyAny>) -> Result<Arg<'a>, Problem> {
        Ok(match kind {
            // SAFETY: the caller has vouched for the memory.
            &ParamKind::Tensor { is_read, .. } => unsafe { self.tensor(value, is_read) }?,
            ParamKind::List(kind) => {
                // SAFETY: the caller has vouched for every part.
                let parts = value.try_iter()?.map(|part| unsafe { self.read(kind, &part?) });
                Arg::List(parts.collect::<Result<_, _>>()?)
            }
            ParamKind::Sizes(_) => Arg::Sizes(sizes(value)?),
            ParamKind::Int(_) => Arg::Int(value.extract()?),
            ParamKind::Float(_) => Arg::Float(value.extract()?),
            ParamKind::Bool(_) => Arg::Bool(value.extract()?),
            kind => unreachable!("Python has no form for {kind:?}"),
        })
    }

    unsafe fn tensor<'a>(&self, tensor: &Bound<PyAny>, is_read: bool) -> Result<Arg<'a>, Problem> {
        let py = tensor.py();
        let (held, shape) = (tensor.getattr(intern!(py, "dtype"))?, sizes(&tensor.getattr(intern!(py, "shape"))?)?);
        let code = self.dtypes.iter_borrowed().position(|other| other.is(&held));
        let dtype = dtype(code.ok_or_else(|| Problem::Type(format!("holds {held}, which no kernel takes")))?)?;
        let storage = if is_read { tensor.getattr_opt(intern!(py, "untyped_storage"))? } else { None };
        let Some(storage) = storage else { return Ok(Arg::Shape(dtype, shape)) };
        // Sharded training frees the storage of tensors that keep their shapes.
        if !storage.call0()?.call_method0(intern!(py, "nbytes"))?.is_truthy()? && !shape.contains(&0) {
            return Err(Problem::Value(format!("has shape {shape:?}, but its storage has been freed")));
        }
        let strides: Vec<isize> = tensor.call_method0(intern!(py, "stride"))?.extract()?;
        let address = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
        // SAFETY: the caller has vouched for the memory.
        let view = unsafe { View::from_raw(self.device, dtype, address, &shape, &strides) };
        view.map(Arg::Tensor).map_err(|error| Problem::Value(format!("cannot be read: {error}")))
    }
}

fn sizes(value: &Bound<PyAny>) -> Result<Vec<usize>, Problem> {
    let sizes: Vec<i64> = value.extract()?;
    if sizes.iter().any(|&size| size < 0) {
        return Err(Problem::Value(format!("is {sizes:?}, which has a negative size")));
    }
    Ok(sizes.into_iter().map(|size| size as usize).collect())
}
