//! Queues a call on a GPU: the preflight, then each launch.

use std::ffi::c_void;
use std::sync::{Arc, PoisonError};

use cudarc::driver::sys::{self, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE};
use gatherfuse_ir::Scalar;
use gatherfuse_schedule::loops::Input;
use gatherfuse_schedule::{Target, UPLOAD_WORDS};

use super::device::DEFAULT_STREAM;
use super::memory::Allocation;
use super::{Device, Module, Tensor, driver};
use crate::bind::bad_argument;
use crate::bound::{Bound, Context};
use crate::kernel::Lowered;
use crate::plan::{self, Allocate, Workspace};
use crate::request::Request;
use crate::{Call, Error, Outputs, Plan, ViewMut};

/// Another library's stream, and a workspace from its allocator, for [`Call::launch_on`].
#[derive(Clone, Copy, Debug)]
pub struct Foreign {
    /// A `CUstream` or `cudaStream_t` of the device's primary context; null for its default stream.
    pub stream: *mut c_void,
    /// The device address of the workspace, which needs no alignment.
    pub workspace: usize,
    /// Its size: at least what [`Call::plan_cuda`] says.
    pub workspace_bytes: usize,
}

impl<Out: Outputs> Call<'_, Out> {
    /// The device memory that a launch would take. It needs no driver, and is the same for every GPU.
    ///
    /// An unfused plan is an upper bound from the shapes, or [`Error::DependsOnData`].
    pub fn plan_cuda(&self) -> Result<Plan, Error> {
        let mut bound = self.request.bind()?;
        let form = self.request.compiled_form(&bound)?;
        form.bound_paddings(&mut bound)?;
        let lowered = form.lowered(Target::Cuda, &bound)?;
        Ok(Plan::new(
            &bound,
            Workspace::new(&form.prepared, &lowered.program, &bound, 1).size_within(None, &form.prepared)?,
        ))
    }

    /// Gives a GPU's tables only `bytes`: for tests, so that a small call is cut into pieces as a large one is.
    #[doc(hidden)]
    pub fn cramped(mut self, bytes: usize) -> Self {
        self.request.room = bytes.min(plan::ROOM);
        self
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
        launch(request, device, &mut bound)?;
        Ok(Out::from_device(bound.by_output(outputs)))
    }

    /// As [`launch`](Self::launch), into the caller's tensors.
    pub fn launch_into<'o>(
        &self,
        device: &Device,
        outputs: impl IntoIterator<Item = impl Into<ViewMut<'o>>>,
    ) -> Result<(), Error> {
        launch(&self.request, device, &mut self.request.bind_all(Some(device.ordinal()), outputs)?)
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
        launch_in(request, device, foreign.stream.cast(), bound, &mut |bytes| {
            let problem = || format!("has {given} bytes, but the launch needs {bytes}");
            (bytes <= given)
                .then_some(foreign.workspace)
                .ok_or_else(|| bad_argument(&request.kernel.graph, "workspace", problem()))
        })
    }
}

fn launch(request: &Request, device: &Device, bound: &mut Bound) -> Result<(), Error> {
    let mut memory = None;
    launch_in(request, device, DEFAULT_STREAM, bound, &mut |bytes| {
        Ok(memory.insert(Allocation::new(device, bytes, "the workspace")?).address)
    })
}

/// Asks `allocate` for the workspace, if the call needs one.
pub(crate) fn launch_in(
    request: &Request,
    device: &Device,
    stream: sys::CUstream,
    bound: &mut Bound,
    allocate: &mut Allocate,
) -> Result<(), Error> {
    let (form, _restore) = (request.compiled_form(bound)?, device.enter()?);
    report_earlier_failure(device, stream)?;
    let mut allocate = |bytes| if bytes > 0 { allocate(bytes) } else { Ok(0) };
    form.clear_paddings(bound);
    let mut variant = Variant::new(request, device, bound)?;
    let is_measured = !form.prepared.is_fused && variant.module.status.is_some();
    if is_measured {
        let address = allocate(plan::least_workspace(&variant.lowered.program, bound))?;
        variant.measure(stream, bound, plan::start(address))?;
        variant = Variant::new(request, device, bound)?;
    }

    let program = &variant.lowered.program;
    let workspace = Workspace::new(&form.prepared, program, bound, 1);
    let address = allocate(workspace.size_within(request.budget(), &form.prepared)?)?;
    let (tables, exchange) = (plan::start(address), workspace.lay_out(address, bound).0);
    variant.upload(stream, bound, tables)?;
    if !is_measured {
        variant.preflight(stream, bound, tables)?;
    }
    let context = Context { tables, exchange, ..Context::default() };
    let functions = &variant.module.functions[program.preflight.iter().len()..];
    program.for_launches(&|input| bound.answer(input, context), &mut |position, values| {
        // SAFETY: the arguments describe tensors on this device and a workspace laid out from the same host parts. Ours
        // are freed in this stream's order, and the caller has vouched for any others.
        unsafe { functions[position].launch(stream, values) }
    })
}

/// While a graph is being captured, an error would spoil the capture for a fault that is not in it.
fn report_earlier_failure(device: &Device, stream: sys::CUstream) -> Result<(), Error> {
    if device.has_failure() && !is_capturing(stream)? {
        return device.take_failure("in an earlier launch, ").map_or(Ok(()), Err);
    }
    Ok(())
}

fn is_capturing(stream: sys::CUstream) -> Result<bool, Error> {
    let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the stream is the device's own, or the caller has vouched for it.
    unsafe { driver::cuStreamIsCapturing(stream, &mut status) }.or_cannot("query the stream")?;
    Ok(status != CU_STREAM_CAPTURE_STATUS_NONE)
}

/// The loop nests for one call, and their module on its device.
struct Variant {
    lowered: Arc<Lowered>,
    module: Arc<Module>,
}

impl Variant {
    fn new(request: &Request, device: &Device, bound: &Bound) -> Result<Variant, Error> {
        let (kernel, form) = (request.kernel, request.compiled_form(bound)?);
        let lowered = form.lowered(Target::Cuda, bound)?;
        let load = || {
            let loaded = driver::outside_capture(|| Module::load(device, kernel.name(), &lowered.program));
            let module = kernel.counted(loaded)?;
            // An unfused launch reads its own report, which no other thread may take from it.
            module.status.iter().filter(|_| form.prepared.is_fused).for_each(|status| device.watch(status.clone()));
            Ok(module)
        };
        let module = lowered.cuda.get(device.ordinal(), load)?;
        Ok(Variant { lowered, module })
    }

    /// Queues the writing of the call's tables at the address `tables`.
    fn upload(&self, stream: sys::CUstream, bound: &Bound, tables: usize) -> Result<(), Error> {
        let (Some(kernel), Some(function)) = (&self.lowered.program.upload, self.module.functions.last()) else {
            return Ok(());
        };
        bound.tables().chunks(UPLOAD_WORDS).zip((tables..).step_by(8 * UPLOAD_WORDS)).try_for_each(
            |(words, address)| {
                let answer = |input| match input {
                    Input::Word(word) => words.get(word).map_or(0, |&word| word as i64),
                    _ => address as i64,
                };
                // SAFETY: the workspace has room for whole uploads.
                unsafe { function.launch(stream, kernel.evaluate(|input| Scalar::I64(answer(input)))) }
            },
        )
    }

    /// Queues the checks, if there are any.
    fn preflight(&self, stream: sys::CUstream, bound: &Bound, tables: usize) -> Result<(), Error> {
        let (Some(kernel), Some(status)) = (&self.lowered.program.preflight, &self.module.status) else {
            return Ok(());
        };
        let context = Context { tables, status: status.address, ..Context::default() };
        // SAFETY: it reads only the inputs and their tables, as the launches after it do, and writes only its report.
        unsafe { self.module.functions[0].launch(stream, kernel.evaluate(|input| bound.answer(input, context))) }
    }

    /// Runs the preflight to its end, since the paddings decide the workspace, and stored extents heed no limit on samples.
    fn measure(&self, stream: sys::CUstream, bound: &mut Bound, tables: usize) -> Result<(), Error> {
        let _alone = self.module.measuring.lock().unwrap_or_else(PoisonError::into_inner);
        let status = self.module.status.as_ref().expect("there is a preflight");
        self.upload(stream, bound, tables)?;
        self.preflight(stream, bound, tables)?;
        // SAFETY: as for the launch.
        unsafe { driver::cuStreamSynchronize(stream) }.or_cannot("measure the rows")?;
        bound.set_paddings(&self.lowered.program.report, &status.read());
        status.take_failure("").map_or(Ok(()), Err)
    }
}
