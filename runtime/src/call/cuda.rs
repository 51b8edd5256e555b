//! A call on a GPU: chooses its program, again once any paddings have been measured, and hands it to the executor.

use std::ffi::c_void;

use gatherfuse_schedule::Target;

use super::request::Request;
use crate::bind::bad_argument;
use crate::bound::Bound;
use crate::cuda::{Allocation, DEFAULT_STREAM, Device, Foreign, Queue, Tensor};
use crate::plan::{Allocate, Workspace};
use crate::{Call, Error, Outputs, Plan, ViewMut};

impl<Out: Outputs> Call<'_, Out> {
    /// The device memory that a launch would take. It needs no driver, and is the same for every GPU.
    ///
    /// An unfused plan is an upper bound from the shapes, or [`Error::DependsOnData`].
    pub fn plan_cuda(&self) -> Result<Plan, Error> {
        let mut bound = self.request.bind()?;
        let form = self.request.compiled_form(Target::Cuda, &bound)?;
        form.bound_paddings(&mut bound)?;
        let executable = form.lowered(&bound)?;
        Ok(Plan::new(&bound, Workspace::new(&executable, &bound).size_within(None)?))
    }

    /// Queues the kernel on the device that has its inputs, into new row-major tensors. It does not wait, unless it
    /// is unfused and has rows to check or measure.
    pub fn launch(&self, device: &Device) -> Result<Out::OnDevice, Error> {
        let request = &self.request;
        let mut bound = request.bind_data(Some(device.ordinal()))?;
        let graph = &request.kernel.graph;
        let outputs =
            bound.outputs.iter().map(|extent| Tensor::uninitialised(device, extent, &graph[extent.value].name));
        let outputs: Vec<_> = outputs.collect::<Result<_, _>>()?;
        bound.place_outputs(outputs.iter().map(|output| output.layout.clone()));
        request.launch(device, &mut bound)?;
        Ok(Out::from_device(bound.by_output(outputs)))
    }

    /// As [`launch`](Self::launch), into the caller's tensors.
    pub fn launch_into<'o>(
        &self,
        device: &Device,
        outputs: impl IntoIterator<Item = impl Into<ViewMut<'o>>>,
    ) -> Result<(), Error> {
        self.request.launch(device, &mut self.request.bind_all(Some(device.ordinal()), outputs)?)
    }

    /// As [`launch_into`](Self::launch_into), on another library's stream and workspace. Once the variant's module has
    /// been loaded, a fused launch neither copies, allocates nor synchronises, so a CUDA graph can capture it.
    ///
    /// # Safety
    /// The stream belongs to the device's primary context. The inputs, outputs and workspace are ready in that
    /// stream's order, and stay valid and otherwise unwritten until it has run the launch.
    pub unsafe fn launch_on<'o>(
        &self,
        device: &Device,
        foreign: Foreign,
        outputs: impl IntoIterator<Item = impl Into<ViewMut<'o>>>,
    ) -> Result<(), Error> {
        let (request, given) = (&self.request, foreign.workspace_bytes);
        let bound = &mut request.bind_all(Some(device.ordinal()), outputs)?;
        request.launch_in(device, foreign.stream, bound, &mut |bytes| {
            let problem = || format!("has {given} bytes, but the launch needs {bytes}");
            (bytes <= given)
                .then_some(foreign.workspace)
                .ok_or_else(|| bad_argument(&request.kernel.graph, "workspace", problem()))
        })
    }
}

impl Request<'_> {
    fn launch(&self, device: &Device, bound: &mut Bound) -> Result<(), Error> {
        let mut memory = None;
        self.launch_in(device, DEFAULT_STREAM.cast(), bound, &mut |bytes| {
            Ok(memory.insert(Allocation::new(device, bytes, "the workspace")?).address)
        })
    }

    /// Asks `allocate` for the workspace, if the call needs one.
    pub fn launch_in(
        &self,
        device: &Device,
        stream: *mut c_void,
        bound: &mut Bound,
        allocate: &mut Allocate,
    ) -> Result<(), Error> {
        let (form, queue) = (self.compiled_form(Target::Cuda, bound)?, Queue::enter(device, stream.cast())?);
        let allocate = &mut |bytes| if bytes > 0 { allocate(bytes) } else { Ok(0) };
        form.clear_paddings(bound);
        let mut executable = form.lowered(bound)?;
        if !form.prepared.is_fused && executable.program.preflight.is_some() {
            queue.measure(&executable, bound, allocate)?;
            executable = form.lowered(bound)?;
        }
        queue.launch(&executable, bound, allocate)
    }
}
