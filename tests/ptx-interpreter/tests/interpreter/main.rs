//! Tests of the interpreter through its public interface, on small kernels written by hand.

mod arithmetic;
mod faults;
mod harness;
mod memory;
mod parsing;
mod profiles;
mod races;
mod warps;
