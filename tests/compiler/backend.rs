//! The CPU, as the tests of values see it. The module for another device has the same items.

use gatherfuse::{Arg, Error, Kernel, Tensor};

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Fused { threads: usize },
    Unfused,
}

/// The modes of one group must give the same bits. Every group must be close to the interpreter.
pub const GROUPS: &[&[Mode]] =
    &[&[Mode::Fused { threads: 1 }, Mode::Fused { threads: 2 }, Mode::Fused { threads: 5 }], &[Mode::Unfused]];

/// A size at which the work is shared among several threads.
pub const MANY_ROWS: usize = 700;

pub fn run(kernel: &Kernel, args: Vec<Arg>, mode: Mode) -> Result<Vec<Tensor>, Error> {
    match mode {
        Mode::Fused { threads } => kernel.call(args).threads(threads).run(),
        Mode::Unfused => kernel.call(args).threads(2).unfused(1 << 28).run(),
    }
}
