//! What a kernel's backward takes before the kernel's own arguments: the gradients of its outputs.

use anyhow::{Context, Result};
use gatherfuse::{DType, Kernel, Param};

use crate::options::{self, Value};

pub fn backward(kernel: &Kernel) -> Result<&Kernel> {
    let name = kernel.name();
    kernel.backward().with_context(|| format!("`{name}` has no backward; name its inputs in `#[grad(..)]`"))
}

/// The parameters that only the backward has.
pub fn incoming(kernel: &Kernel) -> &[Param] {
    kernel.backward().map_or(&[], |backward| &backward.params()[..backward.params().len() - kernel.params().len()])
}

/// The element type of an incoming gradient, when `kernel` is called with `values`.
pub fn dtype(gradient: &Param, kernel: &Kernel, values: &[Value]) -> DType {
    let alike = kernel.params().iter().zip(values).filter(|(param, _)| parts(param).0 == parts(gradient).0);
    let bound = || alike.filter_map(|(_, value)| value.dtype()).next();
    options::fixed_dtype(gradient).or_else(bound).expect("each type parameter has an input")
}

/// The shape of an incoming gradient, when `kernel` is called with `values`. Nothing is run.
///
/// A size may be any expression of the arguments, so the compiler evaluates it: it is the planned output size of a
/// kernel that has the same parameters and gives that many bytes.
pub fn shape(gradient: &Param, kernel: &Kernel, values: &[Value]) -> Result<Vec<usize>> {
    let signature = kernel.to_string();
    let (head, _) = signature.split_once('(').expect("a signature has parameters");
    let params = kernel.params().iter().map(|param| format!("{}: {}", param.name, options::declared_type(param)));
    let params = params.collect::<Vec<_>>().join(", ");
    let evaluate = |size: &str| {
        let source = format!("{head}({params}) -> (__bytes: u8[{size}]) {{ __bytes[__index] = 0; }}");
        let measure = &gatherfuse::compile(&source).with_context(|| format!("cannot evaluate the size `{size}`"))?[0];
        Ok(measure.call(values.iter().map(Value::as_arg)).plan()?.output_bytes)
    };
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    parts(gradient).1.split_terminator(is_separator).map(evaluate).collect()
}

/// `T[N, C]` as `T` and `N, C`.
fn parts(param: &Param) -> (&str, &str) {
    param.declaration.trim_end_matches(']').split_once('[').unwrap_or_default()
}
