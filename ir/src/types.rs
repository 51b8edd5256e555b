//! How elements are stored, and the types they are computed in.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a tensor's elements in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[warn(missing_docs)]
pub enum DType {
    /// IEEE half precision, computed in `f32`.
    F16,
    /// bfloat16, computed in `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// An unsigned byte.
    U8,
    /// An unsigned 16-bit integer.
    U16,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 64-bit integer, computed as the `i64` with the same bits.
    U64,
    /// A signed byte.
    I8,
    /// A signed 16-bit integer.
    I16,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
    /// One byte, 0 or 1.
    Bool,
}

impl DType {
    /// Every element type.
    pub const ALL: &[DType] = &[
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::F64,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::Bool,
    ];

    /// The size of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::U16 | Self::I16 => 2,
            Self::F32 | Self::U32 | Self::I32 => 4,
            Self::F64 | Self::U64 | Self::I64 => 8,
        }
    }

    /// Whether this is one of the four floating-point types.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The name used in kernels and in Rust.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::Bool => "bool",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A machine scalar. Graphs never use `I32`; schedules do, for their own counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Prim {
    Bool,
    I32,
    I64,
    F32,
    F64,
}

impl Prim {
    /// What a load of `dtype` gives.
    pub fn loaded_from(dtype: DType) -> Prim {
        match dtype {
            DType::F16 | DType::BF16 | DType::F32 => Prim::F32,
            DType::F64 => Prim::F64,
            DType::Bool => Prim::Bool,
            _ => Prim::I64,
        }
    }

    /// The element type that holds this scalar without loss.
    pub fn dtype(self) -> DType {
        match self {
            Prim::Bool => DType::Bool,
            Prim::I32 => DType::I32,
            Prim::I64 => DType::I64,
            Prim::F32 => DType::F32,
            Prim::F64 => DType::F64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Prim::F32 | Prim::F64)
    }

    pub fn bytes(self) -> i64 {
        self.dtype().bytes() as i64
    }
}

/// The type of an expression. A graph stays generic: `Wide` is resolved only when code is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    Bool,
    Int,
    F32,
    F64,
    /// The float type in which a type parameter is computed.
    Wide(usize),
}

impl Type {
    pub fn is_float(self) -> bool {
        !matches!(self, Type::Bool | Type::Int)
    }

    /// The machine type, given the element type of each type parameter.
    pub fn resolve(self, dtypes: &[DType]) -> Prim {
        match self {
            Type::Bool => Prim::Bool,
            Type::Int => Prim::I64,
            Type::F32 => Prim::F32,
            Type::F64 => Prim::F64,
            Type::Wide(param) if dtypes[param] == DType::F64 => Prim::F64,
            Type::Wide(_) => Prim::F32,
        }
    }
}

/// The element type of a value, as a kernel spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Element {
    Fixed(DType),
    /// A type parameter.
    Param(usize),
    /// Stored as it is computed: an intermediate, a number in a list, or a tensor of `Wide<T>`.
    Computed(Type),
}

impl Element {
    /// The type that reading an element gives.
    pub fn computed(self) -> Type {
        match self {
            Element::Fixed(DType::F64) => Type::F64,
            Element::Fixed(DType::Bool) => Type::Bool,
            Element::Fixed(dtype) if dtype.is_float() => Type::F32,
            Element::Fixed(_) => Type::Int,
            Element::Param(param) => Type::Wide(param),
            Element::Computed(ty) => ty,
        }
    }

    pub fn resolve(self, dtypes: &[DType]) -> DType {
        match self {
            Element::Fixed(dtype) => dtype,
            Element::Param(param) => dtypes[param],
            Element::Computed(ty) => ty.resolve(dtypes).dtype(),
        }
    }
}
