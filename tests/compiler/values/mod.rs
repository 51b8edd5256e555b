//! What kernels compute, on any device. These modules name nothing outside this folder but `crate::backend`.

pub mod case;
mod data;
mod gradients;
mod indices;
pub mod kernels;
mod operators;
mod reductions;
mod statements;
mod taps;
