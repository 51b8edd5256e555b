//! Gives the shared library the driver's SONAME, but not its file name.
//!
//! Cargo puts its output folders on the library path, so a file called `libcuda.so` there would
//! hide the real driver from `cargo run`. A SONAME counts only once the file has been loaded.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so");
    }
}
