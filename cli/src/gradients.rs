//! What a kernel's backward takes before the kernel's own arguments: the gradients of its outputs.

use anyhow::{Context, Result};
use gatherfuse::{DType, Kernel, Param, ParamKind};

use crate::options::Value;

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
