//! Hot loops that hold no user's expression, in vectors wider than Cranelift's.
//!
//! Each has the bits of the loop that a schedule would otherwise generate, which is its portable form: it takes the same
//! products and sums in the same order, and never fuses them.

mod interface;
// The build script compiles it, as a part of `optimised.rs`.
#[cfg(all(clippy, target_arch = "x86_64"))]
mod x86;

pub use interface::{
    AddedPatches, FEW_LANES, Function, LANES, ListedRow, ListedRows, MAX_LEVELS, MAX_SHIFT, Mapped, NEAR_BYTES,
    PATCH_LANES, PatchArray, PatchTable, Patches, Routine, Rows, Taps, Transpose,
};

/// The vectors of the routines that a program calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Width {
    /// It calls none.
    #[default]
    Portable,
    Avx2,
    Avx512,
}

impl Width {
    /// Those that this machine has, narrowest first.
    pub fn available() -> impl Iterator<Item = Width> {
        [Width::Portable, Width::Avx2, Width::Avx512].into_iter().filter(|width| width.is_available())
    }

    pub fn widest() -> Width {
        Width::available().last().expect("every machine has the portable form")
    }

    fn is_available(self) -> bool {
        match self {
            Width::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Width::Avx2 => is_x86_feature_detected!("avx2"),
            #[cfg(target_arch = "x86_64")]
            Width::Avx512 => is_x86_feature_detected!("avx512f"),
            #[cfg(not(target_arch = "x86_64"))]
            _ => false,
        }
    }
}

impl Routine {
    /// The code, if `width` is available and has any.
    #[cfg(target_arch = "x86_64")]
    pub fn function(self, width: Width) -> Option<Function> {
        // SAFETY: `x86` defines it so, and it only gives an address.
        unsafe extern "C" {
            #[link_name = interface::entry_name!()]
            safe fn entry(routine: Routine, has_avx512: bool) -> Function;
        }
        (width != Width::Portable && width.is_available()).then(|| entry(self, width == Width::Avx512))
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn function(self, _: Width) -> Option<Function> {
        None
    }
}
