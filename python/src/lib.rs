//! `gatherfuse._native`: runs any kernel on objects that answer as torch's tensors do. It knows no op by name.
//!
//! It does not import torch. It is private to the package, and `_native.pyi` describes it.
//! It trusts the addresses that it is given.

mod arguments;
mod error;
mod kernel;
mod signature;

#[pyo3::pymodule]
mod _native {
    use gatherfuse::{DType, cuda};
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;

    use crate::error::raise;
    #[pymodule_export]
    use crate::kernel::Kernel;
    #[pymodule_export]
    use crate::signature::{Output, Param};

    /// The names of the element types. Everywhere else, a type is its position here.
    #[pyfunction]
    fn dtypes() -> Vec<&'static str> {
        DType::ALL.iter().map(|dtype| dtype.name()).collect()
    }

    /// Every kernel of the op library.
    #[pyfunction]
    fn library() -> Vec<Kernel> {
        gatherfuse::ops::all().into_iter().map(Kernel::new).collect()
    }

    /// The kernels of a text. They are never freed, like the torch ops that are made of them.
    #[pyfunction]
    fn compile(source: &str) -> PyResult<Vec<Kernel>> {
        let kernels = gatherfuse::compile(source).map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(kernels.leak().iter().map(Kernel::new).collect())
    }

    /// Waits for a GPU, then raises and clears the failure that a launch has left.
    #[pyfunction]
    fn check(py: Python, device: usize) -> PyResult<()> {
        py.detach(|| cuda::Device::new(device)?.check()).map_err(raise)
    }
}
