//! Reads and writes the caller's buffers. A null pointer is an error unless the buffer is empty.

use std::ffi::{CStr, c_char};

use super::status::{Error, Status};

/// # Safety
/// `start` is null or points to `length` values that outlive the result.
pub unsafe fn read<'a, T>(start: *const T, length: usize) -> Result<&'a [T], Error> {
    match length {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Error::INVALID_VALUE),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, length) }),
    }
}

/// # Safety
/// `start` is null or points to text that ends in a zero byte and outlives the result.
pub unsafe fn read_text<'a>(start: *const c_char) -> Result<&'a CStr, Error> {
    if start.is_null() {
        return Err(Error::INVALID_VALUE);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(start) })
}

/// # Safety
/// `start` is null or has room for `values`.
pub unsafe fn write<T: Copy>(start: *mut T, values: &[T]) -> Status {
    if start.is_null() {
        return if values.is_empty() { Ok(()) } else { Err(Error::INVALID_VALUE) };
    }
    // SAFETY: the caller's promise.
    unsafe { start.copy_from(values.as_ptr(), values.len()) };
    Ok(())
}

/// Writes as much of `text` as fits before a zero byte, and gives that length.
///
/// # Safety
/// `start` is null or has room for `capacity` bytes.
pub unsafe fn write_text(start: *mut u8, capacity: usize, text: &str) -> Result<usize, Error> {
    let length = text.len().min(capacity.checked_sub(1).ok_or(Error::INVALID_VALUE)?);
    // SAFETY: this is at most `capacity` bytes.
    unsafe { write(start, &[&text.as_bytes()[..length], &[0]].concat()) }?;
    Ok(length)
}
