//! One thread, and the loop that runs its instructions for one turn.

use super::memory::Memory;
use super::profile::Event;
use super::registers::{RegisterFile, Registers};
use crate::error::{Checked, FaultKind, Space, fault};
use crate::instruction::{Address, Collective, Operation};
use crate::kernel::Kernel;

/// Why a thread is not running.
#[derive(Clone, Copy, Default)]
pub(super) enum State<'kernel> {
    #[default]
    Unstarted,
    Ready,
    AtBlockBarrier,
    AtCollective {
        mask: u32,
        collective: &'kernel Collective,
    },
    Exited,
}

#[derive(Clone, Default)]
pub(super) struct Thread<'kernel> {
    pub state: State<'kernel>,
    pub registers: RegisterFile,
    /// One past the instruction at which it waits or faulted.
    pub next_instruction: usize,
    /// Instructions run, plus those it sat out while waiting for lanes of its own warp.
    pub elapsed: u64,
    pub trace: Option<Vec<Event>>,
}

/// The limits of one turn.
pub(super) struct Turn {
    pub thread_index: usize,
    /// Going past this many instructions is a fault.
    pub budget: u64,
    /// The global writes and volatile reads to allow before the turn ends. Stopping just ahead of a
    /// write exposes lost updates, and stopping at a volatile read lets a spinning thread be freed.
    pub patience: u32,
}

impl Turn {
    #[inline(always)]
    fn ends_before(&mut self, address: &Address) -> bool {
        if address.space != Space::Global {
            return false;
        }
        let ends = self.patience == 0;
        self.patience = self.patience.saturating_sub(1);
        ends
    }
}

impl<'kernel> Thread<'kernel> {
    /// Runs until the thread must wait, exits or uses up its turn. Gives the instructions run.
    pub fn run(&mut self, kernel: &'kernel Kernel, memory: &mut Memory, turn: Turn) -> Checked<u64> {
        let (mut cursor, registers) =
            (Cursor { next: self.next_instruction, executed: 0 }, self.registers.open(kernel));
        let outcome = match &mut self.trace {
            Some(trace) => cursor.run(kernel, registers, memory, turn, |event| trace.push(event)),
            None => cursor.run(kernel, registers, memory, turn, |_| {}),
        };
        self.next_instruction = cursor.next;
        self.elapsed += cursor.executed;
        self.state = outcome?;
        Ok(cursor.executed)
    }
}

struct Cursor {
    next: usize,
    executed: u64,
}

impl Cursor {
    #[inline(always)]
    fn run<'kernel>(
        &mut self,
        kernel: &'kernel Kernel,
        mut registers: Registers,
        memory: &mut Memory,
        mut turn: Turn,
        mut note: impl FnMut(Event),
    ) -> Checked<State<'kernel>> {
        let instructions = &kernel.instructions[..];
        loop {
            let instruction = &instructions[self.next];
            self.next += 1;
            self.executed += 1;
            if let Some(guard) = instruction.guard
                && !registers.holds(guard)?
            {
                continue;
            }
            let event = Event { instruction: self.next - 1, address: 0 };
            match instruction.operation {
                Operation::Move(to, a) => registers.write(to, registers.read(a)?),
                Operation::Unary(to, a, function) => registers.write(to, function(registers.read(a)?)),
                Operation::Binary(to, [a, b], function) => {
                    registers.write(to, function(registers.read(a)?, registers.read(b)?));
                }
                Operation::Ternary(to, [a, b, c], function) => {
                    let value = function(registers.read(a)?, registers.read(b)?, registers.read(c)?);
                    registers.write(to, value);
                }
                Operation::Divide(to, [a, b], function) => match function(registers.read(a)?, registers.read(b)?) {
                    Some(value) => registers.write(to, value),
                    None => return fault(FaultKind::DivisionByZero),
                },
                Operation::Convert(to, a, ref conversion) => registers.write(to, conversion.apply(registers.read(a)?)),
                Operation::Unpack { halves: [low, high], source, half_bits } => {
                    let value = registers.read(source)?;
                    registers.write(low, value);
                    registers.write(high, value >> half_bits);
                }
                Operation::Load(ref load) => {
                    if load.volatile && turn.ends_before(&load.address) {
                        return Ok(self.postpone());
                    }
                    let address = memory.load(load, turn.thread_index, &mut registers)?;
                    if load.address.space != Space::Parameter {
                        note(Event { address, ..event });
                    }
                }
                Operation::Store(ref store) => {
                    if turn.ends_before(&store.address) {
                        return Ok(self.postpone());
                    }
                    note(Event { address: memory.store(store, turn.thread_index, &registers)?, ..event });
                }
                Operation::Atomic(ref atomic) => {
                    note(Event { address: memory.atomic(atomic, turn.thread_index, &mut registers)?, ..event });
                    // The thread may be spinning on a lock that another one holds.
                    return Ok(State::Ready);
                }
                // Only a branch can make a thread run without end.
                Operation::Branch(_) if self.executed > turn.budget => {
                    return fault(FaultKind::BudgetExceeded);
                }
                Operation::Branch(target) => {
                    note(event);
                    self.next = target;
                }
                // Every access takes effect at once, so there is nothing to wait for.
                Operation::Fence => {}
                Operation::Return => {
                    note(event);
                    return Ok(State::Exited);
                }
                Operation::BlockBarrier => return Ok(State::AtBlockBarrier),
                Operation::Warp { mask, ref collective } => {
                    return Ok(State::AtCollective { mask: registers.read(mask)? as u32, collective });
                }
            }
        }
    }

    /// Leaves the instruction just fetched for the next turn.
    #[inline(always)]
    fn postpone(&mut self) -> State<'static> {
        self.next -= 1;
        self.executed -= 1;
        State::Ready
    }
}
