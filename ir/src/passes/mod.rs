//! Transformations and analyses of graphs, one a file.

pub mod autodiff;
pub mod batch;
pub mod choices;
pub mod chunks;
mod factor;
pub mod flags;
pub mod fusion;
pub mod inline;
pub mod invert;
pub mod layout;
pub mod limits;
pub mod outline;
pub mod padding;
pub mod presum;
mod product;
mod rewrite;
pub mod scans;
pub mod separate;
pub mod simplify;
pub mod split_reductions;
pub mod split_scans;
mod split_searches;
pub mod split_sums;
pub mod stages;
pub mod taps;
pub mod unroll;
pub mod widen;
