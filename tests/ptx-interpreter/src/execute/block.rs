//! Schedules the threads of one block: any ready thread may go next, whatever its warp.
//!
//! `bar.sync` is read strictly: every thread of the block must reach the same instruction.

use super::memory::Memory;
use super::profile::Event;
use super::registers::{RegisterFile, Template};
use super::thread::{State, Thread, Turn};
use super::{Launch, Statistics, coordinates, opening, volume, warp};
use crate::error::{Fault, FaultKind};
use crate::global_memory::GlobalMemory;
use crate::instruction::Collective;
use crate::kernel::{Kernel, WARP_SIZE};
use crate::semantics::warp::lanes;

/// A turn allows fewer global writes than this.
const PATIENCE_LIMIT: u32 = 8;

/// A fault and the thread that it is laid on.
pub(super) type Blamed<T> = Result<T, (usize, Box<FaultKind>)>;

/// Holds everything that is allocated, and serves all the blocks of a launch in turn.
pub(super) struct Block<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch<'a>,
    memory: Memory<'a>,
    random: fastrand::Rng,
    threads: Vec<Thread<'a>>,
    thread_coordinates: Vec<[u32; 3]>,
    ready: Vec<usize>,
    /// For each warp, the lanes that wait at a collective.
    waiting_lanes: Vec<u32>,
    /// The instructions that every thread has behind it when it starts, and its registers then.
    opening: (usize, Template),
    spare_registers: Vec<RegisterFile>,
}

impl<'a> Block<'a> {
    pub fn new(kernel: &'a Kernel, launch: &'a Launch, global: &'a GlobalMemory, random: fastrand::Rng) -> Self {
        let count = volume(launch.block) as usize;
        let mut memory = Memory::new(kernel, launch, global);
        Block {
            kernel,
            launch,
            opening: opening::run(kernel, &mut memory),
            memory,
            random,
            threads: vec![Thread::default(); count],
            thread_coordinates: (0..count as u64).map(|index| coordinates(index, launch.block)).collect(),
            ready: Vec::with_capacity(count),
            waiting_lanes: vec![0; count.div_ceil(WARP_SIZE)],
            spare_registers: Vec::with_capacity(count),
        }
    }

    /// Those of the last block, if it was traced.
    pub fn traces(&self) -> Vec<&[Event]> {
        self.threads.iter().filter_map(|thread| thread.trace.as_deref()).collect()
    }

    pub fn run(&mut self, block: [u32; 3], is_traced: bool) -> Result<Statistics, Fault> {
        self.threads.fill_with(|| Thread { trace: is_traced.then(Vec::new), ..Thread::default() });
        self.schedule(block).map_err(|(index, kind)| Fault {
            kernel: self.kernel.name.clone(),
            line: self.kernel.instructions[self.threads[index].next_instruction - 1].line,
            block,
            thread: self.thread_coordinates[index],
            kind: *kind,
        })
    }

    fn schedule(&mut self, block: [u32; 3]) -> Blamed<Statistics> {
        self.memory.shared.start_block();
        let mut instructions = (self.opening.0 * self.threads.len()) as u64;
        loop {
            self.ready.extend(0..self.threads.len());
            while !self.ready.is_empty() {
                let index = self.ready.swap_remove(self.random.usize(..self.ready.len()));
                let budget = self.launch.block_instruction_budget.saturating_sub(instructions);
                instructions += self.give_turn(index, block, budget)?;
            }
            if self.threads.iter().all(|thread| matches!(thread.state, State::Exited)) {
                let longest = self.threads.iter().map(|thread| thread.elapsed).max();
                return Ok(Statistics { instructions, longest_warp_instructions: longest.unwrap_or(0) });
            }
            self.pass_barrier()?;
        }
    }

    fn give_turn(&mut self, index: usize, block: [u32; 3], budget: u64) -> Blamed<u64> {
        let thread = &mut self.threads[index];
        if let State::Unstarted = thread.state {
            let axes = [self.thread_coordinates[index], self.launch.block, block, self.launch.grid];
            let special = axes.as_flattened().iter().copied().chain([(index % WARP_SIZE) as u32]);
            thread.registers = self.opening.1.start(self.spare_registers.pop(), special);
            (thread.next_instruction, thread.elapsed) = (self.opening.0, self.opening.0 as u64);
        }
        let turn = Turn { thread_index: index, budget, patience: self.random.u32(..PATIENCE_LIMIT) };
        let executed = thread.run(self.kernel, &mut self.memory, turn).map_err(|kind| (index, kind))?;
        match thread.state {
            State::Unstarted | State::Ready => self.ready.push(index),
            State::Exited => self.spare_registers.push(std::mem::take(&mut thread.registers)),
            State::AtCollective { mask, collective } => self.arrive(index, mask, collective)?,
            State::AtBlockBarrier => {}
        }
        Ok(executed)
    }

    /// Completes a collective if this thread is the last of its mask to get there.
    fn arrive(&mut self, index: usize, mask: u32, collective: &Collective) -> Blamed<()> {
        let (warp_index, lane) = (index / WARP_SIZE, index % WARP_SIZE);
        if mask & 1 << lane == 0 {
            return Err((index, FaultKind::LaneOutsideMask { mask, lane }.into()));
        }
        self.waiting_lanes[warp_index] |= 1 << lane;
        let first = index - lane;
        let members = &mut self.threads[first..];
        if self.waiting_lanes[warp_index] & mask != mask || warp::absent_lane(members, mask, collective).is_some() {
            return Ok(());
        }
        warp::complete(self.kernel, members, mask).map_err(|(lane, kind)| (first + lane, kind))?;
        if let Collective::Barrier = collective {
            self.memory.shared.order.pass_warp_barrier(warp_index, mask);
        }
        self.waiting_lanes[warp_index] &= !mask;
        self.ready.extend(lanes(mask).map(|lane| first + lane));
        Ok(())
    }

    /// Called when no thread can run and some have not exited.
    fn pass_barrier(&mut self) -> Blamed<()> {
        for (index, thread) in self.threads.iter().enumerate() {
            if let State::AtCollective { mask, collective } = thread.state {
                let lane = warp::absent_lane(&self.threads[index - index % WARP_SIZE..], mask, collective)
                    .expect("a collective completes when its last lane arrives");
                return Err((index, FaultKind::LaneNeverArrives { mask, lane }.into()));
            }
        }
        let waits = |thread: &Thread| matches!(thread.state, State::AtBlockBarrier);
        let first = self.threads.iter().position(waits).expect("some thread has not exited");
        let barrier = self.threads[first].next_instruction;
        let strays = |thread: &Thread| !waits(thread) || thread.next_instruction != barrier;
        if let Some(other_thread) = self.threads.iter().position(strays) {
            return Err((first, FaultKind::BarrierDivergence { other_thread }.into()));
        }
        for members in self.threads.chunks_mut(WARP_SIZE) {
            warp::resume(members, u32::MAX >> (WARP_SIZE - members.len()));
        }
        self.memory.shared.order.pass_block_barrier();
        Ok(())
    }
}
