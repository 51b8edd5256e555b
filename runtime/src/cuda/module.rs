//! One variant's PTX, loaded on one device.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys;
use cudarc::driver::sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
use gatherfuse_codegen::ptx;
use gatherfuse_schedule::Program;
use gatherfuse_schedule::loops::HostValues;

use super::status::Status;
use super::{Device, driver};
use crate::Error;

const LOG_BYTES: usize = 16 << 10;
const MAX_BLOCKS: usize = i32::MAX as usize;

/// It is never unloaded: launches may be in flight, or captured in a graph.
pub(crate) struct Module {
    /// One for each of the program's kernels.
    pub(super) functions: Vec<Function>,
    pub(super) status: Option<Arc<Status>>,
    /// Held from a preflight's launch until its measurements have been read.
    pub(super) measuring: Mutex<()>,
}

pub(super) struct Function(sys::CUfunction);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Module {
    /// The device's context must be current.
    pub(super) fn load(device: &Device, name: &str, program: &Program) -> Result<Module, Error> {
        let text = CString::new(ptx::module(name, program.all_kernels())).expect("PTX is printable");
        let (mut module, mut log) = (null_mut(), vec![0u8; LOG_BYTES + 1]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
        // SAFETY: the text ends in a zero, and each option has the kind of value that the driver documents.
        let outcome = unsafe {
            driver::cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        outcome.or_cannot(&format!("compile `{name}` for {device:?}")).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).expect("its last byte is never written").to_string_lossy();
            Error::Cuda(format!("{error}\n{log}").trim_end().to_owned())
        })?;
        let function = |(position, kernel)| {
            let entry = CString::new(ptx::entry_name(position, kernel)).expect("a name is printable");
            let mut function = null_mut();
            // SAFETY: the module has just been loaded, and the name ends in a zero.
            unsafe { driver::cuModuleGetFunction(&mut function, module, entry.as_ptr()) }
                .or_cannot("find a kernel in its module")
                .map(|()| Function(function))
        };
        let functions = program.all_kernels().enumerate().map(function).collect::<Result<_, _>>()?;
        let status =
            program.preflight.as_ref().map(|_| Status::new(name, &program.report).map(Arc::new)).transpose()?;

        Ok(Module { functions, status, measuring: Mutex::default() })
    }
}

impl Function {
    /// Queues every task: none if there are none, and in several grids if one cannot hold them.
    ///
    /// # Safety
    /// The function's context is current and has `stream`. The arguments are its kernel's, for memory that stays valid
    /// until the stream has run it.
    pub unsafe fn launch(
        &self,
        stream: sys::CUstream,
        HostValues { geometry, mut arguments }: HostValues,
    ) -> Result<(), Error> {
        for (first, blocks) in grids(geometry.tasks) {
            arguments.push(first as u64);
            let (threads, shared_bytes) = (geometry.workers as u32, geometry.scratch_bytes as u32);
            let parameters = &mut arguments.as_mut_ptr().cast();
            // SAFETY: the entry's one parameter is these words, which the driver copies before it returns.
            unsafe {
                driver::cuLaunchKernel(
                    self.0,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    parameters,
                    null_mut(),
                )
            }
            .or_cannot("launch a kernel")?;
            arguments.pop();
        }
        Ok(())
    }
}

/// The first task and the number of blocks of each grid.
fn grids(tasks: usize) -> impl Iterator<Item = (usize, u32)> {
    (0..tasks).step_by(MAX_BLOCKS).map(move |first| (first, (tasks - first).min(MAX_BLOCKS) as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_past_the_largest_grid_go_into_another() {
        assert_eq!(grids(0).count(), 0);
        assert_eq!(Vec::from_iter(grids(MAX_BLOCKS)), [(0, 0x7fff_ffff)]);
        assert_eq!(Vec::from_iter(grids(MAX_BLOCKS + 5)), [(0, 0x7fff_ffff), (MAX_BLOCKS, 5)]);
    }
}
