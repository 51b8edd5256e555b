//! The scatter whose taps can be counted from shapes: sort them by row, then sum each row's.
//!
//! ```text
//! for each part of the target:        as many rows and lanes as the workspace can serve
//!     for each chunk of its taps:     as many as the workspace holds records of
//!         record each tap's row; with the first chunk, clear the part's sums
//!         for each digit of the row:  count, scan and place the records, keeping their order
//!         sum segments of the sorted records
//!         for each level of the tree: sum segments of what crossed into a segment
//!     round its sums, if the target is narrow
//! ```
//!
//! Every cut is made by shapes, and no block takes more than one segment. So the bits repeat, and taps that all hit
//! one row cost no more than any others.

mod layout;
mod radix;
mod records;
mod segment;
mod sums;
mod target;

use layout::Layout;

use super::rows::Rows;
use crate::Unit;
use crate::loops::{Kernel, Val};
use crate::rounds::Step;
use gatherfuse_ir::{Prim, Term, ValueId};

pub(super) fn schedule(unit: &Unit, value: ValueId, terms: &[Term]) -> Vec<Step> {
    let launch =
        |kernel: fn(&Layout) -> Kernel| unit.launch(|lowering| kernel(&Layout::new(Rows::new(lowering, value, terms))));
    let rounds = |count: for<'a, 'b> fn(&Layout<'a, 'b>) -> Val<'b>, steps| {
        unit.rounds(|lowering| count(&Layout::new(Rows::new(lowering, value, terms))), steps)
    };
    let chunk = vec![
        launch(records::record),
        rounds(radix::passes, vec![launch(radix::count), launch(radix::scan), launch(radix::place)]),
        launch(sums::of_records),
        rounds(sums::levels, vec![launch(sums::of_carries)]),
    ];
    let mut part = vec![rounds(|layout| layout.chunks, chunk)];
    let dtype = unit.graph[value].element.resolve(&unit.dtypes);
    if Prim::loaded_from(dtype).dtype() != dtype {
        part.push(launch(target::round));
    }
    vec![rounds(|layout| layout.parts, part)]
}
