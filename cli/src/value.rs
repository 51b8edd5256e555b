//! The arguments of a call, owned.

use gatherfuse::{Arg, DType, Tensor};

/// An argument that owns its data.
pub enum Value {
    Tensor(Tensor),
    /// Of tensors or shapes.
    List(Vec<Value>),
    Plain(Arg<'static>),
}

impl Value {
    pub fn as_arg(&self) -> Arg<'_> {
        match self {
            Value::Tensor(tensor) => tensor.into(),
            Value::List(parts) => Arg::List(parts.iter().map(Value::as_arg).collect()),
            Value::Plain(arg) => arg.clone(),
        }
    }

    /// The parts of a list, or else the value itself.
    pub fn parts(&self) -> &[Value] {
        if let Value::List(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    pub fn dtype(&self) -> Option<DType> {
        match self {
            Value::Tensor(tensor) => Some(tensor.dtype()),
            Value::List(parts) => parts.first()?.dtype(),
            Value::Plain(Arg::Shape(dtype, _)) => Some(*dtype),
            Value::Plain(_) => None,
        }
    }
}
