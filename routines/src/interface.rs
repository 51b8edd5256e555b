//! The routines, and what each takes.

/// The `f32`s that a bin, or a pixel of a buffer, has side by side.
pub const LANES: i64 = 32;
/// Or those of a narrow one.
pub const FEW_LANES: i64 = 8;

/// Takes the address of its arguments, a word each.
pub type Function = unsafe extern "C" fn(*const i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub enum Routine {
    /// Sets each bin to the weighted sum of its taps, over a divisor. Takes [`Taps`].
    SumTaps,
    /// Adds each bin, weighted, at each of its taps. Takes [`Taps`].
    AddTaps,
    /// The same two, for [`FEW_LANES`].
    SumNarrowTaps,
    AddNarrowTaps,
    /// Adds weighted rows to some sums, in order. Takes [`Rows`].
    SumRows,
    /// Sums the weighted rows that a table lists, along any number of lanes. Takes [`ListedRows`].
    SumListedRows,
    /// Copy rows of a tensor to a buffer in which each position's lanes adjoin, and back. They take a [`Transpose`].
    ToLanes,
    FromLanes,
    /// Also leaves zeros in the buffer. The length must be a multiple of 4.
    FromLanesClearing,
    /// Find each lane's patch, and then sum its weighted elements. They take [`Patches`].
    LocatePatches,
    SumPatches,
    /// Or adds each element, times the lane's factor, to a sum of its own. That is the gradient of its weight.
    AccumulatePatches,
    /// Adds a row of `f32`s, weighted, at each element of each patch, in order. Takes [`AddedPatches`].
    AddPatches,
    /// The functions of an `f32`. They take a [`Mapped`].
    Exp,
    Log2,
    Sin,
    Cos,
    Atan,
}

/// The symbol of the function that gives a routine's address. Two versions of this crate may meet in one program.
#[cfg(target_arch = "x86_64")]
macro_rules! entry_name {
    () => {
        concat!("gatherfuse_routines_", env!("CARGO_PKG_VERSION"))
    };
}
#[cfg(target_arch = "x86_64")]
pub(crate) use entry_name;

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
    /// Rows of a tensor, one for each lane, and a buffer of `f32`s.
    Transpose {
        tensor,
        /// Or else it holds `f32`s too.
        is_bf16,
        lane_stride,
        /// A multiple of 8.
        lanes,
        /// Of a row: at least 4.
        length,
        buffer,
        /// The bytes from each element to one that a later call will copy, or 0 if all are cached.
        ahead,
        /// Whether a copy that clears may write past the caches, which then keep the buffer.
        may_stream,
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

arguments! {
    /// Two arrays of `f32`s, which do not overlap.
    Mapped {
        arguments,
        results,
        /// At least [`LANES`].
        lanes,
    }
}

/// How deep the sums of [`ListedRows`] may be nested.
pub const MAX_LEVELS: usize = 4;

arguments! {
    /// A table of [`ListedRow`]s, in nested groups. Each group is summed from zero.
    ListedRows {
        sums,
        /// At least [`LANES`].
        lanes,
        table,
        /// A bit for each of a row's weights that is used.
        weighted,
        /// The rows of an innermost group, how many of those make the next, and so on. Past the last level, 0.
        first,
        second,
        third,
        fourth,
    }
}

/// A row of `f32`s, which counts as zeros outside the lanes `start..end`.
#[repr(C)]
pub struct ListedRow {
    /// Of lane 0, which need not be in memory.
    pub address: i64,
    pub start: i32,
    pub end: i32,
    /// Its own, and then that of each group that it starts, from the innermost.
    pub weights: [f32; MAX_LEVELS],
}

/// The patches that are summed at once.
pub const PATCH_LANES: i64 = 8;
/// The size of a patch's shift along an axis.
pub const MAX_SHIFT: i64 = 8;
/// The most that the axes of a patch may span for its offsets to be `i32`s, where a stride counts as at least a byte.
pub const NEAR_BYTES: i64 = i32::MAX as i64 - 2 * MAX_SHIFT;

/// A word for each lane. Its length puts one lane of each array in a different set of the cache.
pub type PatchArray = [u32; 528];

/// What each lane's patch has.
#[repr(C)]
pub struct PatchTable {
    /// An `f32` for each axis, from the columns. The patch starts at that, as an `i64`, plus the axis's shift.
    pub positions: [PatchArray; 3],
    /// An `f32` for each element, in row-major order: its weight, or the sum that accumulates it.
    pub weights: [PatchArray; 8],
    pub factors: PatchArray,
    /// If the sum is conditional: a mask, and the result where that is false.
    pub conditions: PatchArray,
    pub otherwise: PatchArray,
    /// What locating leaves: where the nearest patch that fits lies, and how to make the lane's own from that.
    pub offsets: PatchArray,
    pub moves: PatchArray,
}

arguments! {
    /// Patches of an `f32` tensor, with two neighbours along each of up to three axes. An element outside reads zero.
    Patches {
        /// The address of a [`PatchTable`], plus the bytes of the lanes before the first.
        table,
        /// Arrays need room for [`PATCH_LANES`] more, and the results for that many in all.
        lanes,
        /// How many of the axes there are, counted from the columns.
        axes,
        /// At most [`MAX_SHIFT`] in size.
        column_shift,
        column_size,
        column_stride,
        row_shift,
        row_size,
        row_stride,
        layer_shift,
        layer_size,
        layer_stride,
        /// Whether they span at most [`NEAR_BYTES`].
        is_near,
        is_conditional,
        /// Locating reads no more. This is the address at which every index is zero, if there is an element.
        origin,
        exists,
        /// The bytes from a patch to what is prefetched meanwhile.
        ahead,
        /// Only a sum reads the rest: whether terms are added along one axis after another, and not from left to right.
        is_nested,
        /// The bits of an `f32` that is added last.
        zero,
        /// Every NaN among them is the same one.
        results,
    }
}

arguments! {
    /// Patches that have been located in a buffer of sums, whose elements are rows of `f32`s. It must be near.
    AddedPatches {
        table,
        patches,
        axes,
        /// The bytes from an element to the next along each axis, or 0 if the axis has just one.
        column_step,
        row_step,
        layer_step,
        /// A row that takes what falls outside, and the bytes from there to the one at which every index is zero.
        sink,
        origin,
        /// Of a row: a multiple of 4, and at most [`LANES`].
        lanes,
        /// What each patch adds, [`LANES`] apart.
        rows,
        /// A window with as many positions as there are patches, which is prefetched meanwhile.
        ahead,
        ahead_stride,
        ahead_lane_stride,
    }
}
