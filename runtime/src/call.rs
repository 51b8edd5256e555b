//! A call that has its arguments, and can be planned or run.

use std::marker::PhantomData;
use std::num::NonZero;
use std::sync::LazyLock;

use ndarray::{Array, Dimension};

use crate::bind::{Bound, bad_argument};
use crate::cpu::{self, Uninitialised};
use crate::view::Layout;
use crate::{Arg, Element, Error, Kernel, ParamKind, Plan, Tensor, ViewMut, reference};

const MAX_THREADS: usize = 1024;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

/// A kernel with its arguments. It can be planned and run any number of times.
///
/// The same arguments give the same bits on every run, at every thread count and with any strides.
#[must_use = "a call does nothing until `run` or `run_into`"]
#[derive(Debug)]
pub struct Call<'a, Out> {
    pub(crate) request: Request<'a>,
    outputs: PhantomData<fn() -> Out>,
}

#[derive(Debug)]
pub(crate) struct Request<'a> {
    pub kernel: &'a Kernel,
    pub args: Vec<Arg<'a>>,
    pub threads: usize,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Fused,
    Unfused { budget: usize },
    Interpreted,
}

/// Gives a call the output types that its kernel's signature promises.
pub fn typed<Out: Outputs>(call: Call<'_, Vec<Tensor>>) -> Call<'_, Out> {
    Call { request: call.request, outputs: PhantomData }
}

impl<'a, Out: Outputs> Call<'a, Out> {
    pub(crate) fn new(kernel: &'a Kernel, args: Vec<Arg<'a>>) -> Self {
        Call {
            request: Request { kernel, args, threads: MAX_THREADS.min(*CORES), mode: Mode::Fused },
            outputs: PhantomData,
        }
    }

    /// Uses at most this many threads, from 1 to 1,024. The default is one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.request.threads = threads;
        self
    }

    /// Turns fusion off, as a baseline: every `let` is stored, padded to its longest row. If they need more than
    /// `budget` bytes, running gives [`Error::OverBudget`].
    pub fn unfused(mut self, budget: usize) -> Self {
        self.request.mode = Mode::Unfused { budget };
        self
    }

    /// Runs the kernel as it is written, in the reference interpreter. That is very slow, and has no memory plan.
    pub fn interpreted(mut self) -> Self {
        self.request.mode = Mode::Interpreted;
        self
    }

    /// The memory that running would take. A fused plan compiles nothing and reads no element.
    ///
    /// An unfused plan ignores the budget. It measures the longest rows if it has the data; from shapes alone it gives
    /// an upper bound, or [`Error::DependsOnData`].
    pub fn plan(&self) -> Result<Plan, Error> {
        let mut bound = self.request.bind()?;
        if self.request.mode == Mode::Interpreted {
            return Err(bad_argument(&self.request.kernel.graph, "interpreted", "calls have no memory plan"));
        }
        let workspace_bytes = cpu::workspace_bytes(&self.request, &mut bound)?;
        Ok(Plan { output_bytes: bound.outputs.iter().map(|extent| extent.bytes() as usize).sum(), workspace_bytes })
    }

    /// Runs the kernel, into new row-major arrays.
    pub fn run(&self) -> Result<Out, Error> {
        let (bound, kernel) = (self.request.bind_data()?, self.request.kernel);
        let outputs = bound.outputs.iter().zip(kernel.outputs()).map(|(extent, name)| Uninitialised::new(extent, name));
        let outputs: Vec<_> = outputs.collect::<Result<_, _>>()?;
        self.request.execute(bound, outputs.iter().map(|output| output.layout.clone()))?;
        // SAFETY: a run that succeeds writes every element of every output.
        Ok(Out::from_tensors(outputs.into_iter().map(|output| unsafe { output.assume_written() }).collect()))
    }

    /// Runs the kernel into the caller's arrays, one for each output, overwriting them. On an error they are untouched.
    pub fn run_into<'o>(&self, outputs: impl IntoIterator<Item = impl Into<ViewMut<'o>>>) -> Result<(), Error> {
        let bound = self.request.bind_data()?;
        let outputs = self.request.match_outputs(&bound, outputs.into_iter().map(Into::into).collect())?;
        self.request.execute(bound, outputs)
    }
}

impl Request<'_> {
    pub fn bind(&self) -> Result<Bound, Error> {
        if !(1..=MAX_THREADS).contains(&self.threads) {
            return Err(bad_argument(
                &self.kernel.graph,
                "threads",
                format!("is {}, but must be from 1 to {MAX_THREADS}", self.threads),
            ));
        }
        Bound::new(&self.kernel.graph, &self.args)
    }

    /// The first tensor that the kernel reads but that came as a shape.
    pub fn missing_data(&self) -> Option<&str> {
        let mut pairs = self.kernel.params().iter().zip(&self.args);
        let missing = pairs.find(|(param, arg)| {
            matches!((&param.kind, arg), (ParamKind::Tensor { is_read: true, .. }, Arg::Shape(..)))
        });
        missing.map(|(param, _)| param.name.as_str())
    }

    pub fn bind_data(&self) -> Result<Bound, Error> {
        let bound = self.bind()?;
        match self.missing_data() {
            Some(name) => {
                Err(bad_argument(&self.kernel.graph, name, "is read by the kernel, so a shape is not enough"))
            }
            None => Ok(bound),
        }
    }

    pub fn match_outputs(&self, bound: &Bound, outputs: Vec<ViewMut>) -> Result<Vec<Layout>, Error> {
        let graph = &self.kernel.graph;
        if outputs.len() != bound.outputs.len() {
            return Err(bad_argument(
                graph,
                "outputs",
                format!("has {} arrays, but the kernel gives {}", outputs.len(), bound.outputs.len()),
            ));
        }
        for ((ViewMut { layout, .. }, extent), name) in outputs.iter().zip(&bound.outputs).zip(self.kernel.outputs()) {
            if (layout.dtype, &layout.shape) != (extent.dtype, &extent.shape) {
                let problem =
                    format!("is {}{:?}, but must be {}{:?}", layout.dtype, layout.shape, extent.dtype, extent.shape);
                return Err(bad_argument(graph, name, problem));
            }
        }
        Ok(outputs.into_iter().map(|output| output.layout).collect())
    }

    pub fn bad_data(&self, message: String) -> Error {
        Error::Data { kernel: self.kernel.name().to_owned(), message }
    }

    fn execute(&self, mut bound: Bound, outputs: impl IntoIterator<Item = Layout>) -> Result<(), Error> {
        self.kernel.graph.signature.outputs.iter().zip(outputs).for_each(|(&id, layout)| bound.place(id, layout));
        match self.mode {
            Mode::Interpreted => reference::run(&self.kernel.graph, &bound).map_err(|message| self.bad_data(message)),
            _ => cpu::run(self, bound),
        }
    }
}

/// What a [`Call`] returns: an array, a tuple of arrays, or a `Vec` of [`Tensor`]s.
pub trait Outputs: Sized {
    #[doc(hidden)]
    fn from_tensors(tensors: Vec<Tensor>) -> Self;
}

impl Outputs for Vec<Tensor> {
    fn from_tensors(tensors: Vec<Tensor>) -> Self {
        tensors
    }
}

impl<T: Element, D: Dimension> Outputs for Array<T, D> {
    fn from_tensors(mut tensors: Vec<Tensor>) -> Self {
        let array = tensors.pop().and_then(Tensor::into_array).and_then(|array| array.into_dimensionality().ok());
        array.expect("the macro declared the kernel's own output type")
    }
}

macro_rules! tuples {
    ($only:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<$first: Outputs, $($rest: Outputs),+> Outputs for ($first, $($rest),+) {
            fn from_tensors(tensors: Vec<Tensor>) -> Self {
                let mut tensors = tensors.into_iter();
                ($first::from_tensors(Vec::from_iter(tensors.next())), $($rest::from_tensors(Vec::from_iter(tensors.next()))),+)
            }
        }
        tuples!($($rest)+);
    };
}

tuples!(A B C D E F G H I J K L);
