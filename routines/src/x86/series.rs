//! Takes a function of each of some `f32`s. The compiler makes the vectors, and may change no bit.

use super::vector::{block_starts, pointer};
use crate::interface::{LANES, Mapped};

#[expect(clippy::let_and_return, reason = "the build script names every value")]
pub mod functions {
    include!(concat!(env!("OUT_DIR"), "/series.rs"));
}

#[inline(always)]
pub unsafe fn map(mapped: &Mapped<i64>, function: impl Fn(f32) -> f32) {
    for first in block_starts(mapped.lanes) {
        let arguments = pointer::<[f32; LANES as usize]>(mapped.arguments + 4 * first).read();
        let results = &mut *pointer::<[f32; LANES as usize]>(mapped.results + 4 * first);
        for (result, argument) in results.iter_mut().zip(arguments) {
            *result = function(argument);
        }
    }
}
