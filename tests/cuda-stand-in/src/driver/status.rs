//! `CUresult` as a Rust `Result`, its names, and out-parameters.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::num::NonZeroU32;

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Error(NonZeroU32);

/// Rust guarantees that this is passed as a `u32`, with 0 for `Ok`.
pub type Status = Result<(), Error>;

/// A pointer that a call writes its answer through.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn answer<T>(out: Out<T>, value: T) -> Status {
    out.ok_or(Error::INVALID_VALUE)?.write(value);
    Ok(())
}

macro_rules! errors {
    ($($name:ident = $code:literal, $description:literal;)*) => {
        impl Error {
            $(pub const $name: Error = Error(NonZeroU32::new($code).unwrap());)*
        }

        /// The name and the description, each ending in a zero byte.
        fn texts(code: u32) -> Result<(&'static str, &'static CStr), Error> {
            match code {
                0 => Ok(("CUDA_SUCCESS\0", c"no error")),
                $($code => Ok((concat!("CUDA_ERROR_", stringify!($name), "\0"), $description)),)*
                _ => Err(Error::INVALID_VALUE),
            }
        }
    };
}

errors! {
    INVALID_VALUE = 1, c"invalid argument";
    OUT_OF_MEMORY = 2, c"out of memory";
    NOT_INITIALIZED = 3, c"cuInit has not been called";
    INVALID_DEVICE = 101, c"invalid device ordinal";
    INVALID_CONTEXT = 201, c"invalid device context";
    INVALID_PTX = 218, c"the PTX did not compile";
    JIT_COMPILER_NOT_FOUND = 221, c"PTX JIT compiler library not found";
    INVALID_HANDLE = 400, c"invalid resource handle";
    NOT_FOUND = 500, c"named symbol not found";
    ILLEGAL_ADDRESS = 700, c"a kernel made an illegal memory access";
    CONTEXT_IS_DESTROYED = 709, c"context is destroyed";
    LAUNCH_FAILED = 719, c"a kernel failed";
    NOT_SUPPORTED = 801, c"operation not supported";
    STREAM_CAPTURE_UNSUPPORTED = 900, c"operation not permitted when stream is capturing";
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> Status {
    answer(name, texts(code)?.0.as_ptr().cast())
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, description: Out<*const c_char>) -> Status {
    answer(description, texts(code)?.1.as_ptr())
}
