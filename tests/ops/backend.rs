//! Runs the suite's calls on the CPU.

use gatherfuse::{Arg, Call, Error, Kernel, Tensor, ViewMut};

use crate::suite::Mode;

pub fn run(kernel: &Kernel, args: Vec<Arg>, mode: Mode) -> Result<Vec<Tensor>, Error> {
    call(kernel, args, mode).run()
}

pub fn run_into(kernel: &Kernel, args: Vec<Arg>, mode: Mode, outputs: Vec<ViewMut>) -> Result<(), Error> {
    call(kernel, args, mode).run_into(outputs)
}

fn call<'a>(kernel: &'a Kernel, args: Vec<Arg<'a>>, mode: Mode) -> Call<'a, Vec<Tensor>> {
    let call = kernel.call(args).threads(2);
    match mode {
        Mode::Fused => call,
        Mode::Unfused => call.unfused(1 << 30),
        Mode::Interpreted => call.interpreted(),
    }
}
