//! The memory of a call, from its shapes and options: what a plan reports is what a launch lays out.

use gatherfuse_ir::ValueId;
use gatherfuse_ir::schedule::{Prepared, Program, Target};

use crate::Error;
use crate::bind::{Bound, Context, Extent, MAX_ELEMENTS};
use crate::view::Layout;

/// Every part of the workspace starts on a boundary of this many bytes.
const ALIGNMENT: usize = 128;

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

/// The parts of a workspace, as offsets from its start.
pub(crate) struct Workspace {
    stored: Vec<(ValueId, Extent, u128)>,
    exchange: u128,
    scratch: u128,
    /// With room to align the start.
    pub bytes: u128,
}

fn aligned(bytes: u128) -> u128 {
    bytes.checked_next_multiple_of(ALIGNMENT as u128).unwrap_or(u128::MAX)
}

/// The distance from one worker's scratch memory to the next's.
pub(crate) fn scratch_stride(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

impl Workspace {
    pub fn new(prepared: &Prepared, program: &Program, bound: &Bound, threads: usize) -> Workspace {
        let mut end: u128 = 0;
        let mut reserve = |bytes: u128| {
            let start = end;
            end = end.saturating_add(aligned(bytes));
            start
        };
        let place = |id| {
            let extent = Extent::of(&prepared.graph, &bound.bindings, id);
            let offset = reserve(extent.bytes());
            (id, extent, offset)
        };
        let stored = prepared.stored().map(place).collect();
        let (mut exchange, mut scratch) = (0, 0);
        for kernel in &program.kernels {
            let geometry =
                kernel.evaluate(|input| bound.answer(input, Context { threads, ..Context::default() })).geometry;
            exchange = exchange.max(geometry.exchange_bytes as u128);
            // A GPU's scratch is its shared memory.
            let workers = if program.target == Target::Cpu { geometry.workers.min(geometry.tasks) } else { 0 };
            scratch = scratch.max(scratch_stride(geometry.scratch_bytes) as u128 * workers as u128);
        }
        let (exchange, scratch) = (reserve(exchange), reserve(scratch));
        Workspace { stored, exchange, scratch, bytes: if end == 0 { 0 } else { end.saturating_add(ALIGNMENT as u128) } }
    }

    /// Its size, if it is within `budget` and could ever be allocated.
    pub fn size_within(&self, budget: Option<usize>, prepared: &Prepared) -> Result<usize, Error> {
        let largest = self.stored.iter().rev().max_by_key(|(_, extent, _)| extent.bytes());
        match (budget, largest) {
            (Some(budget), Some((id, extent, _))) if self.bytes > budget as u128 => Err(Error::OverBudget {
                needed: self.bytes,
                budget,
                value: prepared.graph[*id].name.clone(),
                value_bytes: extent.bytes(),
            }),
            _ if self.bytes > 8 * MAX_ELEMENTS => {
                Err(Error::Allocation { bytes: self.bytes, purpose: "the workspace".into() })
            }
            _ => Ok(self.bytes as usize),
        }
    }

    /// Places the intermediates in memory that starts at `address`. Gives the addresses of the exchange and the scratch.
    pub fn lay_out(&self, address: usize, bound: &mut Bound) -> (usize, usize) {
        let at = |offset: u128| address.next_multiple_of(ALIGNMENT) + offset as usize;
        for (id, extent, offset) in &self.stored {
            bound.place(*id, Layout::row_major(extent.dtype, at(*offset), &extent.shape));
        }
        (at(self.exchange), at(self.scratch))
    }
}
