//! Scalar values and the meaning of every operation on them.
//!
//! Each operation is total. The back ends must agree with this file bit for bit, NaN payloads aside.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DType, Prim, elementary};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UnaryOp {
    Neg,
    Abs,
    Not,
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Exp,
    Log2,
    Sin,
    Cos,
    Atan,
}

impl UnaryOp {
    /// Whether it is defined by a series, which schedules write out.
    pub fn is_series(self) -> bool {
        matches!(self, Self::Exp | Self::Log2 | Self::Sin | Self::Cos | Self::Atan)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers truncate, and give 0 for a zero divisor.
    Div,
    /// Integers only; 0 for a zero divisor.
    Rem,
    /// Propagates NaN, and orders -0 below +0.
    Min,
    Max,
    /// Logical on booleans, bitwise on integers.
    And,
    Or,
    /// The language's operators on `i64`s. A shift's count is taken modulo 64, and one to the right keeps the sign.
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Eq,
    Ne,
    Lt,
    Le,
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }

    /// Whether it takes only integers, and has no form for vectors.
    pub fn is_on_integers(self) -> bool {
        matches!(self, Self::Rem | Self::BitAnd | Self::BitOr | Self::BitXor | Self::ShiftLeft | Self::ShiftRight)
    }

    /// A comparison gives 0 or 1.
    #[inline]
    pub fn of_integers(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div | Self::Rem if b == 0 => 0,
            Self::Div => a.wrapping_div(b),
            Self::Rem => a.wrapping_rem(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And | Self::BitAnd => a & b,
            Self::Or | Self::BitOr => a | b,
            Self::BitXor => a ^ b,
            Self::ShiftLeft => a.wrapping_shl(b as u32),
            Self::ShiftRight => a.wrapping_shr(b as u32),
            Self::Eq | Self::Ne | Self::Lt | Self::Le => compare(self, a, b).to_i64(),
        }
    }

    /// The infix spelling, for those that have one.
    pub fn symbol(self) -> Option<&'static str> {
        Some(match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Rem => "%",
            Self::And => "&&",
            Self::Or => "||",
            Self::BitAnd => "&",
            Self::BitOr => "|",
            Self::BitXor => "^",
            Self::ShiftLeft => "<<",
            Self::ShiftRight => ">>",
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Min | Self::Max => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scalar {
    Bool(bool),
    I32(i32),
    I64(i64),
    F32(f32),
    F64(f64),
}

macro_rules! float_unary {
    ($op:expr, $x:expr) => {
        match $op {
            UnaryOp::Neg => -$x,
            UnaryOp::Abs => $x.abs(),
            UnaryOp::Sqrt => $x.sqrt(),
            UnaryOp::Floor => $x.floor(),
            UnaryOp::Ceil => $x.ceil(),
            UnaryOp::Round => $x.round_ties_even(),
            op => unreachable!("{op:?} of a float"),
        }
    };
}

macro_rules! float_binary {
    ($op:expr, $a:expr, $b:expr) => {
        match $op {
            BinaryOp::Add => $a + $b,
            BinaryOp::Sub => $a - $b,
            BinaryOp::Mul => $a * $b,
            BinaryOp::Div => $a / $b,
            BinaryOp::Min | BinaryOp::Max if $a.is_nan() || $b.is_nan() => $a + $b,
            BinaryOp::Min => std::cmp::min_by($a, $b, |a, b| a.total_cmp(b)),
            BinaryOp::Max => std::cmp::max_by($a, $b, |a, b| a.total_cmp(b)),
            op => unreachable!("{op:?} of floats"),
        }
    };
}

impl Scalar {
    pub fn prim(self) -> Prim {
        match self {
            Scalar::Bool(_) => Prim::Bool,
            Scalar::I32(_) => Prim::I32,
            Scalar::I64(_) => Prim::I64,
            Scalar::F32(_) => Prim::F32,
            Scalar::F64(_) => Prim::F64,
        }
    }

    /// The value in the low bits of a word, as launch arguments carry it.
    pub fn to_bits(self) -> u64 {
        match self {
            Scalar::F32(x) => x.to_bits().into(),
            Scalar::F64(x) => x.to_bits(),
            _ => self.to_i64() as u64,
        }
    }

    pub fn from_bits(prim: Prim, bits: u64) -> Scalar {
        match prim {
            Prim::Bool => Scalar::Bool(bits as u8 != 0),
            Prim::I32 => Scalar::I32(bits as i32),
            Prim::I64 => Scalar::I64(bits as i64),
            Prim::F32 => Scalar::F32(f32::from_bits(bits as u32)),
            Prim::F64 => Scalar::F64(f64::from_bits(bits)),
        }
    }

    /// Floats truncate and saturate, and NaN gives 0.
    pub fn to_i64(self) -> i64 {
        match self {
            Scalar::Bool(x) => x.into(),
            Scalar::I32(x) => x.into(),
            Scalar::I64(x) => x,
            Scalar::F32(x) => x as i64,
            Scalar::F64(x) => x as i64,
        }
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Scalar::F32(x) => x.into(),
            Scalar::F64(x) => x,
            _ => self.to_i64() as f64,
        }
    }

    pub fn is_true(self) -> bool {
        self.to_f64() != 0.0
    }

    pub fn cast(self, to: Prim) -> Scalar {
        match to {
            Prim::Bool => Scalar::Bool(self.is_true()),
            Prim::I32 => Scalar::I32(self.to_i64() as i32),
            Prim::I64 => Scalar::I64(self.to_i64()),
            Prim::F32 if self.prim().is_float() => Scalar::F32(self.to_f64() as f32),
            Prim::F32 => Scalar::F32(self.to_i64() as f32),
            Prim::F64 => Scalar::F64(self.to_f64()),
        }
    }

    /// Rounds to `dtype`, if that is a half-precision type.
    pub fn narrowed(self, dtype: DType) -> Scalar {
        match (self, dtype) {
            (Scalar::F32(x), DType::F16) => Scalar::F32(half::f16::from_f32(x).into()),
            (Scalar::F32(x), DType::BF16) => Scalar::F32(half::bf16::from_f32(x).into()),
            _ => self,
        }
    }

    pub fn unary(self, op: UnaryOp) -> Scalar {
        match (self, op) {
            // A size may be computed this way, so it must be the very series that generated code runs.
            _ if op.is_series() => elementary::apply(op, self),
            (Scalar::F32(x), _) => Scalar::F32(float_unary!(op, x)),
            (Scalar::F64(x), _) => Scalar::F64(float_unary!(op, x)),
            (Scalar::Bool(x), UnaryOp::Not) => Scalar::Bool(!x),
            (_, UnaryOp::Neg) => Scalar::I64(self.to_i64().wrapping_neg()).cast(self.prim()),
            (_, UnaryOp::Abs) => Scalar::I64(self.to_i64().wrapping_abs()).cast(self.prim()),
            _ => unreachable!("{op:?} of {self:?}"),
        }
    }

    pub fn binary(self, op: BinaryOp, other: Scalar) -> Scalar {
        match (self, other) {
            _ if op.is_comparison() && self.prim().is_float() => compare(op, self.to_f64(), other.to_f64()),
            _ if op.is_comparison() => compare(op, self.to_i64(), other.to_i64()),
            (Scalar::F32(a), Scalar::F32(b)) => Scalar::F32(float_binary!(op, a, b)),
            (Scalar::F64(a), Scalar::F64(b)) => Scalar::F64(float_binary!(op, a, b)),
            _ => Scalar::I64(op.of_integers(self.to_i64(), other.to_i64())).cast(self.prim()),
        }
    }
}

fn compare<T: PartialOrd>(op: BinaryOp, a: T, b: T) -> Scalar {
    Scalar::Bool(match op {
        BinaryOp::Eq => a == b,
        BinaryOp::Ne => a != b,
        BinaryOp::Lt => a < b,
        _ => a <= b,
    })
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Bool(x) => write!(f, "{x}"),
            Scalar::F32(x) => write!(f, "{x:?}"),
            Scalar::F64(x) => write!(f, "{x:?}"),
            _ => write!(f, "{}", self.to_i64()),
        }
    }
}
