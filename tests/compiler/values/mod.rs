//! What kernels compute, on any device. These modules name nothing outside this folder but `crate::backend`.

mod batches;
mod blocks;
pub mod case;
mod choices;
mod chunks;
pub mod data;
mod derivatives;
mod edges;
mod functions;
mod gradients;
mod indices;
pub mod kernels;
mod lists;
mod long_sums;
mod operators;
mod points;
mod reductions;
mod rows;
mod scans;
mod scatters;
mod searches;
mod statements;
mod statistics;
mod taps;
