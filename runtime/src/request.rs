//! What a call has been told, checked against its kernel and against where it is to run.

use crate::bind::{bad_argument, bind};
use crate::bound::Bound;
use crate::kernel::Form;
use crate::view::Layout;
use crate::{Arg, Error, Kernel, ParamKind, ViewMut, cpu, reference};

pub(crate) const MAX_THREADS: usize = 1024;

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

impl Request<'_> {
    fn refuse<T>(&self, name: &str, problem: impl Into<String>) -> Result<T, Error> {
        Err(bad_argument(&self.kernel.graph, name, problem))
    }

    pub fn bind(&self) -> Result<Bound, Error> {
        if !(1..=MAX_THREADS).contains(&self.threads) {
            return self.refuse("threads", format!("is {}, but must be from 1 to {MAX_THREADS}", self.threads));
        }
        bind(&self.kernel.graph, &self.args)
    }

    /// Also requires the elements of every tensor that the kernel reads, on the GPU `device` or else on the host.
    pub fn bind_data(&self, device: Option<usize>) -> Result<Bound, Error> {
        let bound = self.bind()?;
        for (param, arg) in self.kernel.params().iter().zip(&self.args) {
            let kind = if let ParamKind::List(kind) = &param.kind { kind } else { &param.kind };
            for part in arg.parts() {
                match (kind, part) {
                    (ParamKind::Tensor { is_read: true, .. }, Arg::Tensor(view)) => {
                        self.confirm_place(&param.name, &view.layout, device)?
                    }
                    (ParamKind::Tensor { is_read: true, .. }, _) => {
                        self.refuse(&param.name, "is read by the kernel, so a shape is not enough")?
                    }
                    _ => {}
                }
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
        for (layout, extent) in outputs.iter().zip(&bound.outputs) {
            let name = &self.kernel.graph[extent.value].name;
            if (layout.dtype, &layout.shape) != (extent.dtype, &extent.shape) {
                return self.refuse(
                    name,
                    format!("is {}{:?}, but must be {}{:?}", layout.dtype, layout.shape, extent.dtype, extent.shape),
                );
            }
            self.confirm_place(name, layout, device)?;
        }
        bound.place_outputs(outputs);
        Ok(bound)
    }

    fn confirm_place(&self, name: &str, layout: &Layout, device: Option<usize>) -> Result<(), Error> {
        let describe = |device: Option<usize>| device.map_or("the CPU".into(), |ordinal| format!("cuda:{ordinal}"));
        match layout.device == device {
            true => Ok(()),
            false => self
                .refuse(name, format!("is on {}, but the call runs on {}", describe(layout.device), describe(device))),
        }
    }

    /// The form of the kernel that this call compiles.
    pub fn compiled_form(&self) -> Result<&Form, Error> {
        match self.mode {
            Mode::Interpreted => self.refuse("interpreted", "calls run only on the CPU, and have no memory plan"),
            mode => Ok(self.kernel.form(mode == Mode::Fused)),
        }
    }

    pub fn budget(&self) -> Option<usize> {
        if let Mode::Unfused { budget } = self.mode { Some(budget) } else { None }
    }

    pub fn bad_data(&self, message: String) -> Error {
        Error::Data { kernel: self.kernel.name().to_owned(), message }
    }

    pub fn run(&self, bound: &mut Bound) -> Result<(), Error> {
        match self.mode {
            Mode::Interpreted => reference::run(&self.kernel.graph, bound).map_err(|message| self.bad_data(message)),
            _ => cpu::run(self, bound),
        }
    }
}
