//! Sums weighted rows, as a contraction or a stencil does.

use std::marker::PhantomData;

use super::vector::{Vector, block_starts, pointer};
use crate::interface::{LANES, ListedRow, ListedRows, MAX_LEVELS, Rows};

/// `V` holds all the lanes.
#[inline(always)]
pub unsafe fn sum<V: Vector>(rows: &Rows<i64>) {
    let mut sums = V::load(rows.sums);
    for step in 0..rows.steps {
        let weight = V::splat(pointer::<f32>(rows.weights + step * rows.weight_stride).read_unaligned());
        sums = sums.add(weight.mul(V::load(rows.first + step * rows.stride)));
    }
    sums.store(rows.sums);
}

#[inline(always)]
pub unsafe fn sum_listed<V: Vector>(listed: &ListedRows<i64>) {
    match [listed.second, listed.third, listed.fourth] {
        [0, ..] => sum_levels::<V, Group<Row>>(listed),
        [_, 0, _] => sum_levels::<V, Group<Group<Row>>>(listed),
        [.., 0] => sum_levels::<V, Group<Group<Group<Row>>>>(listed),
        _ => sum_levels::<V, Group<Group<Group<Group<Row>>>>>(listed),
    }
}

#[inline(always)]
unsafe fn sum_levels<V: Vector, All: Term>(listed: &ListedRows<i64>) {
    let counts = [listed.first, listed.second, listed.third, listed.fourth];
    let reader = |first| Reader { row: pointer(listed.table), first, counts, weighted: listed.weighted };
    let table = std::slice::from_raw_parts(reader(0).row, counts[..All::LEVEL].iter().product::<i64>() as usize);
    let (start, end) = table.iter().fold((0, i32::MAX), |(start, end), row| (row.start.max(start), row.end.min(end)));
    for first in block_starts(listed.lanes) {
        let sums = match i64::from(start) <= first && first + LANES <= i64::from(end) {
            true => All::value::<V, true>(&mut reader(first)),
            false => All::value::<V, false>(&mut reader(first)),
        };
        sums.store(listed.sums + 4 * first);
    }
}

/// Goes through a table, for the block of lanes from `first`.
struct Reader {
    row: *const ListedRow,
    first: i64,
    counts: [i64; MAX_LEVELS],
    weighted: i64,
}

trait Term {
    /// The levels of sums within it.
    const LEVEL: usize;

    /// Of the next in a table, without its weight.
    unsafe fn value<V: Vector, const IS_COVERED: bool>(reader: &mut Reader) -> V;
}

struct Row;
struct Group<Part>(PhantomData<Part>);

impl Term for Row {
    const LEVEL: usize = 0;

    #[inline(always)]
    unsafe fn value<V: Vector, const IS_COVERED: bool>(reader: &mut Reader) -> V {
        let (ListedRow { address, start, end, .. }, first) = (reader.row.read(), reader.first);
        let (address, start, end) = (address + 4 * first, start - first as i32, end - first as i32);
        reader.row = reader.row.add(1);
        if IS_COVERED { V::load(address) } else { V::load_within(address, start, end) }
    }
}

impl<Part: Term> Term for Group<Part> {
    const LEVEL: usize = Part::LEVEL + 1;

    #[inline(always)]
    unsafe fn value<V: Vector, const IS_COVERED: bool>(reader: &mut Reader) -> V {
        let (mut sums, is_weighted) = (V::splat(0.0), Part::LEVEL == 0 || reader.weighted >> Part::LEVEL & 1 == 1);
        for _ in 0..reader.counts[Part::LEVEL] {
            let (first, part) = (reader.row, Part::value::<V, IS_COVERED>(reader));
            sums = sums.add(if is_weighted { V::splat((*first).weights[Part::LEVEL]).mul(part) } else { part });
        }
        sums
    }
}
