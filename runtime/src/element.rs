//! The Rust types that tensors hold.

use gatherfuse_ir::{DType, Scalar};
use half::{bf16, f16};

/// A type that a tensor can hold: `f16`, `bf16`, `f32`, `f64`, an integer of 8 to 64 bits, or `bool`.
pub trait Element: sealed::Convert + Copy + std::fmt::Debug + Send + Sync + 'static {
    /// Its name at run time.
    const DTYPE: DType;

    /// `Wide<T>` in a kernel: `f64` for `f64`, and otherwise `f32`.
    type Wide: Float;
}

/// A floating-point [`Element`].
pub trait Float: Element {}

pub(crate) mod sealed {
    use gatherfuse_ir::Scalar;

    /// What a load and a store do, for the interpreter.
    pub trait Convert {
        fn widen(self) -> Scalar;
        fn narrow(value: Scalar) -> Self;
    }
}

macro_rules! elements {
    ($($rust:ident $wide:ident $dtype:ident $computed:ident $widen:expr, $narrow:expr;)*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
            type Wide = $wide;
        }

        impl sealed::Convert for $rust {
            fn widen(self) -> Scalar {
                Scalar::$computed($widen(self))
            }

            fn narrow(value: Scalar) -> Self {
                let Scalar::$computed(value) = value else { unreachable!("{value:?} stored as {}", Self::DTYPE) };
                $narrow(value)
            }
        }
    )*};
}

elements! {
    f16 f32 F16 F32 f32::from, f16::from_f32;
    bf16 f32 BF16 F32 f32::from, bf16::from_f32;
    f32 f32 F32 F32 f32::from, f32::from;
    f64 f64 F64 F64 f64::from, f64::from;
    u8 f32 U8 I64 i64::from, |value| value as u8;
    u16 f32 U16 I64 i64::from, |value| value as u16;
    u32 f32 U32 I64 i64::from, |value| value as u32;
    u64 f32 U64 I64 u64::cast_signed, i64::cast_unsigned;
    i8 f32 I8 I64 i64::from, |value| value as i8;
    i16 f32 I16 I64 i64::from, |value| value as i16;
    i32 f32 I32 I64 i64::from, |value| value as i32;
    i64 f32 I64 I64 i64::from, i64::from;
    bool f32 Bool Bool bool::from, bool::from;
}

impl Float for f16 {}
impl Float for bf16 {}
impl Float for f32 {}
impl Float for f64 {}

/// Calls a generic function with the Rust type of a [`DType`].
macro_rules! with_element {
    ($dtype:expr, $function:ident($($arg:expr),*)) => {
        match $dtype {
            gatherfuse_ir::DType::F16 => $function::<half::f16>($($arg),*),
            gatherfuse_ir::DType::BF16 => $function::<half::bf16>($($arg),*),
            gatherfuse_ir::DType::F32 => $function::<f32>($($arg),*),
            gatherfuse_ir::DType::F64 => $function::<f64>($($arg),*),
            gatherfuse_ir::DType::U8 => $function::<u8>($($arg),*),
            gatherfuse_ir::DType::U16 => $function::<u16>($($arg),*),
            gatherfuse_ir::DType::U32 => $function::<u32>($($arg),*),
            gatherfuse_ir::DType::U64 => $function::<u64>($($arg),*),
            gatherfuse_ir::DType::I8 => $function::<i8>($($arg),*),
            gatherfuse_ir::DType::I16 => $function::<i16>($($arg),*),
            gatherfuse_ir::DType::I32 => $function::<i32>($($arg),*),
            gatherfuse_ir::DType::I64 => $function::<i64>($($arg),*),
            gatherfuse_ir::DType::Bool => $function::<bool>($($arg),*),
        }
    };
}

pub(crate) use with_element;
