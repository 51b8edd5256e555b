//! The graph of a kernel, and all that maps a graph to a graph.
//!
//! A kernel is a [`Graph`] of tensor values, each defined by a scalar expression over named axes. The [`passes`] map
//! graphs to graphs.
//! This crate does no I/O and knows no op by name. It is internal: only `gatherfuse` itself has a stable interface.

pub mod cost;
pub mod elementary;
mod expr;
mod graph;
pub mod guards;
pub mod index;
pub mod interpret;
pub mod passes;
mod print;
mod scalar;
mod signature;
mod substitute;
mod types;
mod verify;

pub use expr::{Expr, ExprId, Exprs, Op, Reduction};
pub use graph::{Check, Collected, Definition, Graph, Scan, Storage, Term, Value, ValueId, ValueKind};
pub use scalar::{BinaryOp, Scalar, UnaryOp};
pub use signature::{Batch, Bound, Enum, Param, ParamKind, Signature, Solved, Symbol, SymbolId, SymbolKind, TypeParam};
pub use types::{DType, Element, Prim, Type};
pub use verify::Invalid;
