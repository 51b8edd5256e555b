//! Transformations and analyses of graphs, one a file.

pub mod autodiff;
pub mod flags;
pub mod fusion;
pub mod inline;
pub mod limits;
pub mod padding;
mod rewrite;
pub mod split_sums;
pub mod taps;
pub mod unroll;
pub mod widen;
