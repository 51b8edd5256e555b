//! The exception for each error.

use gatherfuse::Error;
use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};

pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Argument { .. } | Error::View(_) | Error::Data { .. } => PyValueError::new_err(message),
        Error::OverBudget { .. } => PyMemoryError::new_err(message),
        // A failed allocation is among these, as it is in torch.
        _ => PyRuntimeError::new_err(message),
    }
}
