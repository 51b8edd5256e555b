//! The root of the library that the build script compiles.

pub mod interface;
mod x86;
