//! Compiles loop nests to this machine's code with Cranelift.

mod arithmetic;
mod call;
mod half;
mod memory;
mod poll;
mod prefetch;
mod translate;

use std::fmt::Display;
use std::mem::ManuallyDrop;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module as _, default_libcall_names};
use gatherfuse_schedule::loops::Kernel;
pub use poll::Watch;
use translate::Purpose;

/// Runs one task. Takes the argument words, the task, the task that last used the scratch memory, that memory, and a
/// watch from the same module. The task is left unfinished if the watch is told to stop.
pub type Function = unsafe extern "C" fn(*const u64, i64, i64, *mut u8, &mut Watch);

#[derive(Debug, thiserror::Error)]
#[error("Cranelift failed: {0}")]
pub struct Error(String);

fn error(cause: impl Display) -> Error {
    Error(cause.to_string())
}

/// Executable code, freed on drop.
pub struct Module {
    memory: ManuallyDrop<JITModule>,
    functions: Vec<Function>,
    trampoline: usize,
}

// SAFETY: after `compile`, the `JITModule` is touched only by `drop`.
unsafe impl Sync for Module {}

impl Module {
    pub fn compile<'k>(kernels: impl IntoIterator<Item = &'k Kernel>) -> Result<Module, Error> {
        let isa = host()?;
        let memory = ManuallyDrop::new(JITModule::new(JITBuilder::with_isa(isa.clone(), default_libcall_names())));
        let mut module = Module { memory, functions: vec![], trampoline: 0 };
        let mut ids = vec![];
        let functions = kernels.into_iter().map(|kernel| translate::function(kernel, &*isa, Purpose::Running));
        for function in functions.chain([poll::trampoline(&*isa)]) {
            let mut context = Context::for_function(function);
            let id = module.memory.declare_anonymous_function(&context.func.signature).map_err(error)?;
            module.memory.define_function(id, &mut context).map_err(|cause| error(format!("{cause:?}")))?;
            ids.push(id);
        }
        module.memory.finalize_definitions().map_err(error)?;
        module.trampoline = module.memory.get_finalized_function(ids.pop().expect("it came last")).expose_provenance();
        // SAFETY: `translate::function` gave each this signature, in the platform's C convention.
        let function =
            |id| unsafe { std::mem::transmute::<*const u8, Function>(module.memory.get_finalized_function(id)) };
        module.functions = ids.into_iter().map(function).collect();
        Ok(module)
    }

    /// One for each kernel, in order. They are valid while the module lives.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// For one thread's calls of the functions, which ask `goes_on` now and then.
    pub fn watch<'a>(&'a self, goes_on: &'a dyn Fn() -> bool) -> Watch<'a> {
        Watch::new(self.trampoline, goes_on)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the field is not used again, and whoever runs a function keeps the module alive meanwhile.
        unsafe { ManuallyDrop::take(&mut self.memory).free_memory() }
    }
}

/// The kernel in Cranelift's own IR.
pub fn clif(kernel: &Kernel) -> Result<String, Error> {
    Ok(translate::function(kernel, &*host()?, Purpose::Reading).to_string())
}

pub fn assembly(kernel: &Kernel) -> Result<String, Error> {
    let isa = host()?;
    let mut context = Context::for_function(translate::function(kernel, &*isa, Purpose::Reading));
    context.set_disasm(true);
    let code = context.compile(&*isa, &mut ControlPlane::default()).map_err(|cause| error(cause.inner))?;
    Ok(code.vcode.clone().expect("disassembly was asked for"))
}

fn host() -> Result<OwnedTargetIsa, Error> {
    let mut flags = settings::builder();
    let verify = if cfg!(debug_assertions) { "true" } else { "false" };
    // Loop nests arrive hoisted, shared and in order. Cranelift's optimiser would move arithmetic below all the loads
    // of a loop, which spills the accumulators, and sink invariants back into loops.
    for (name, value) in [("opt_level", "none"), ("is_pic", "false"), ("enable_verifier", verify)] {
        flags.set(name, value).map_err(error)?;
    }
    cranelift_native::builder().map_err(error)?.finish(settings::Flags::new(flags)).map_err(error)
}
