//! The instructions at the start of a kernel that only fetch its parameters. They are run once for a whole launch.

use super::memory::Memory;
use super::registers::{RegisterFile, Template};
use crate::error::Space;
use crate::instruction::Operation;
use crate::kernel::Kernel;

/// Their number, and the registers that they leave. One that faults ends them, so that a thread gets the blame.
pub(super) fn run(kernel: &Kernel, memory: &mut Memory) -> (usize, Template) {
    let mut file = RegisterFile::blank(kernel);
    let mut registers = file.open(kernel);
    // The special registers are not written yet, so whatever reads one fails.
    let done = kernel.instructions.iter().take_while(|instruction| match instruction.operation {
        _ if instruction.guard.is_some() => false,
        Operation::Load(ref load) if load.address.space == Space::Parameter => {
            memory.load(load, 0, &mut registers).is_ok()
        }
        Operation::Binary(to, [a, b], function) => match (registers.read(a), registers.read(b)) {
            (Ok(a), Ok(b)) => {
                registers.write(to, function(a, b));
                true
            }
            _ => false,
        },
        _ => false,
    });
    (done.count(), Template::new(file, kernel))
}
