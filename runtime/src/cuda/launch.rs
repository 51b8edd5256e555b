//! The executor for GPUs: queues a program's preflight, and then each launch.

use std::sync::{Arc, PoisonError};

use cudarc::driver::sys::{self, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE};
use gatherfuse_ir::Scalar;
use gatherfuse_schedule::loops::{HostValues, Input};
use gatherfuse_schedule::{Program, UPLOAD_WORDS, split_arguments};

use super::device::Restore;
use super::{Device, Module, driver};
use crate::Error;
use crate::bound::{Addresses, Bound};
use crate::executable::Executable;
use crate::plan::{self, Allocate, Workspace};

/// A stream, whose device's context is current for as long as this lives.
pub(crate) struct Queue<'d> {
    device: &'d Device,
    stream: sys::CUstream,
    _restore: Restore,
}

impl<'d> Queue<'d> {
    /// Reports any failure of an earlier launch, unless that would spoil the capture of a graph which it is not in.
    pub fn enter(device: &'d Device, stream: sys::CUstream) -> Result<Self, Error> {
        let queue = Queue { device, stream, _restore: device.enter()? };
        if device.has_failure() && !queue.is_capturing()? {
            device.take_failure("in an earlier launch, ").map_or(Ok(()), Err)?;
        }
        Ok(queue)
    }

    /// Runs the preflight of an unfused program to its end, since the paddings decide the workspace, and stored extents
    /// heed no limit on samples.
    pub fn measure(&self, executable: &Executable, bound: &mut Bound, allocate: &mut Allocate) -> Result<(), Error> {
        let (program, module) = (&executable.program, self.load(executable)?);
        let tables = plan::start(allocate(plan::least_workspace(program, bound))?);
        let _alone = module.measuring.lock().unwrap_or_else(PoisonError::into_inner);
        let status = module.status.as_ref().expect("there is a preflight");
        self.upload(program, &module, &bound.tables(), tables)?;
        self.preflight(program, &module, bound, tables)?;
        // SAFETY: the stream is the device's own, or the caller has vouched for it.
        unsafe { driver::cuStreamSynchronize(self.stream) }.or_cannot("measure the rows")?;
        bound.set_paddings(&program.report, &status.read());
        status.take_failure("").map_or(Ok(()), Err)
    }

    /// Queues a program. An unfused one has been [measured](Self::measure), and does not repeat its preflight.
    pub fn launch(&self, executable: &Executable, bound: &mut Bound, allocate: &mut Allocate) -> Result<(), Error> {
        let (program, module) = (&executable.program, self.load(executable)?);
        let workspace = Workspace::new(executable, bound);
        let address = allocate(workspace.size_within(bound.resources.workspace_limit)?)?;
        let (tables, inter_launch) = (plan::start(address), workspace.lay_out(address, bound).0);
        self.upload(program, &module, &bound.tables(), tables)?;
        if executable.prepared.is_fused {
            self.preflight(program, &module, bound, tables)?;
        }
        let addresses = Addresses { tables, inter_launch, status: 0 };
        let (first, spill) = (program.preflight.iter().len(), tables + plan::list_bytes(bound));
        program.for_launches(&|input| bound.answer(input, addresses), &mut |position, values| {
            // SAFETY: the arguments describe tensors on this device and a workspace laid out from the same host parts.
            // Ours are freed in this stream's order, and the caller has vouched for any others.
            unsafe {
                module.functions[first + position].launch(self.stream, self.spill(program, &module, values, spill)?)
            }
        })
    }

    fn is_capturing(&self) -> Result<bool, Error> {
        let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is the device's own, or the caller has vouched for it.
        unsafe { driver::cuStreamIsCapturing(self.stream, &mut status) }.or_cannot("query the stream")?;
        Ok(status != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    fn load(&self, executable: &Executable) -> Result<Arc<Module>, Error> {
        executable.cuda.get(self.device.ordinal(), || {
            let loaded = driver::outside_capture(|| Module::load(self.device, executable.name(), &executable.program));
            let module = executable.counted(loaded)?;
            // An unfused launch reads its own report, which no other thread may take from it.
            let watched = module.status.iter().filter(|_| executable.prepared.is_fused);
            watched.for_each(|status| self.device.watch(status.clone()));
            Ok(module)
        })
    }

    /// Queues the writing of `words` at `address`.
    fn upload(&self, program: &Program, module: &Module, words: &[u64], address: usize) -> Result<(), Error> {
        let (Some(kernel), Some(function)) = (&program.upload, module.functions.last()) else { return Ok(()) };
        words.chunks(UPLOAD_WORDS).zip((address..).step_by(8 * UPLOAD_WORDS)).try_for_each(|(words, address)| {
            let answer = |input| match input {
                Input::Word(word) => words.get(word).map_or(0, |&word| word as i64),
                _ => address as i64,
            };
            // SAFETY: the workspace holds whole uploads.
            unsafe { function.launch(self.stream, kernel.evaluate(|input| Scalar::I64(answer(input)))) }
        })
    }

    /// Leaves the arguments that a launch passes, and queues the writing of any others at `address`.
    fn spill(
        &self,
        program: &Program,
        module: &Module,
        mut values: HostValues,
        address: usize,
    ) -> Result<HostValues, Error> {
        let (passed, spilled) = split_arguments(&values.arguments);
        if !spilled.is_empty() {
            self.upload(program, module, spilled, address)?;
            values.arguments = [passed, &[address as u64]].concat();
        }
        Ok(values)
    }

    /// Queues the checks, if there are any.
    fn preflight(&self, program: &Program, module: &Module, bound: &Bound, tables: usize) -> Result<(), Error> {
        let (Some(kernel), Some(status)) = (&program.preflight, &module.status) else { return Ok(()) };
        let addresses = Addresses { tables, inter_launch: 0, status: status.address };
        let values = kernel.evaluate(|input| bound.answer(input, addresses));
        let values = self.spill(program, module, values, tables + plan::list_bytes(bound))?;
        // SAFETY: it reads only the inputs and their tables, as the launches after it do, and writes only its report.
        unsafe { module.functions[0].launch(self.stream, values) }
    }
}
