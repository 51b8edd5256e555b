//! Gives the shared library the driver's SONAME, but not its file name, and builds an alias under the toolkit's name.
//!
//! Cargo puts its output folders on the library path, so a file called `libcuda.so.1` there would
//! hide the real driver from `cargo run`. A SONAME counts only once the file has been loaded.

use std::env::var;
use std::process::{Command, Stdio};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so.1");
        build_alias();
    }
}

/// cudarc asks for `libcuda.so`. This is an empty library of that SONAME, whose symbols are those of `libcuda.so.1`.
fn build_alias() {
    let status = Command::new(var("RUSTC").unwrap())
        .args(["-", "--crate-type=cdylib", "--target", &var("TARGET").unwrap()])
        .arg("-Clink-arg=-Wl,-soname,libcuda.so,--filter,libcuda.so.1")
        .args(["-o", &format!("{}/alias.so", var("OUT_DIR").unwrap())])
        .stdin(Stdio::null())
        .status();
    assert!(status.expect("rustc runs").success(), "the alias does not build");
}
