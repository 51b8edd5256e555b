//! The arguments of a call, from Rust's values to one for each parameter.

use candle_core::{DType, Result, Tensor, Var, bail};
use gatherfuse::{Kernel, Param, ParamKind};

/// One argument of a kernel. Tensors, numbers, names, and arrays, slices and `Vec`s of those convert to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Argument {
    /// A tensor, with any strides.
    Tensor(Tensor),
    /// An `i64` or float option, or a size. For several sizes, it is each of them.
    Int(i64),
    /// A float option.
    Float(f64),
    /// A `bool` option.
    Bool(bool),
    /// An option that chooses among names: `"border"` for `Padding::Border`.
    Choice(String),
    /// Several sizes, or a list of tensors or options.
    List(Vec<Argument>),
}

impl Argument {
    /// Its tensor, or those of its list.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let parts = if let Argument::List(parts) = self { parts } else { std::slice::from_ref(self) };
        parts.iter().filter_map(|part| if let Argument::Tensor(tensor) = part { Some(tensor) } else { None })
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident $convert:expr;)*) => {$(
        impl From<$from> for Argument {
            fn from(value: $from) -> Argument {
                Argument::$variant($convert(value))
            }
        }
    )*};
}

conversions! {
    Tensor => Tensor Tensor::from;
    &Tensor => Tensor Tensor::clone;
    Var => Tensor Var::into_inner;
    &Var => Tensor |var: &Var| var.as_tensor().clone();
    i32 => Int i64::from;
    i64 => Int i64::from;
    usize => Int |size| i64::try_from(size).unwrap_or(i64::MAX);
    f32 => Float f64::from;
    f64 => Float f64::from;
    bool => Bool bool::from;
    &str => Choice String::from;
}

impl<T: Into<Argument>> From<Vec<T>> for Argument {
    fn from(parts: Vec<T>) -> Argument {
        Argument::List(parts.into_vec())
    }
}

impl<T: Into<Argument>, const N: usize> From<[T; N]> for Argument {
    fn from(parts: [T; N]) -> Argument {
        Vec::from(parts).into()
    }
}

impl<T: Into<Argument> + Clone> From<&[T]> for Argument {
    fn from(parts: &[T]) -> Argument {
        parts.to_vec().into()
    }
}

impl<T: Into<Argument> + Clone> From<&Vec<T>> for Argument {
    fn from(parts: &Vec<T>) -> Argument {
        parts.clone().into()
    }
}

/// The arguments of a call: a tuple of up to 16 values that convert to an [`Argument`], or a `Vec` of any number.
pub trait Arguments {
    /// One for each parameter, from the first on.
    fn into_vec(self) -> Vec<Argument>;
}

impl<T: Into<Argument>> Arguments for Vec<T> {
    fn into_vec(self) -> Vec<Argument> {
        self.into_iter().map(Into::into).collect()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Into<Argument>, $($rest: Into<Argument>),*> Arguments for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn into_vec(self) -> Vec<Argument> {
                let ($first, $($rest),*) = self;
                vec![$first.into(), $($rest.into()),*]
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);

/// The element type that a parameter's tensors must have, unless that is a type parameter.
pub(crate) fn fixed_dtype(param: &Param) -> Option<gatherfuse::DType> {
    let kind = if let ParamKind::List(kind) = &param.kind { kind } else { &param.kind };
    if let ParamKind::Tensor { dtype, .. } = *kind { dtype } else { None }
}

/// Adds the defaults, and widens the indices that a parameter takes as `i64`.
pub(crate) fn complete(kernel: &Kernel, mut arguments: Vec<Argument>) -> Result<Vec<Argument>> {
    let (name, params) = (kernel.name(), kernel.params());
    if arguments.len() > params.len() {
        bail!("{name} takes {} arguments, but was given {}", params.len(), arguments.len())
    }
    for (param, argument) in params.iter().zip(&mut arguments) {
        if fixed_dtype(param) == Some(gatherfuse::DType::I64) {
            widen(argument)?;
        }
    }
    for param in &params[arguments.len()..] {
        arguments.push(match param.kind {
            ParamKind::Int(Some(default)) => default.into(),
            ParamKind::Float(Some(default)) => default.into(),
            ParamKind::Bool(Some(default)) => default.into(),
            ParamKind::Choice { default: Some(ref default), .. } => default.as_str().into(),
            _ => bail!("{name} is missing the argument `{}: {}`", param.name, param.declaration),
        });
    }
    Ok(arguments)
}

fn widen(argument: &mut Argument) -> Result<()> {
    match argument {
        Argument::Tensor(tensor) if tensor.dtype().is_int() => *tensor = tensor.to_dtype(DType::I64)?,
        Argument::List(parts) => parts.iter_mut().try_for_each(widen)?,
        _ => {}
    }
    Ok(())
}
