//! Warp-synchronous instructions: who has arrived, and the exchange of values once all have.
//!
//! `members` starts at lane 0 of the warp. A member mask is read strictly: a lane that has exited,
//! or that lies past the end of the block, has not arrived.

use super::block::Blamed;
use super::thread::{State, Thread};
use crate::error::{Checked, FaultKind, fault};
use crate::instruction::Collective;
use crate::kernel::{Kernel, WARP_SIZE};
use crate::semantics::warp::lanes;

/// A lane of the mask that does not wait at a matching instruction with the same mask.
pub(super) fn absent_lane(members: &[Thread], mask: u32, wanted: &Collective) -> Option<usize> {
    lanes(mask).find(|&lane| match members.get(lane).map(|thread| thread.state) {
        Some(State::AtCollective { mask: other, collective }) => other != mask || !collective.meets(wanted),
        _ => true,
    })
}

/// What the lanes bring. All of it is read before any result is written.
#[derive(Default)]
struct Offers {
    values: [u64; WARP_SIZE],
    ballot: u32,
}

pub(super) fn complete(kernel: &Kernel, members: &mut [Thread], mask: u32) -> Blamed<()> {
    let mut offers = Offers::default();
    for lane in lanes(mask) {
        offers.collect(kernel, &mut members[lane], lane).map_err(|kind| (lane, kind))?;
    }
    for lane in lanes(mask) {
        offers.deliver(kernel, &mut members[lane], lane, mask).map_err(|kind| (lane, kind))?;
    }
    resume(members, mask);
    Ok(())
}

/// Frees waiting lanes, all of which have now spent as long as the slowest.
pub(super) fn resume(members: &mut [Thread], mask: u32) {
    let slowest = lanes(mask).fold(0, |slowest, lane| members[lane].elapsed.max(slowest));
    for lane in lanes(mask) {
        members[lane].elapsed = slowest;
        members[lane].state = State::Ready;
    }
}

fn awaited(thread: &Thread) -> Collective {
    match thread.state {
        State::AtCollective { collective, .. } => *collective,
        _ => unreachable!("every lane of the mask has arrived"),
    }
}

impl Offers {
    fn collect(&mut self, kernel: &Kernel, thread: &mut Thread, lane: usize) -> Checked<()> {
        let collective = awaited(thread);
        let registers = thread.registers.open(kernel);
        match collective {
            Collective::Barrier => {}
            Collective::Shuffle { value, .. } | Collective::Match { value, .. } => {
                self.values[lane] = registers.read(value)?
            }
            Collective::Vote { condition, .. } => self.ballot |= u32::from(registers.holds(condition)?) << lane,
        }
        Ok(())
    }

    fn deliver(&self, kernel: &Kernel, thread: &mut Thread, own_lane: usize, mask: u32) -> Checked<()> {
        let collective = awaited(thread);
        let mut registers = thread.registers.open(kernel);
        match collective {
            Collective::Barrier => {}
            Collective::Shuffle { mode, result, in_range, lane, bounds, .. } => {
                let source = mode.source(own_lane, registers.read(lane)?, registers.read(bounds)?);
                let lane = source.unwrap_or(own_lane);
                if mask & 1 << lane == 0 {
                    return fault(FaultKind::LaneOutsideMask { mask, lane });
                }
                registers.write(result, self.values[lane]);
                registers.write(in_range, source.is_some().into());
            }
            Collective::Match { result, .. } => {
                let peers = lanes(mask).filter(|&lane| self.values[lane] as u32 == self.values[own_lane] as u32);
                registers.write(result, peers.map(|lane| 1 << lane).sum());
            }
            Collective::Vote { mode, result, .. } => registers.write(result, mode.outcome(self.ballot, mask)),
        }
        Ok(())
    }
}
