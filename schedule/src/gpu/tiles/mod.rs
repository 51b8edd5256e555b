//! The scatter in which a block owns a tile of the target, in shared memory. It serves where data sets the number of
//! taps, so that the host cannot cut them into chunks, and where a plane of the target has few tiles.
//!
//! A block walks, in order, the [`taps`] that may meet its tile, with a thread for each, and adds those that do to its
//! [`sums`]. Where tiles are too few to fill a GPU, each has several *copies* that share the taps, and a last launch adds
//! those up in order.

mod boxes;
pub(super) mod nests;
mod sums;
mod taps;
mod tiling;

use boxes::Boxes;
use nests::Nests;
use sums::Sums;
use taps::Taps;
pub(crate) use tiling::TILE_BYTES;
use tiling::Tiling;

use super::plain::MAP_THREADS;
use super::rows::Rows;
use super::{digits, wide};
use crate::Unit;
use crate::loops::{Kernel, Place};
use crate::reduce::ExactSum;
use crate::rounds::Step;
use gatherfuse_ir::{Reduction, Term, ValueId};

/// The sums of a scatter that `is_crowded` have twice the precision.
pub(super) fn schedule(unit: &Unit, value: ValueId, terms: &[Term], is_crowded: bool) -> Vec<Step> {
    let nests = Nests::new(&unit.graph, value, terms);
    let launch = |kernel: fn(&Tiling) -> Kernel| {
        unit.launch(|lowering| kernel(&Tiling::new(Rows::new(lowering, value, terms), &nests, is_crowded)))
    };
    (!nests.is_counted).then(|| launch(boxes::schedule)).into_iter().chain([launch(add), launch(join)]).collect()
}

fn add(tiling: &Tiling) -> Kernel {
    let (b, (all, bytes)) = (tiling.rows.lowering.b, Boxes::of(tiling));
    let tile = tiling.tile(b.place(Place::Task));
    let (sums, taps) = (Sums::new(tiling, &tile), Taps::new(tiling, &tile));
    for boxes in &all {
        taps.for_each(boxes, &|step| sums.add(taps.block, boxes, step));
    }
    sums.write();
    b.finish(tiling.rows.name("tiles"), tiling.blocks, b.int(tiling.threads), bytes)
}

/// A thread takes an element.
fn join(tiling: &Tiling) -> Kernel {
    let (rows, b) = (&tiling.rows, tiling.rows.lowering.b);
    let (element, count) =
        (b.place(Place::Task) * MAP_THREADS + wide(b.place(Place::Thread)), rows.count() * rows.lanes);
    b.when_unhoisted(element.lt(count), || {
        let part = |copy| b.read(rows.prim.dtype(), tiling.copied(copy, element), b.boolean(true));
        let total = if rows.lowering.joiner(rows.value) == Reduction::Sum {
            let total = ExactSum::new(b, rows.prim);
            b.repeat(tiling.copies, |copy| total.add(part(copy)));
            total.result()
        } else {
            let total = b.cell(rows.empty());
            b.repeat(tiling.copies, |copy| total.update(|total| rows.join(total, part(copy))));
            total.get()
        };
        let (row, lane) = rows.row_and_lane(element, rows.count(), rows.lanes);
        rows.store(&digits(b, row, &rows.sizes), lane, total);
    });
    let tasks = tiling.copies.gt(1).select(count.div_ceil(MAP_THREADS), 0);
    b.finish(rows.name("join"), tasks, b.int(MAP_THREADS), tiling.copied_bytes)
}
