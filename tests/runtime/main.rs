//! The runtime as a caller sees it: views, argument errors, supplied outputs, and the kernel cache.

mod arguments;
mod cache;
mod dumps;
mod lists;
mod outputs;
mod views;

use gatherfuse::Error;

#[track_caller]
fn check_error<T>(result: Result<T, Error>, message: &str) {
    assert_eq!(result.err().map(|error| error.to_string()).as_deref(), Some(message));
}
