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
            ParamKind::Choice { .. } => Arg::Choice(value.extract()?),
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
        let strides: Vec<isize> = tensor.call_method0(intern!(py, "stride"))?.extract()?;
        let address = first_element(tensor, &storage.call0()?, dtype, &shape, &strides)?;
        // SAFETY: the caller has vouched for the memory.
        let view = unsafe { View::from_raw(self.device, dtype, address, &shape, &strides) };
        view.map(Arg::Tensor).map_err(|error| Problem::Value(format!("cannot be read: {error}")))
    }
}

/// The address of a tensor, once its storage is known to hold all its elements. Sharded training frees the storage of
/// tensors that keep their shapes, and that of a fake tensor or a wrapper subclass has a size but no memory.
fn first_element(
    tensor: &Bound<PyAny>,
    storage: &Bound<PyAny>,
    dtype: DType,
    shape: &[usize],
    strides: &[isize],
) -> Result<usize, Problem> {
    let py = tensor.py();
    let number = |of: &Bound<PyAny>, method| of.call_method0(method)?.extract::<usize>();
    let address = number(tensor, intern!(py, "data_ptr"))?;
    if shape.contains(&0) {
        return Ok(address);
    }
    let (start, bytes) = (number(storage, intern!(py, "data_ptr"))?, number(storage, intern!(py, "nbytes"))?);
    // Torch has no negative strides.
    let last: u128 = shape.iter().zip(strides).map(|(&size, &stride)| (size as u128 - 1) * stride as u128).sum();
    let needed = address.wrapping_sub(start) as u128 + (last + 1) * dtype.bytes() as u128;
    let fault = match (start, bytes) {
        (_, 0) => "has been freed".into(),
        (0, _) => "has no memory".into(),
        _ if needed > bytes as u128 => format!("has {bytes} bytes of the {needed} that it needs"),
        _ => return Ok(address),
    };
    Err(Problem::Value(format!("has shape {shape:?}, but its storage {fault}")))
}

fn sizes(value: &Bound<PyAny>) -> Result<Vec<usize>, Problem> {
    let sizes: Vec<i64> = value.extract()?;
    if sizes.iter().any(|&size| size < 0) {
        return Err(Problem::Value(format!("is {sizes:?}, which has a negative size")));
    }
    Ok(sizes.into_iter().map(|size| size as usize).collect())
}
