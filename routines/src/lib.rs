//! Hot loops that hold no user's expression, in vectors wider than Cranelift's.
//!
//! Each has the bits of the loop that a schedule would otherwise generate, which is its portable form: it takes the same
//! products and sums in the same order, and never fuses them.

#[cfg(has_routines)]
mod x86;

/// The `f32`s that a bin, or a pixel of a buffer, has side by side.
pub const LANES: i64 = 32;

/// Takes the address of its arguments, a word each.
pub type Function = unsafe extern "C" fn(*const i64);

/// The vectors of the routines that a program calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    /// It calls none.
    Portable,
    Avx2,
    Avx512,
}

impl Width {
    /// Those that this machine and this build have, narrowest first.
    pub fn available() -> impl Iterator<Item = Width> {
        [Width::Portable, Width::Avx2, Width::Avx512].into_iter().filter(|width| width.is_available())
    }

    pub fn widest() -> Width {
        Width::available().last().expect("every machine has the portable form")
    }

    fn is_available(self) -> bool {
        match self {
            Width::Portable => true,
            #[cfg(has_routines)]
            Width::Avx2 => is_x86_feature_detected!("avx2"),
            #[cfg(has_routines)]
            Width::Avx512 => is_x86_feature_detected!("avx512f"),
            #[cfg(not(has_routines))]
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// Sets each bin to the weighted sum of its taps, over a divisor. Takes [`Taps`].
    SumTaps,
    /// Adds each bin, weighted, at each of its taps. Takes [`Taps`].
    AddTaps,
    /// Adds weighted rows to some sums, in order. Takes [`Rows`].
    SumRows,
    /// Copy rows of a tensor to a buffer in which each position's lanes adjoin, and back. They take a [`Transpose`].
    ToLanes,
    FromLanes,
}

impl Routine {
    /// The code, if `width` is available and has any.
    pub fn function(self, width: Width) -> Option<Function> {
        match width {
            #[cfg(has_routines)]
            Width::Avx2 if width.is_available() => Some(x86::avx2(self)),
            #[cfg(has_routines)]
            Width::Avx512 if width.is_available() => Some(x86::avx512(self)),
            _ => None,
        }
    }
}

/// A routine reads its arguments as a struct of `i64`s, and a schedule writes the same struct of its variables.
macro_rules! arguments {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name<T> {
            $($(#[$field_doc])* pub $field: T,)*
        }

        impl<T> From<$name<T>> for Vec<T> {
            fn from(arguments: $name<T>) -> Vec<T> {
                vec![$(arguments.$field),*]
            }
        }
    };
}

arguments! {
    /// Rows of bins, and their taps in up to three axes: layers, rows and columns. Strides are in bytes.
    ///
    /// An *entry* is an `i32` index and an `f32` weight. A bin's entries along an axis lie between two neighbouring
    /// addresses in a list of *boundaries*, and its taps are their combinations, in row-major order.
    Taps {
        /// How many of the axes there are, counted from the columns.
        axes,
        /// The address at which every index is zero.
        origin,
        /// The two boundaries that all the bins share.
        layer_boundaries,
        layer_stride,
        row_boundaries,
        row_stride,
        rows,
        column_boundaries,
        column_stride,
        columns,
        /// The address of the first bin. The others follow it.
        bins,
        /// The bits of an `f32`. Only sums have one.
        divisor,
        /// A window with as many positions as there are bins, which is prefetched meanwhile.
        ahead,
        ahead_stride,
        ahead_lane_stride,
    }
}

arguments! {
    /// Rows of `f32`s, one for each lane.
    Transpose {
        tensor,
        lane_stride,
        /// A multiple of 8.
        lanes,
        /// Of a row: at least 4.
        length,
        buffer,
        /// The bytes from each element to one that a later call will copy, or 0 if all are cached.
        ahead,
    }
}

arguments! {
    /// Rows of [`LANES`] `f32`s that lie evenly, each with an `f32` weight.
    Rows {
        sums,
        steps,
        first,
        stride,
        weights,
        weight_stride,
    }
}
