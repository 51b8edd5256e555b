//! What a kernel's backward takes before the kernel's own arguments, and whose gradients it gives.

use anyhow::{Context, Result};
use gatherfuse::{DType, Kernel, Param, ParamKind};

use crate::value::Value;

pub fn backward(kernel: &Kernel) -> Result<&Kernel> {
    let name = kernel.name();
    kernel.backward().with_context(|| format!("`{name}` has no backward; name its inputs in `#[grad(..)]`"))
}

/// The parameters that only the backward has.
pub fn incoming(kernel: &Kernel) -> &[Param] {
    kernel.backward().map_or(&[], |backward| &backward.params()[..backward.params().len() - kernel.params().len()])
}

/// The element type and shape of each incoming gradient, which are its output's, when `kernel` is called with `values`.
pub fn shapes(kernel: &Kernel, values: &[Value]) -> Result<Vec<(DType, Vec<usize>)>> {
    let outputs = kernel.call(values.iter().map(Value::as_arg)).output_shapes()?;
    let of_output = |param: &Param| match param.kind {
        ParamKind::Tensor { gradient_of: Some(output), .. } => outputs[output].clone(),
        _ => unreachable!("`{}` is the gradient of an output", param.name),
    };
    Ok(incoming(kernel).iter().map(of_output).collect())
}

/// The name of each gradient that the backward gives, with the position of the parameter that it belongs to.
pub fn outgoing(kernel: &Kernel) -> impl Iterator<Item = (&str, usize)> {
    kernel.backward().into_iter().flat_map(Kernel::outputs).zip(kernel.differentiable())
}

/// The backward, if there is one and these values can have gradients, which only floats can.
pub fn backward_for<'k>(kernel: &'k Kernel, values: &[Value]) -> Option<&'k Kernel> {
    kernel.backward().filter(|_| outgoing(kernel).all(|(_, input)| values[input].dtype().is_some_and(DType::is_float)))
}
