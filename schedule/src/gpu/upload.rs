//! The launch that puts words on the device: the tables of a call's lists, and the arguments that a launch cannot hold.
//!
//! The words travel as its arguments, so no copy is queued and a CUDA graph can capture it.

use crate::loops::{Builder, Input, Kernel, Place};
use gatherfuse_ir::{DType, Prim};

/// The words that one launch writes, to the inter-launch address.
pub const UPLOAD_WORDS: usize = 64;

/// A launch has 4 KiB of parameters, of which the last word is the number of its first task.
const MAX_ARGUMENTS: usize = 4096 / 8 - 1;

/// Splits a launch's arguments into those that it passes and those that it spills to memory. If any are spilled, their
/// address is passed after the others.
pub fn split_arguments<T>(arguments: &[T]) -> (&[T], &[T]) {
    arguments.split_at(if arguments.len() > MAX_ARGUMENTS { MAX_ARGUMENTS - 1 } else { arguments.len() })
}

pub(crate) fn kernel() -> Kernel {
    let b = &Builder::new();
    let address = b.input(Input::InterLaunch, Prim::I64);
    b.when(b.place(Place::Thread).eq(0), || {
        for word in 0..UPLOAD_WORDS {
            b.store(DType::I64, address, 8 * word as i64, b.input(Input::Word(word), Prim::I64));
        }
    });
    b.finish("upload".into(), b.int(1), b.int(super::WARP), b.int(0))
}
