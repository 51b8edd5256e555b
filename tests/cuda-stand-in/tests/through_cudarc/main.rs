//! Tests of the stand-in through real cudarc, as the runtime will meet it.

mod contexts;
mod harness;
mod launches;
mod memory;
mod modules;
