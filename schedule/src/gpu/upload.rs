//! The launch that puts the tables of a call's lists on the device.
//!
//! The words travel as its arguments, so no copy is queued and a CUDA graph can capture it.

use crate::loops::{Builder, Input, Kernel, Place};
use gatherfuse_ir::{DType, Prim};

/// The words that one launch writes, to the inter-launch address.
pub const UPLOAD_WORDS: usize = 64;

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
