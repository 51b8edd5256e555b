//! The schedule of a scan. A task takes a run of lines. Where they are neighbours in memory, it takes a tile side by side.

use super::{wanted_tasks, workers};
use crate::loops::{Kernel, Place, Val};
use crate::lower::Lowering;
use crate::scan::{Carry, Walk};
use gatherfuse_ir::{Scan, ValueId};

const TILE: i64 = 256;
const CARRY_BYTES: i64 = 16;

pub(super) fn schedule<'b>(lowering: &Lowering<'b>, value: ValueId, scan: &Scan) -> Kernel {
    let (b, walk, sizes, last) =
        (lowering.b, Walk { lowering, value, scan }, lowering.sizes(value), scan.axes.len() - 1);
    let mut grid = sizes.clone();
    grid[last] = sizes[last].div_ceil(TILE);
    grid[scan.dim] = sizes[scan.dim].min(1);
    let (count, workers) = (b.product(grid.clone()), workers(b, b.product(sizes.clone())));
    let per_task = count.div_ceil(wanted_tasks(workers));
    let first = b.place(Place::Task) * per_task;
    b.for_each(first..(first + per_task).min(count), |number| {
        let place = number.digits(&grid);
        scan.axes.iter().zip(&place).for_each(|(&axis, &at)| lowering.bind(axis, at));
        if scan.dim == last {
            return walk.one_line();
        }
        let (carries, start, left) = (b.scratch(b.int(TILE * CARRY_BYTES)), walk.start(), place[last] * TILE);
        let for_lines = |update: &dyn Fn(Carry<'b>) -> Carry<'b>| {
            let line = |at: Val<'b>| {
                lowering.bind(scan.axes[last], at);
                let address = (carries - left * CARRY_BYTES) + at * CARRY_BYTES;
                let load = |like: Val<'b>, offset| b.load(like.ty().prim.dtype(), address, offset);
                let Carry { so_far, extra } =
                    update(Carry { so_far: load(start.so_far, 0), extra: load(start.extra, 8) });
                [(so_far, 0), (extra, 8)]
                    .into_iter()
                    .for_each(|(it, offset)| b.store(it.ty().prim.dtype(), address, offset, it));
            };
            b.for_each(left..(left + TILE).min(sizes[last]), line);
        };
        for_lines(&|_| start);
        walk.lines(&for_lines);
    });
    b.finish(lowering.name(&[value]), count.div_ceil(per_task), workers, b.int(0))
}
