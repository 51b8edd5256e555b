//! Counts what a launch would ask of a GPU, so that a schedule can be judged without one. None of it is a time.
//!
//! Threads run apart, and each leaves a trace of its jumps and accesses. A warp's traces are then replayed in lockstep:
//! the lanes that are at the lowest instruction take it together, which is where structured code converges again.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::error::Space;
use crate::instruction::{Collective, Instruction, Operation, Slot};
use crate::kernel::{Kernel, WARP_SIZE};

const SECTOR_BYTES: u64 = 32;
const LINE_BYTES: u64 = 128;
const BANKS: u64 = 32;
const BANK_BYTES: u64 = 4;

/// A *request* is one warp's execution of a load, a store or an atomic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Profile {
    pub blocks: u64,
    pub warps: u64,
    pub warp_instructions: u64,
    /// The lanes that took part in those, summed.
    pub active_lanes: u64,
    /// Those to global memory, and the 32-byte sectors and 128-byte lines that each touches, summed.
    pub requests: u64,
    pub sectors: u64,
    pub lines: u64,
    /// The passes through shared memory beyond those that the requests' distinct words need.
    pub bank_conflicts: u64,
    /// The most global memory that one block touches, in whole sectors.
    pub block_bytes: u64,
    /// The warps' working sets, summed. A warp's is the most lines at a time that it is loading, or has loaded and will
    /// load again, in bytes: what a cache must hold for it to fetch none twice.
    pub working_sets: u64,
    /// The most global loads that one warp waits for, one after another. A load waits for what its address needs, for
    /// the conditions of earlier branches, and for all that was used before a barrier or in an earlier step of a loop.
    pub load_chain: u64,
}

/// An instruction that jumped, returned or accessed memory.
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub instruction: usize,
    pub address: u64,
}

impl Profile {
    /// Takes in a block, given the trace of each thread.
    pub(super) fn add_block(&mut self, kernel: &Kernel, traces: &[&[Event]]) {
        let mut touched = HashSet::new();
        traces.chunks(WARP_SIZE).for_each(|warp| self.add_warp(kernel, warp, &mut touched));
        self.blocks += 1;
        self.block_bytes = self.block_bytes.max(touched.len() as u64 * SECTOR_BYTES);
    }

    fn add_warp(&mut self, kernel: &Kernel, traces: &[&[Event]], touched: &mut HashSet<u64>) {
        const EXITED: usize = usize::MAX;
        let mut lanes = Vec::from_iter(traces.iter().map(|trace| (0, trace.iter().peekable())));
        let (mut chain, mut addresses) = (Chain { depths: vec![0; kernel.literals.len()], floor: 0, used: 0 }, vec![]);
        // For each line, the first and the last request that loaded it.
        let mut lifetimes = HashMap::new();
        while let Some(at) = lanes.iter().map(|&(at, _)| at).min().filter(|&at| at != EXITED) {
            let instruction = &kernel.instructions[at];
            addresses.clear();
            for (next, trace) in lanes.iter_mut().filter(|(next, _)| *next == at) {
                let event = trace.next_if(|event| event.instruction == at);
                addresses.extend(event.map(|event| event.address));
                self.active_lanes += 1;
                *next = match (event, &instruction.operation) {
                    (Some(_), &Operation::Branch(target)) => target,
                    (Some(_), Operation::Return) => EXITED,
                    _ => at + 1,
                };
            }
            self.warp_instructions += 1;
            let access = instruction.operation.access().filter(|_| !addresses.is_empty());
            match access.map(|(address, size)| (address.space, size as u64)) {
                Some((Space::Global, size)) => {
                    let [sectors, lines] = [SECTOR_BYTES, LINE_BYTES].map(|unit| units(&addresses, size, unit));
                    self.requests += 1;
                    self.sectors += sectors.len() as u64;
                    self.lines += lines.len() as u64;
                    for line in lines.into_iter().filter(|_| matches!(instruction.operation, Operation::Load(_))) {
                        lifetimes.entry(line).or_insert([self.requests; 2])[1] = self.requests;
                    }
                    touched.extend(sectors);
                }
                Some((_, size)) => self.bank_conflicts += conflicts(&units(&addresses, size, BANK_BYTES)),
                None => {}
            }
            chain.take(at, instruction, access.is_some_and(|(address, _)| address.space == Space::Global));
        }
        self.warps += 1;
        self.working_sets += most_at_once(lifetimes.into_values()) * LINE_BYTES;
        self.load_chain = self.load_chain.max(chain.used);
    }
}

/// The most of some inclusive ranges that share a point.
fn most_at_once(ranges: impl Iterator<Item = [u64; 2]>) -> u64 {
    let mut changes = Vec::from_iter(ranges.flat_map(|[first, last]| [(first, 1), (last + 1, -1)]));
    changes.sort_unstable();
    let counts = changes.into_iter().scan(0u64, |count, (_, change)| {
        *count = count.strict_add_signed(change);
        Some(*count)
    });
    counts.max().unwrap_or(0)
}

/// The numbers of the `unit`s of memory that some accesses of `size` touch.
fn units(addresses: &[u64], size: u64, unit: u64) -> BTreeSet<u64> {
    addresses.iter().flat_map(|address| address / unit..=(address + size - 1) / unit).collect()
}

fn conflicts(words: &BTreeSet<u64>) -> u64 {
    let mut counts = [0; BANKS as usize];
    words.iter().for_each(|word| counts[(word % BANKS) as usize] += 1);
    counts.into_iter().max().unwrap_or(0) - (words.len() as u64).div_ceil(BANKS)
}

/// How many global loads in a row lie behind each of a warp's registers.
struct Chain {
    depths: Vec<u64>,
    /// What every later instruction waits for, and the most that any has waited for.
    floor: u64,
    used: u64,
}

impl Chain {
    fn take(&mut self, at: usize, Instruction { guard, operation, .. }: &Instruction, is_global: bool) {
        let (sources, results) = operands(operation);
        let sources = sources.into_iter().chain(guard.map(|guard| guard.predicate));
        let depth = sources.map(|slot| self.depths[slot as usize]).fold(self.floor, u64::max);
        self.used = self.used.max(depth);
        results.into_iter().for_each(|slot| self.depths[slot as usize] = depth + u64::from(is_global));
        match *operation {
            Operation::Branch(target) if target > at => self.floor = depth,
            Operation::Branch(_) | Operation::BlockBarrier => self.floor = self.used,
            _ => {}
        }
    }
}

/// The slots that an operation reads, and those that it writes.
fn operands(operation: &Operation) -> (Vec<Slot>, Vec<Slot>) {
    match *operation {
        Operation::Move(to, a) | Operation::Unary(to, a, _) | Operation::Convert(to, a, _) => (vec![a], vec![to]),
        Operation::Binary(to, sources, _) | Operation::Divide(to, sources, _) => (sources.into(), vec![to]),
        Operation::Ternary(to, sources, _) => (sources.into(), vec![to]),
        Operation::Unpack { halves, source, .. } => (vec![source], halves.into()),
        Operation::Load(ref load) => (vec![load.address.base], load.slots[..load.count.into()].into()),
        Operation::Store(ref store) => ([&store.slots[..store.count.into()], &[store.address.base]].concat(), vec![]),
        Operation::Atomic(ref it) => ([&it.operands[..], &[it.address.base]].concat(), vec![it.result]),
        Operation::Warp { collective: Collective::Shuffle { result, value, lane, .. }, .. } => {
            (vec![value, lane], vec![result])
        }
        Operation::Warp { collective: Collective::Match { result, value }, .. } => (vec![value], vec![result]),
        Operation::Warp { collective: Collective::Vote { result, condition, .. }, .. } => {
            (vec![condition.predicate], vec![result])
        }
        _ => (vec![], vec![]),
    }
}
