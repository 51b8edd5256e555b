//! The schedules of a value with no tap form: vectors along one of its axes, the *lane*.
//!
//! A task takes a *tile* of the lane and a run of the other axes, the *rows*. Every other loop, reductions included, runs
//! outside a vector loop over the tile. What a loop would repeat for each element is first computed into an *array* of
//! scratch memory, and a reduction accumulates in one. So each element's arithmetic and its order are as written.
//!
//! ```text
//! out[n] = max(m => f(a[m], g(b[n])))     =>     for tile { G = g(b[n]) };  for m { for tile { S = max(S, f(a[m], G)) } }
//! ```

mod along_steps;
mod arrays;
mod block;
mod blocked;
mod bounds;
mod clusters;
mod culling;
mod edges;
mod floats;
mod gather;
mod interior;
mod intervals;
mod listed_rows;
mod map;
mod offsets;
mod panels;
mod patch_gradients;
mod patch_scatters;
mod patch_sums;
mod patch_tables;
mod patches;
mod points;
mod records;
mod reduce;
mod row_sums;
mod runs;
mod scatter;
mod series;
mod step;
mod sums;
mod transposed;
mod vectoriser;
mod walk;
mod weighted_rows;
mod widened;

pub(super) use arrays::TileArrays;
pub(super) use map::map;
pub(super) use points::{for_points, reduce_in_tiles};
pub(super) use scatter::scatter;
pub(super) use walk::outermost;

use crate::plan::varying;
