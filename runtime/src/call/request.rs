//! What a call has been told, checked against its kernel and against where it is to run.

use gatherfuse_ir::ValueKind;
use gatherfuse_schedule::Target;

use crate::bind::{at, bad_argument, bind};
use crate::bound::{Bound, MAX_THREADS, Resources};
use crate::kernel::Form;
use crate::view::Layout;
use crate::{Arg, Error, Kernel, ParamKind, ViewMut};

#[derive(Debug)]
pub(crate) struct Request<'a> {
    pub kernel: &'a Kernel,
    pub args: Vec<Arg<'a>>,
    pub mode: Mode,
    pub resources: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Fused,
    Unfused,
    Interpreted,
}

impl Request<'_> {
    fn refuse<T>(&self, name: &str, problem: impl Into<String>) -> Result<T, Error> {
        Err(bad_argument(&self.kernel.graph, name, problem))
    }

    pub fn bind(&self) -> Result<Bound, Error> {
        let threads = self.resources.threads;
        if !(1..=MAX_THREADS).contains(&threads) {
            return self.refuse("threads", format!("is {threads}, but must be from 1 to {MAX_THREADS}"));
        }
        let mut bound = bind(&self.kernel.graph, &self.args)?;
        bound.resources = self.resources;
        Ok(bound)
    }

    /// Also requires the elements of every tensor that the kernel reads, on the GPU `device` or else on the host.
    pub fn bind_data(&self, device: Option<usize>) -> Result<Bound, Error> {
        let bound = self.bind()?;
        for (param, arg) in self.kernel.params().iter().zip(&self.args) {
            let kind = if let ParamKind::List(kind) = &param.kind { kind } else { &param.kind };
            if !matches!(kind, ParamKind::Tensor { is_read: true, .. }) {
                continue;
            }
            for (entry, part) in arg.parts().iter().enumerate() {
                let outcome = match part {
                    Arg::Tensor(view) => confirm_place(&view.layout, device),
                    _ => Err("is read by the kernel, so a shape is not enough".into()),
                };
                let entry = matches!(arg, Arg::List(_)).then_some(entry);
                outcome.or_else(|problem| self.refuse(&param.name, at(entry, problem)))?;
            }
        }
        Ok(bound)
    }

    /// Also takes the caller's outputs.
    pub fn bind_all<'o>(
        &self,
        device: Option<usize>,
        outputs: impl IntoIterator<Item = impl Into<ViewMut<'o>>>,
    ) -> Result<Bound, Error> {
        let mut bound = self.bind_data(device)?;
        let outputs = outputs.into_iter().map(|output| output.into().layout.without_overlap());
        let outputs: Vec<_> = outputs.collect::<Result<_, _>>()?;
        if outputs.len() != bound.outputs.len() {
            return self.refuse(
                "outputs",
                format!("has {} arrays, but the kernel gives {}", outputs.len(), bound.outputs.len()),
            );
        }
        let entries = bound.outputs.chunk_by(|a, b| a.value == b.value).flat_map(|list| list.iter().enumerate());
        for (layout, (entry, extent)) in outputs.iter().zip(entries) {
            let outcome = match (layout.dtype, &layout.shape) == (extent.dtype, &extent.shape) {
                true => confirm_place(layout, device),
                false => Err(format!(
                    "is {}{:?}, but must be {}{:?}",
                    layout.dtype, layout.shape, extent.dtype, extent.shape
                )),
            };
            let output = &self.kernel.graph[extent.value];
            let entry = (output.kind == ValueKind::List).then_some(entry);
            outcome.or_else(|problem| self.refuse(&output.name, at(entry, problem)))?;
        }
        bound.place_outputs(outputs);
        Ok(bound)
    }

    /// The form of the kernel that this call compiles.
    pub fn compiled_form(&self, target: Target, bound: &Bound) -> Result<&Form, Error> {
        match self.mode {
            Mode::Interpreted => self.refuse("interpreted", "calls run only on the CPU, and have no memory plan"),
            mode => Ok(self.kernel.form(target, mode == Mode::Fused, &bound.bindings)),
        }
    }
}

fn confirm_place(layout: &Layout, device: Option<usize>) -> Result<(), String> {
    let describe = |device: Option<usize>| device.map_or("the CPU".into(), |ordinal| format!("cuda:{ordinal}"));
    match layout.device == device {
        true => Ok(()),
        false => Err(format!("is on {}, but the call runs on {}", describe(layout.device), describe(device))),
    }
}
