//! A call that has its arguments, and can be planned or run.

mod cpu;
mod cuda;
mod request;

use std::marker::PhantomData;
use std::num::NonZero;
use std::sync::LazyLock;

use gatherfuse_ir::DType;
use gatherfuse_routines::Width;
use gatherfuse_schedule::{Target, show_plans};
use request::{Mode, Request};

use crate::bound::{MAX_THREADS, Resources};
use crate::cpu::Uninitialised;
use crate::{Arg, Error, Kernel, Outputs, Plan, Tensor, ViewMut};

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

/// Gives a call the output types that its kernel's signature promises.
pub fn typed<Out: Outputs>(call: Call<'_, Vec<Tensor>>) -> Call<'_, Out> {
    Call { request: call.request, outputs: PhantomData }
}

impl Kernel {
    /// A call with one argument for each parameter. They are checked when it is planned or run.
    ///
    /// Among its results, the gradient of a list is that list's number of tensors in a row.
    pub fn call<'a>(&'a self, args: impl IntoIterator<Item = Arg<'a>>) -> Call<'a, Vec<Tensor>> {
        let resources = Resources { threads: MAX_THREADS.min(*CORES), width: Width::widest(), ..Resources::SERIAL };
        let args = Vec::from_iter(args);
        let request = Request { kernel: self.with_batch_of(&args), args, mode: Mode::Fused, resources };
        Call { request, outputs: PhantomData }
    }
}

impl<Out: Outputs> Call<'_, Out> {
    /// Uses at most this many threads, from 1 to 1,024. The default is one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.request.resources.threads = threads;
        self
    }

    /// Turns fusion off, as a baseline: every `let` is stored, padded to its longest row. If they need more than
    /// `budget` bytes, running gives [`Error::OverBudget`].
    pub fn unfused(mut self, budget: usize) -> Self {
        (self.request.mode, self.request.resources.workspace_limit) = (Mode::Unfused, Some(budget));
        self
    }

    /// Runs the kernel as it is written, in the reference interpreter. That is very slow, and has no memory plan.
    pub fn interpreted(mut self) -> Self {
        self.request.mode = Mode::Interpreted;
        self
    }

    /// The memory that running on the CPU would take. A fused plan compiles nothing and reads no element.
    ///
    /// An unfused plan ignores the budget. It measures the longest rows if it has the data; from shapes alone it gives
    /// an upper bound, or [`Error::DependsOnData`].
    pub fn plan(&self) -> Result<Plan, Error> {
        let mut bound = self.request.bind()?;
        self.request.cpu_workspace_bytes(&mut bound).map(|bytes| Plan::new(&bound, bytes))
    }

    /// The page that [`Emit::Plan`](crate::Emit::Plan) gives, for this call's own sizes and strides. It compiles nothing.
    pub fn explain(&self) -> Result<String, Error> {
        Ok(self.explainer()?())
    }

    /// What writes that page, and needs the arguments no more.
    pub(crate) fn explainer(&self) -> Result<impl Fn() -> String + use<Out>, Error> {
        let mut bound = self.request.bind()?;
        let mut plan = |target| {
            let form = self.request.compiled_form(target, &bound)?;
            form.clear_paddings(&mut bound);
            Ok::<_, Error>((form.prepared.clone(), form.variant(&bound)))
        };
        let plans = [plan(Target::Cpu)?, plan(Target::Cuda)?];
        Ok(move || show_plans(plans.each_ref().map(|(prepared, variant)| (&**prepared, variant))))
    }

    /// The element type and the shape of each output. A list counts as its tensors.
    pub fn output_shapes(&self) -> Result<Vec<(DType, Vec<usize>)>, Error> {
        Ok(self.request.bind()?.outputs.into_iter().map(|extent| (extent.dtype, extent.shape)).collect())
    }

    /// Runs the kernel on the CPU, into new row-major arrays.
    pub fn run(&self) -> Result<Out, Error> {
        let (mut bound, graph) = (self.request.bind_data(None)?, &self.request.kernel.graph);
        let outputs = bound.outputs.iter().map(|extent| Uninitialised::new(extent, &graph[extent.value].name));
        let outputs: Vec<_> = outputs.collect::<Result<_, _>>()?;
        bound.place_new_outputs(outputs.iter().map(|output| output.layout.clone()));
        self.request.run(&mut bound)?;
        // SAFETY: a run that succeeds writes every element of every output.
        Ok(Out::from_tensors(bound.by_output(outputs.into_iter().map(|output| unsafe { output.assume_written() }))))
    }

    /// Runs the kernel into the caller's arrays, one for each output tensor, overwriting them. On an error they are untouched.
    pub fn run_into<'o>(&self, outputs: impl IntoIterator<Item = impl Into<ViewMut<'o>>>) -> Result<(), Error> {
        self.request.run(&mut self.request.bind_all(None, outputs)?)
    }
}
