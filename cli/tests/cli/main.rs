//! Tests of the `gatherfuse` command, each of which runs it in a folder of its own.

mod bench;
mod cuda;
mod folder;
mod inspect;
mod lists;
mod manual;
mod npy;
mod ops;
mod run;
mod save;
#[cfg(unix)]
mod signals;
mod streams;
mod user_kernels;
