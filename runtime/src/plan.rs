//! The memory of a call, from its shapes and options: what a plan reports is what a launch lays out.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use gatherfuse_ir::{Graph, Scalar};
use gatherfuse_schedule::loops::{Input, Measured};
use gatherfuse_schedule::{Program, Target, UPLOAD_WORDS};

use crate::Error;
use crate::bound::{Addresses, Bound, Extent, MAX_ELEMENTS};
use crate::executable::Executable;
use crate::view::Layout;

/// Every part of the workspace starts on a boundary of this many bytes.
const ALIGNMENT: usize = 128;

/// Gives the address of this many new bytes.
pub(crate) type Allocate<'a> = dyn FnMut(usize) -> Result<usize, Error> + 'a;

/// The memory that a call takes, besides its inputs.
///
/// It does not count what the first call of a variant spends on compiling it and on starting threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// All outputs together.
    pub output_bytes: usize,
    /// All else, which is freed when the call returns.
    pub workspace_bytes: usize,
}

impl Plan {
    pub(crate) fn new(bound: &Bound, workspace_bytes: usize) -> Plan {
        Plan { output_bytes: bound.outputs.iter().map(|extent| extent.bytes() as usize).sum(), workspace_bytes }
    }
}

/// The parts of a workspace, as offsets from its start. On a GPU, the tables of lists come first.
pub(crate) struct Workspace<'p> {
    graph: &'p Graph,
    /// What sized it, for each kernel of the program.
    pub launches: Vec<Measured<'p>>,
    /// On a CPU, the most threads of a launch.
    pub threads: usize,
    stored: Vec<(Extent, u128)>,
    inter_launch: u128,
    scratch: u128,
    /// With slack to align the start.
    pub bytes: u128,
}

fn aligned(bytes: u128) -> u128 {
    bytes.checked_next_multiple_of(ALIGNMENT as u128).unwrap_or(u128::MAX)
}

/// The distance from one worker's scratch memory to the next's.
pub(crate) fn scratch_stride(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

/// The bytes of the tables of a call's lists. A launch's spilled arguments come after them.
pub(crate) fn list_bytes(bound: &Bound) -> usize {
    8 * bound.table_words.next_multiple_of(UPLOAD_WORDS)
}

/// What the uploads of a call write.
fn table_bytes(program: &Program, bound: &Bound) -> usize {
    program.upload.as_ref().map_or(0, |_| list_bytes(bound) + 8 * program.spilled_words.next_multiple_of(UPLOAD_WORDS))
}

/// The size of a workspace that holds the tables alone.
pub(crate) fn least_workspace(program: &Program, bound: &Bound) -> usize {
    let bytes = table_bytes(program, bound);
    if bytes == 0 { 0 } else { bytes + ALIGNMENT }
}

/// Where the first part is, in a workspace at `address`.
pub(crate) fn start(address: usize) -> usize {
    address.next_multiple_of(ALIGNMENT)
}

/// Places buffers, given their bytes and lifetimes, so that two overlap only if their lifetimes do not.
///
/// The largest goes first, and each takes the lowest gap that fits.
fn pack(buffers: &[(u128, &RangeInclusive<usize>)]) -> Vec<Range<u128>> {
    let mut order = Vec::from_iter(0..buffers.len());
    order.sort_by_key(|&buffer| Reverse(buffers[buffer].0));
    let mut places = vec![0..0; buffers.len()];
    // `order[..count]` is those that have a place, lowest first.
    for count in 0..order.len() {
        let (buffer, mut start) = (order[count], 0u128);
        let (bytes, lifetime) = buffers[buffer];
        for &other in &order[..count] {
            let coexists = buffers[other].1.start() <= lifetime.end() && lifetime.start() <= buffers[other].1.end();
            if coexists && places[other].start < start.saturating_add(bytes) {
                start = start.max(places[other].end);
            }
        }
        places[buffer] = start..start.saturating_add(bytes);
        let position = order[..count].partition_point(|&other| places[other].start <= start);
        order[position..=count].rotate_right(1);
    }
    places
}

impl<'p> Workspace<'p> {
    pub fn new(Executable { prepared, program, stages, .. }: &'p Executable, bound: &Bound) -> Self {
        let graph = &prepared.graph;
        let mut end: u128 = 0;
        let mut reserve = |bytes: u128| {
            let start = end;
            end = end.saturating_add(aligned(bytes));
            start
        };
        reserve(table_bytes(program, bound) as u128);
        let extents = Vec::from_iter(stages.iter().map(|&(id, _)| Extent::of(graph, &bound.bindings, id)));
        let buffers = extents.iter().zip(stages).map(|(extent, (_, lifetime))| (aligned(extent.bytes()), lifetime));
        let places = pack(&Vec::from_iter(buffers));
        let first = reserve(places.iter().map(|place| place.end).max().unwrap_or(0));
        let stored: Vec<_> =
            extents.into_iter().zip(places.iter().map(|place| first.saturating_add(place.start))).collect();
        let (mut inter_launch, mut scratch, mut threads) = (0, 0, 1);
        let answer = |input| match input {
            Input::Stride(id, dim) if let Some((extent, _)) = stored.iter().find(|(extent, _)| extent.value == id) => {
                Scalar::I64(Layout::row_major(extent.dtype, 0, &extent.shape).byte_stride(dim))
            }
            _ => bound.answer(input, Addresses::default()),
        };
        let launches: Vec<_> = program.kernels.iter().map(|kernel| kernel.measure(answer)).collect();
        for geometry in launches.iter().map(Measured::geometry).chain(program.last_chunks(&answer)) {
            inter_launch = inter_launch.max(geometry.inter_launch_bytes as u128);
            // A GPU's scratch is its shared memory.
            let workers = if program.target == Target::Cpu { geometry.workers.min(geometry.tasks) } else { 0 };
            scratch = scratch.max(scratch_stride(geometry.scratch_bytes) as u128 * workers as u128);
            threads = threads.max(workers);
        }
        let (inter_launch, scratch) = (reserve(inter_launch), reserve(scratch));
        let bytes = if end == 0 { 0 } else { end.saturating_add(ALIGNMENT as u128) };
        Workspace { graph, launches, threads, stored, inter_launch, scratch, bytes }
    }

    /// Its size, if it is within `budget` and could ever be allocated.
    pub fn size_within(&self, budget: Option<usize>) -> Result<usize, Error> {
        let largest = self.stored.iter().rev().max_by_key(|(extent, _)| extent.bytes());
        match (budget, largest) {
            (Some(budget), Some((extent, _))) if self.bytes > budget as u128 => Err(Error::OverBudget {
                needed: self.bytes,
                budget,
                value: self.graph[extent.value].name.clone(),
                value_bytes: extent.bytes(),
            }),
            _ if self.bytes > 8 * MAX_ELEMENTS => {
                Err(Error::Allocation { bytes: self.bytes, purpose: "the workspace".into() })
            }
            _ => Ok(self.bytes as usize),
        }
    }

    /// Places the intermediates in memory that starts at `address`. Gives the addresses of the inter-launch
    /// workspace and the scratch.
    pub fn lay_out(&self, address: usize, bound: &mut Bound) -> (usize, usize) {
        let at = |offset: u128| start(address) + offset as usize;
        for (extent, offset) in &self.stored {
            bound.place(extent.value, Layout::row_major(extent.dtype, at(*offset), &extent.shape));
        }
        (at(self.inter_launch), at(self.scratch))
    }
}

#[cfg(test)]
mod tests {
    use super::pack;

    #[test]
    fn a_chain_takes_two_buffers() {
        let lifetimes = Vec::from_iter((0..6).map(|step| step..=step + 1));
        let places = pack(&Vec::from_iter(lifetimes.iter().map(|lifetime| (10, lifetime))));
        assert_eq!(Vec::from_iter(places.iter().map(|place| place.start)), [0, 10, 0, 10, 0, 10]);
    }

    #[test]
    fn buffers_that_live_together_never_overlap() {
        let mut state = 1u64;
        let mut below = |limit: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            ((state >> 33) % limit) as usize
        };
        for _ in 0..500 {
            let lifetimes =
                Vec::from_iter((0..12).map(|_| (below(10), below(4))).map(|(first, more)| first..=first + more));
            let buffers = Vec::from_iter(lifetimes.iter().map(|lifetime| (below(9) as u128, lifetime)));
            let places = pack(&buffers);
            assert!(places.iter().zip(&buffers).all(|(place, buffer)| place.end - place.start == buffer.0));
            for step in 0..13 {
                let live = places.iter().zip(&lifetimes).filter(|(_, lifetime)| lifetime.contains(&step));
                let mut bytes = Vec::from_iter(live.flat_map(|(place, _)| place.clone()));
                bytes.sort();
                assert!(bytes.is_sorted_by(|a, b| a < b), "{buffers:?} at {places:?}");
            }
        }
    }
}
