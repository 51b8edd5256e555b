//! The memory of a call, from its shapes and options: what a plan reports is what a launch lays out.

use gatherfuse_ir::Scalar;
use gatherfuse_schedule::loops::{Input, Measured};
use gatherfuse_schedule::{Prepared, Program, Target, UPLOAD_WORDS};

use crate::Error;
use crate::bound::{Bound, Context, Extent, MAX_ELEMENTS};
use crate::view::Layout;

/// Every part of the workspace starts on a boundary of this many bytes.
const ALIGNMENT: usize = 128;

/// The bytes that a GPU's schedule may fill with tables. They are the same on every GPU, as they place the cuts in a sum.
pub(crate) const ROOM: usize = 112 << 20;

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
    /// What sized it, for each kernel of the program.
    pub launches: Vec<Measured<'p>>,
    stored: Vec<(Extent, u128)>,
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

/// What the uploads of a call write.
fn table_bytes(program: &Program, bound: &Bound) -> usize {
    program.upload.as_ref().map_or(0, |_| 8 * bound.table_words.next_multiple_of(UPLOAD_WORDS))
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

impl<'p> Workspace<'p> {
    pub fn new(prepared: &Prepared, program: &'p Program, bound: &Bound, threads: usize) -> Self {
        let mut end: u128 = 0;
        let mut reserve = |bytes: u128| {
            let start = end;
            end = end.saturating_add(aligned(bytes));
            start
        };
        reserve(table_bytes(program, bound) as u128);
        let place = |id| {
            let extent = Extent::of(&prepared.graph, &bound.bindings, id);
            let offset = reserve(extent.bytes());
            (extent, offset)
        };
        let stored: Vec<_> = prepared.stored().map(place).collect();
        let (mut exchange, mut scratch) = (0, 0);
        let answer = |input| match input {
            Input::Stride(id, dim) if let Some((extent, _)) = stored.iter().find(|(extent, _)| extent.value == id) => {
                Scalar::I64(Layout::row_major(extent.dtype, 0, &extent.shape).byte_stride(dim))
            }
            _ => bound.answer(input, Context { threads, ..Context::default() }),
        };
        let launches: Vec<_> = program.kernels.iter().map(|kernel| kernel.measure(answer)).collect();
        for geometry in launches.iter().map(Measured::geometry) {
            exchange = exchange.max(geometry.inter_launch_bytes as u128);
            // A GPU's scratch is its shared memory.
            let workers = if program.target == Target::Cpu { geometry.workers.min(geometry.tasks) } else { 0 };
            scratch = scratch.max(scratch_stride(geometry.scratch_bytes) as u128 * workers as u128);
        }
        let (exchange, scratch) = (reserve(exchange), reserve(scratch));
        let bytes = if end == 0 { 0 } else { end.saturating_add(ALIGNMENT as u128) };
        Workspace { launches, stored, exchange, scratch, bytes }
    }

    /// Its size, if it is within `budget` and could ever be allocated.
    pub fn size_within(&self, budget: Option<usize>, prepared: &Prepared) -> Result<usize, Error> {
        let largest = self.stored.iter().rev().max_by_key(|(extent, _)| extent.bytes());
        match (budget, largest) {
            (Some(budget), Some((extent, _))) if self.bytes > budget as u128 => Err(Error::OverBudget {
                needed: self.bytes,
                budget,
                value: prepared.graph[extent.value].name.clone(),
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
        let at = |offset: u128| start(address) + offset as usize;
        for (extent, offset) in &self.stored {
            bound.place(extent.value, Layout::row_major(extent.dtype, at(*offset), &extent.shape));
        }
        (at(self.exchange), at(self.scratch))
    }
}
