//! The schedule of a scan: a thread for each line. A long scan has been cut into many.

use super::plain::MAP_THREADS;
use super::{digits, wide};
use crate::loops::{Kernel, Place};
use crate::lower::Lowering;
use crate::scan::Walk;
use gatherfuse_ir::{Scan, ValueId};

pub(super) fn schedule(lowering: &Lowering, value: ValueId, scan: &Scan) -> Kernel {
    let (b, mut grid) = (lowering.b, lowering.sizes(value));
    grid[scan.dim] = grid[scan.dim].min(1);
    let (lines, line) = (b.product(grid.clone()), b.place(Place::Task) * MAP_THREADS + wide(b.place(Place::Thread)));
    b.when_unhoisted(line.lt(lines), || {
        scan.axes.iter().zip(digits(b, line, &grid)).for_each(|(&axis, at)| lowering.bind(axis, at));
        Walk { lowering, value, scan }.one_line();
    });
    b.finish(lowering.name(&[value]), lines.div_ceil(MAP_THREADS), b.int(MAP_THREADS), b.int(0))
}
