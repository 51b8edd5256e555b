//! Compiles the routines with optimisation, whatever the profile, so that a debug build gets the same kernels. Cargo lets
//! no dependency choose its own level.

mod series;

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=src");
    let variable = |name| env::var(name).expect("Cargo sets it");
    if variable("CARGO_CFG_TARGET_ARCH") != "x86_64" {
        return;
    }
    fs::write(Path::new(&variable("OUT_DIR")).join("series.rs"), series::source()).expect("Cargo makes the folder");
    let object = Path::new(&variable("OUT_DIR")).join("optimised.o");
    let status = Command::new(variable("RUSTC"))
        .args(["src/optimised.rs", "--edition=2024", "--crate-type=lib", "--target", &variable("TARGET")])
        .args(["--emit=obj", "-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort", "-o"])
        .arg(&object)
        .status();
    assert!(status.expect("rustc runs").success(), "the routines do not compile");
    cc::Build::new().object(object).compile("gatherfuse_optimised");
}
