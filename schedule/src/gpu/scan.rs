//! The schedule of a scan: a thread for each line. A long scan has been cut into many.

use super::plain::for_threads;
use crate::loops::Kernel;
use crate::lower::Lowering;
use crate::scan::Walk;
use gatherfuse_ir::{Scan, ValueId};

pub(super) fn schedule(lowering: &Lowering, value: ValueId, scan: &Scan) -> Kernel {
    let mut grid = lowering.sizes(value);
    grid[scan.dim] = grid[scan.dim].min(1);
    for_threads(lowering, value, (&scan.axes, &grid), || Walk { lowering, value, scan }.one_line())
}
