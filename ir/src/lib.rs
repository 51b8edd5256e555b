//! The intermediate forms of gatherfuse, and every decision made on them.
//!
//! A kernel is a [`Graph`] of tensor values, each defined by a scalar expression over named axes. The [`passes`] map
//! graphs to graphs, and [`schedule`] turns the result into the [`loops`] that the back ends print or compile.
//! This crate does no I/O and knows no op by name. It is internal: only `gatherfuse` itself has a stable interface.

mod expr;
mod graph;
pub mod guards;
pub mod interpret;
pub mod loops;
pub mod passes;
mod print;
mod scalar;
pub mod schedule;
mod signature;
mod substitute;
mod types;
mod verify;

pub use expr::{Expr, ExprId, Exprs, Op, Reduction};
pub use graph::{Check, Definition, Graph, Term, Value, ValueId, ValueKind};
pub use scalar::{BinaryOp, Scalar, UnaryOp};
pub use signature::{Bound, Param, ParamKind, Signature, Symbol, SymbolId, SymbolKind, TypeParam};
pub use types::{DType, Element, Prim, Type};
pub use verify::Invalid;
