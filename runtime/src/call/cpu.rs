//! A call on the CPU: chooses its program, again once any paddings have been measured, and hands it to the executor.

use std::sync::Arc;

use gatherfuse_schedule::Target;

use super::request::{Mode, Request};
use crate::bound::Bound;
use crate::cpu::{self, Interrupt};
use crate::executable::Executable;
use crate::kernel::Form;
use crate::plan::Allocate;
use crate::{Error, reference};

impl Request<'_> {
    pub fn cpu_workspace_bytes(&self, bound: &mut Bound) -> Result<usize, Error> {
        let form = self.compiled_form(Target::Cpu, bound)?;
        let is_on_host = |id| {
            let layouts = bound.layouts(id);
            bound.numbers.contains_key(&id)
                || (!layouts.is_empty() && layouts.iter().all(|layout| layout.device.is_none()))
        };
        let executable = if form.prepared.paddings.is_empty() || !form.prepared.checked().all(is_on_host) {
            form.bound_paddings(bound)?;
            form.lowered(bound)?
        } else {
            checked(form, bound, &Interrupt::never())?
        };
        let bytes = cpu::workspace_bytes(&executable, bound)?;
        // Strides choose among schedules, and a plan depends on shapes alone.
        let mut others = form.prepared.for_any_strides(&bound.bindings, bound.resources.width).into_iter();
        others.try_fold(bytes, |most, other| Ok(most.max(cpu::workspace_bytes(&*form.executable(other)?, bound)?)))
    }

    pub fn run(&self, bound: &mut Bound) -> Result<(), Error> {
        if self.mode == Mode::Interpreted {
            let bad_data = |message| Error::Data { kernel: self.kernel.name().to_owned(), message };
            return reference::run(&self.kernel.graph, bound).map_err(bad_data);
        }
        let mut memory = vec![];
        self.run_in(bound, &Interrupt::never(), &mut |bytes| {
            memory = cpu::reserve::<u8>(bytes, "the workspace")?;
            Ok(memory.as_mut_ptr().expose_provenance())
        })
    }

    /// Asks `allocate` for the workspace, if the call needs one.
    pub fn run_in(&self, bound: &mut Bound, interrupt: &Interrupt, allocate: &mut Allocate) -> Result<(), Error> {
        let executable = checked(self.compiled_form(Target::Cpu, bound)?, bound, interrupt)?;
        cpu::run(&executable, bound, interrupt, allocate)
    }
}

/// Runs the preflight, and gives the program for the call as measured.
fn checked(form: &Form, bound: &mut Bound, interrupt: &Interrupt) -> Result<Arc<Executable>, Error> {
    form.clear_paddings(bound);
    let executable = form.lowered(bound)?;
    cpu::preflight(&executable, bound, interrupt)?;
    if form.prepared.paddings.is_empty() { Ok(executable) } else { form.lowered(bound) }
}
