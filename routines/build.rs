//! Tells the crate whether it is optimised. If not, its routines would be slower than generated code, and are left out.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(has_routines)");
    let is_one_of = |name, values: &[&str]| std::env::var(name).is_ok_and(|value| values.contains(&value.as_str()));
    if is_one_of("OPT_LEVEL", &["2", "3"]) && is_one_of("CARGO_CFG_TARGET_ARCH", &["x86_64"]) {
        println!("cargo::rustc-cfg=has_routines");
    }
}
