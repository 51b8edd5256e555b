//! A kernel as a Python object.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use gatherfuse::{Call, DType, Error, ParamKind, Tensor, cuda};
use gatherfuse_runtime::interop;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};

use crate::arguments::{self, Reader, dtype_code};
use crate::error::raise;
use crate::signature::{self, Output, Param};

type Planned = (usize, usize, Option<u128>, Explanation);

/// The page that explains a call's launches, which is written when it is read. It pickles as that text.
#[pyclass(frozen, module = "gatherfuse._native")]
pub struct Explanation(Box<dyn Fn() -> String + Send + Sync>);

#[pymethods]
impl Explanation {
    fn __str__(&self) -> String {
        self.0()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<PyString>(), (self.0(),))
    }
}

#[pyclass(frozen, module = "gatherfuse._native")]
pub struct Kernel {
    kernel: &'static gatherfuse::Kernel,
    launches: AtomicU64,
}

impl Kernel {
    pub fn new(kernel: &'static gatherfuse::Kernel) -> Kernel {
        Kernel { kernel, launches: AtomicU64::new(0) }
    }

    /// # Safety
    /// As for [`Reader::read_all`].
    unsafe fn call(&self, args: &[Bound<PyAny>], reader: Reader, threads: usize) -> PyResult<Call<'_, Vec<Tensor>>> {
        // SAFETY: the caller has vouched for the memory.
        let args = unsafe { reader.read_all(self.kernel, args) }?;
        Ok(self.kernel.call(args).threads(threads.min(interop::MAX_THREADS)))
    }
}

#[pymethods]
impl Kernel {
    #[getter]
    fn name(&self) -> &str {
        self.kernel.name()
    }

    #[getter]
    fn doc(&self) -> &str {
        self.kernel.doc()
    }

    /// Its signature, as in the source.
    #[getter]
    fn declaration(&self) -> String {
        self.kernel.to_string()
    }

    #[getter]
    fn params(&self, py: Python) -> PyResult<Vec<Param>> {
        signature::params(py, self.kernel)
    }

    #[getter]
    fn outputs(&self, py: Python) -> PyResult<Vec<Output>> {
        signature::outputs(py, interop::graph(self.kernel))
    }

    /// For each output of the backward, the position of the parameter whose gradient it is.
    #[getter]
    fn differentiable(&self) -> Vec<usize> {
        self.kernel.differentiable().collect()
    }

    /// The positions of the outputs whose gradients the backward for these parameters takes, as its first parameters.
    fn seeded(&self, params: Vec<usize>) -> Vec<usize> {
        let params = self.kernel.backward_for(&params).map_or(&[][..], |backward| backward.params());
        let output = |param: &gatherfuse::Param| match *signature::part_kind(param) {
            ParamKind::Tensor { gradient_of, .. } => gradient_of,
            _ => None,
        };
        params.iter().filter_map(output).collect()
    }

    /// The calls of `run` on this object that have succeeded.
    #[getter]
    fn launches(&self) -> u64 {
        self.launches.load(Ordering::Relaxed)
    }

    #[getter]
    fn compilations(&self) -> usize {
        self.kernel.compilations()
    }

    fn backward(&self) -> Option<Kernel> {
        self.kernel.backward().map(Kernel::new)
    }

    /// The backward that gives only the gradients of the parameters at these positions.
    fn backward_for(&self, params: Vec<usize>) -> Option<Kernel> {
        self.kernel.backward_for(&params).map(Kernel::new)
    }

    /// Forward mode, for the tangents of the parameters at these positions.
    fn tangent_for(&self, params: Vec<usize>) -> Option<Kernel> {
        self.kernel.tangent_for(&params).map(Kernel::new)
    }

    /// The kernel with more outputs, which its derivatives take last, if those save them a search or a sum.
    fn keeping(&self) -> Option<Kernel> {
        self.kernel.keeping().map(Kernel::new)
    }

    /// The text of one stage of compilation, which has the name that the command line gives it.
    fn dump(&self, py: Python, stage: &str, dtype: usize) -> PyResult<String> {
        let Some(&(_, emit)) = interop::EMIT_NAMES.iter().find(|(name, _)| *name == stage) else {
            let names = Vec::from_iter(interop::EMIT_NAMES.iter().map(|&(name, _)| name)).join(", ");
            return Err(PyValueError::new_err(format!("`emit` is {stage:?}, but must be one of {names}")));
        };
        let dtype = arguments::dtype(dtype)?;
        py.detach(|| self.kernel.dump(emit, dtype)).map_err(raise)
    }

    /// Runs on the CPU, or queues on `gpu`, a device's ordinal and a stream. The GIL is held only to allocate, and
    /// to run the handlers of signals.
    ///
    /// `create(shape, strides, dtype)` gives a new tensor with `data_ptr()`, and this returns those that are outputs.
    /// `dtypes` are the framework's element types, in the module's order. With a `budget`, the kernel runs unfused.
    /// With `channels_last`, the second axis of each output is innermost.
    #[pyo3(signature = (args, dtypes, create, threads, gpu, budget, channels_last = false))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them with no object to make")]
    fn run(
        &self,
        args: Vec<Bound<PyAny>>,
        dtypes: &Bound<PyTuple>,
        create: &Bound<PyAny>,
        threads: usize,
        gpu: Option<(usize, usize)>,
        budget: Option<usize>,
        channels_last: bool,
    ) -> PyResult<Vec<Py<PyAny>>> {
        let (py, device) = (create.py(), gpu.map(|(device, _)| device));
        // SAFETY: the package holds the tensors until this returns, and has found them on the call's device.
        let call = unsafe { self.call(&args, Reader { dtypes, device }, threads) }?;
        let call = if let Some(budget) = budget { call.unfused(budget) } else { call };

        let mut memory =
            Memory { create: create.as_unbound(), dtypes: dtypes.as_unbound(), tensors: vec![], refusal: None };
        // What a signal's handler raised, such as `KeyboardInterrupt`.
        let signalled = OnceLock::new();
        let is_interrupted =
            || Python::attach(|py| py.check_signals()).is_err_and(|raised| signalled.set(raised).is_ok());
        let outcome = py.detach(|| {
            let device = device.map(cuda::Device::new).transpose()?;
            let stream = gpu.map(|(_, stream)| std::ptr::with_exposed_provenance_mut(stream));
            let create = &mut |dtype, shape: &_, strides: &_| memory.create(dtype, shape, strides);
            // SAFETY: the tensors are new, and are kept until this returns. After that, torch reuses a GPU's only in
            // the order of the stream that was current when they were allocated, which is this one.
            unsafe { interop::run(&call, device.as_ref().zip(stream), create, channels_last, &is_interrupted) }
        });
        let outputs =
            outcome.map_err(|error| memory.refusal.or(signalled.into_inner()).unwrap_or_else(|| raise(error)))?;
        self.launches.fetch_add(1, Ordering::Relaxed);
        memory.tensors.truncate(outputs);
        Ok(memory.tensors)
    }

    /// The bytes of the outputs, of the workspace, and of the unfused workspace unless that depends on missing data
    /// or the unfused mode refuses the data. Then the page that explains the launches.
    ///
    /// A tensor that comes with its elements is on the host.
    fn plan(
        &self,
        args: Vec<Bound<PyAny>>,
        dtypes: &Bound<PyTuple>,
        threads: usize,
        is_for_gpu: bool,
    ) -> PyResult<Planned> {
        // SAFETY: the package holds the tensors until this returns.
        let call = unsafe { self.call(&args, Reader { dtypes, device: None }, threads) }?;
        let planned = dtypes.py().detach(|| {
            let plan = |call: &Call<_>| if is_for_gpu { call.plan_cuda() } else { call.plan() };
            let (fused, explanation) = (plan(&call)?, Explanation(Box::new(interop::explainer(&call)?)));
            let unfused = match plan(&call.unfused(usize::MAX)) {
                Ok(unfused) => Some(unfused.workspace_bytes as u128),
                Err(Error::Allocation { bytes, .. }) => Some(bytes),
                Err(Error::DependsOnData { .. } | Error::Data { .. }) => None,
                Err(error) => return Err(error),
            };
            Ok((fused.output_bytes, fused.workspace_bytes, unfused, explanation))
        });
        planned.map_err(raise)
    }
}

/// What one call has taken from Python's allocator.
struct Memory<'a> {
    create: &'a Py<PyAny>,
    dtypes: &'a Py<PyTuple>,
    tensors: Vec<Py<PyAny>>,
    /// Raised as it is, since callers catch torch's own out-of-memory error.
    refusal: Option<PyErr>,
}

impl Memory<'_> {
    fn create(&mut self, dtype: DType, shape: &[usize], strides: &[isize]) -> Result<usize, Error> {
        let address = Python::attach(|py| {
            let dtype = self.dtypes.bind(py).get_item(dtype_code(dtype))?;
            let args = (PyTuple::new(py, shape)?, PyTuple::new(py, strides)?, dtype);
            let tensor = self.tensors.push_mut(self.create.call1(py, args)?);
            tensor.call_method0(py, intern!(py, "data_ptr"))?.extract(py)
        });
        address.map_err(|refusal| {
            self.refusal = Some(refusal);
            Error::System("the allocator refused".into())
        })
    }
}
