//! Cases that are about the CPU's threads and buffers, or too large for an interpreted device.

mod huge;
mod large;
mod matching;
mod sampling;
mod strips;
mod threads;
