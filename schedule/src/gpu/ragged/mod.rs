//! The scatter whose number of taps depends on data, so that the host cannot cut them into chunks: the owner computes.
//!
//! A warp owns a tile of the target's rows, and each of its threads one lane, with wide sums in shared memory. It walks,
//! in order, the items whose [`boxes`] meet its tile, and adds their taps that fall in it. So each element takes its
//! terms in the order in which they are written, and is rounded and stored once.

mod boxes;

use boxes::Boxes;

use super::rows::Rows;
use super::{WARP, digits, narrow, share, wide};
use crate::Unit;
use crate::loops::{Kernel, Place, Val};
use crate::rounds::Step;
use gatherfuse_ir::{Term, ValueId};

pub(super) fn schedule(unit: &Unit, value: ValueId, terms: &[Term]) -> Vec<Step> {
    let launch = |kernel: fn(&Rows) -> Kernel| unit.launch(|lowering| kernel(&Rows::new(lowering, value, terms)));
    vec![launch(boxes::schedule), launch(add)]
}

/// A tile's sides. It extends along the last axes, at most three, that the taps of one item move along.
fn sides(rows: &Rows, all: &[Boxes]) -> Vec<i64> {
    let axes = || (0..rows.dims.len()).rev();
    let moves = |&axis: &usize| all.iter().any(|boxes| boxes.moves_along(rows.dims[axis]));
    let mut long: Vec<_> = axes().filter(moves).take(3).collect();
    if long.is_empty() {
        long.extend(axes().next());
    }
    let shapes: [&[i64]; 4] = match rows.has_lanes() {
        true => [&[], &[64], &[8, 8], &[4, 4, 4]],
        false => [&[], &[256], &[16, 16], &[8, 8, 8]],
    };
    let mut sides = vec![1; rows.dims.len()];
    long.iter().zip(shapes[long.len()]).for_each(|(&axis, &side)| sides[axis] = side);
    sides
}

fn add<'b>(rows: &Rows<'_, 'b>) -> Kernel {
    let (b, dtype, (all, inter_launch_bytes)) = (rows.lowering.b, rows.prim.dtype(), Boxes::of(rows));
    let sides: Vec<_> = sides(rows, &all).into_iter().map(|side| b.int(side)).collect();
    let tiled = rows.sizes.iter().zip(&sides).map(|(size, &side)| size.div_ceil(side));
    let grid: Vec<_> = tiled.chain([rows.lanes.div_ceil(WARP)]).collect();
    let place = digits(b, b.place(Place::Task), &grid);
    let corner: Vec<_> = place.iter().zip(&sides).map(|(&at, &side)| at * side).collect();
    let (thread, first_lane) = (b.place(Place::Thread), place[sides.len()] * WARP);
    let (lanes, area) = (narrow((rows.lanes - first_lane).min(WARP)), b.product(sides.clone()));

    // An odd pitch puts one lane of neighbouring rows in different banks.
    let pitch = (rows.lanes.min(WARP) | 1) * rows.prim.bytes();
    let sums = b.shared(area * pitch);
    let sum_at = |row: Val<'b>, lane: Val<'b>| sums + row * narrow(pitch) + lane * rows.prim.bytes();
    let for_sums = |body: &dyn Fn(Val<'b>, Val<'b>)| {
        let most_lanes = narrow(rows.lanes.min(WARP));
        share(b, narrow(area) * most_lanes, 0..WARP, |number| {
            let (row, lane) = rows.row_and_lane(number, narrow(area), most_lanes);
            b.when_unhoisted(lane.lt(lanes), || body(row, lane));
        })
    };
    for_sums(&|row, lane| b.store(dtype, sum_at(row, lane), 0, rows.empty()));
    b.barrier();

    let tile: Vec<_> = corner.iter().zip(&sides).map(|(&start, &side)| start..start + side).collect();
    for boxes in &all {
        boxes.for_leaves_that_meet(&tile, &|leaf| {
            b.when_unhoisted(thread.lt(lanes), || {
                rows.bind_lane(boxes.term, first_lane + wide(thread));
                boxes.for_taps(leaf, &|index| {
                    let offsets = || index.iter().zip(&corner).map(|(&at, &start)| at - start).zip(&sides);
                    b.when(b.all(offsets().map(|(offset, &side)| offset.within(0, side))), || {
                        let row =
                            offsets().fold(b.int32(0), |row, (offset, &side)| row * narrow(side) + narrow(offset));
                        let sum = sum_at(row, thread);
                        b.store(dtype, sum, 0, rows.added(boxes.term, b.load(dtype, sum, 0)));
                    });
                });
            });
        });
    }

    b.barrier();
    for_sums(&|row, lane| {
        let offsets = digits(b, row, &Vec::from_iter(sides.iter().copied().map(narrow)));
        let index: Vec<_> = corner.iter().zip(offsets).map(|(&start, offset)| start + wide(offset)).collect();
        rows.store(&index, first_lane + wide(lane), b.load(dtype, sum_at(row, lane), 0));
    });
    b.finish(rows.name("tiles"), b.product(grid), b.int(WARP), inter_launch_bytes)
}
