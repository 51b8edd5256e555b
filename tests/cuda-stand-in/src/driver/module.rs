//! Loading PTX, with the JIT's error log, and the functions of a loaded module.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use gatherfuse_ptx_interpreter::{Kernel, MAX_SHARED_BYTES, MAX_STATIC_SHARED_BYTES, Module};

use super::context::current_device;
use super::hooks::{FORCED_FAILURE_LOG, count, take_forced_failure};
use super::state::{self, Function, Handle, Object, State};
use super::status::{Error, Out, Status, answer};
use super::{host_memory, planted};

const JIT_ERROR_LOG_BUFFER: u32 = 5;
const JIT_ERROR_LOG_BUFFER_SIZE: u32 = 6;

const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE: u32 = 1;
const MAX_DYNAMIC_SHARED_SIZE: u32 = 8;
const PREFERRED_SHARED_CARVEOUT: u32 = 9;

impl Function {
    pub fn kernel(&self) -> &Kernel {
        &self.module.kernels()[self.index]
    }
}

impl State {
    pub fn function(&mut self, handle: Handle) -> Result<(usize, &mut Function), Error> {
        match self.objects.get_mut(&handle) {
            Some((device, Object::Function(function))) => Ok((*device, function)),
            _ => Err(Error::INVALID_HANDLE),
        }
    }

    fn module(&self, handle: Handle) -> Result<&Module, Error> {
        match self.objects.get(&handle) {
            Some((_, Object::Module(module))) => Ok(module),
            _ => Err(Error::INVALID_HANDLE),
        }
    }

    fn add_module(&mut self, device: usize, module: Arc<Module>) -> Handle {
        let handle = self.create(device, Object::Module(module.clone()));
        for (index, kernel) in module.kernels().iter().enumerate() {
            let max_dynamic_shared_bytes = MAX_STATIC_SHARED_BYTES - kernel.static_shared_bytes();
            self.create(device, Object::Function(Function { module: module.clone(), index, max_dynamic_shared_bytes }));
        }
        handle
    }
}

/// With no log buffer to put it in, the reason for a failure goes to stderr.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const c_char,
    option_count: u32,
    options: *const u32,
    values: *mut *mut u8,
) -> Status {
    let device = current_device()?;
    if planted::has_no_jit() {
        return Err(Error::JIT_COMPILER_NOT_FOUND);
    }
    // SAFETY: the caller gives PTX that ends in a zero byte.
    let text = unsafe { host_memory::read_text(image) }?;
    let parsed = if take_forced_failure() {
        Err(FORCED_FAILURE_LOG.into())
    } else {
        Module::parse(text.to_bytes()).map_err(|error| error.to_string())
    };
    let log = parsed.as_ref().err().map_or("", String::as_str);
    // SAFETY: the caller gives `option_count` options and values.
    if !unsafe { write_error_log(log, option_count as usize, options, values) }? && parsed.is_err() {
        eprintln!("stand-in CUDA driver: {log}");
    }
    let parsed = Arc::new(parsed.map_err(|_| Error::INVALID_PTX)?);
    answer(module, state::lock()?.add_module(device, parsed))?;
    count(|counters| counters.module_loads += 1);
    Ok(())
}

/// Says whether the options name a log buffer. The size option is replaced by the log's length.
///
/// # Safety
/// Both arrays have `count` entries, and a log buffer among them is as large as its size says.
unsafe fn write_error_log(log: &str, count: usize, options: *const u32, values: *mut *mut u8) -> Result<bool, Error> {
    // SAFETY: the caller's promise. `entries` is not used after `values` is written.
    unsafe {
        let (options, entries) = (host_memory::read(options, count)?, host_memory::read(values, count)?);
        let position = |wanted| options.iter().position(|&option| option == wanted);
        let (Some(buffer), Some(size)) = (position(JIT_ERROR_LOG_BUFFER), position(JIT_ERROR_LOG_BUFFER_SIZE)) else {
            return Ok(false);
        };
        let length = host_memory::write_text(entries[buffer], entries[size].addr() as u32 as usize, log)?;
        values.add(size).write(std::ptr::without_provenance_mut(length));
    }
    Ok(true)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) -> Status {
    // SAFETY: the caller gives the image, and there are no options to read.
    unsafe { cuModuleLoadDataEx(module, image, 0, std::ptr::null(), std::ptr::null_mut()) }
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    current_device()?;
    let mut state = state::lock()?;
    for handle in module..=module + state.module(module)?.kernels().len() {
        state.objects.remove(&handle);
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) -> Status {
    // SAFETY: the caller gives a name that ends in a zero byte.
    let name = unsafe { host_memory::read_text(name) }?.to_bytes();
    let state = state::lock()?;
    let index = state.module(module)?.kernels().iter().position(|kernel| kernel.name().as_bytes() == name);
    answer(function, module + 1 + index.ok_or(Error::NOT_FOUND)?)
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: u32, value: c_int) -> Status {
    let mut state = state::lock()?;
    let (_, function) = state.function(function)?;
    let room = (MAX_SHARED_BYTES - function.kernel().static_shared_bytes()) as c_int;
    match attribute {
        MAX_DYNAMIC_SHARED_SIZE if (0..=room).contains(&value) => function.max_dynamic_shared_bytes = value as usize,
        // Only a hint to the cache.
        PREFERRED_SHARED_CARVEOUT if (-1..=100).contains(&value) => {}
        _ => return Err(Error::INVALID_VALUE),
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<c_int>, attribute: u32, function: Handle) -> Status {
    let mut state = state::lock()?;
    let (_, function) = state.function(function)?;
    let found = match attribute {
        MAX_THREADS_PER_BLOCK => function.kernel().max_threads_per_block() as c_int,
        SHARED_SIZE => function.kernel().static_shared_bytes() as c_int,
        MAX_DYNAMIC_SHARED_SIZE => function.max_dynamic_shared_bytes as c_int,
        _ => return Err(Error::NOT_SUPPORTED),
    };
    answer(value, found)
}
