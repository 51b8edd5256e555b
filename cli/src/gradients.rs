//! The derivatives of a kernel: their names, what its backward takes first, and whose gradients that gives.

use anyhow::{Context, Result};
use gatherfuse::{DType, Kernel, Param, ParamKind};
use gatherfuse_runtime::interop;

use crate::value::Value;

/// The derivative of one of `kernels` that has this name, such as `blur_tangent` or `blur_backward_backward`.
pub fn named<'k>(kernels: &[&'k Kernel], name: &str) -> Option<&'k Kernel> {
    let find = |name| kernels.iter().copied().find(|kernel| kernel.name() == name).or_else(|| named(kernels, name));
    match name.rsplit_once('_')? {
        (of, "backward") => find(of)?.backward(),
        (of, "tangent") => find(of)?.tangent(),
        _ => None,
    }
}

/// The backward that is run and planned along with a kernel. That of a derivative is asked for by its name.
pub fn beside(kernel: &Kernel) -> Option<&Kernel> {
    (!interop::is_derivative(kernel)).then(|| kernel.backward())?
}

pub fn backward(kernel: &Kernel) -> Result<&Kernel> {
    let name = kernel.name();
    kernel.backward().with_context(|| format!("`{name}` has no backward; name its inputs in `#[grad(..)]`"))
}

/// The parameters that only the backward has.
pub fn incoming(kernel: &Kernel) -> &[Param] {
    beside(kernel).map_or(&[], |backward| &backward.params()[..backward.params().len() - kernel.params().len()])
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
    beside(kernel).into_iter().flat_map(Kernel::outputs).zip(kernel.differentiable())
}

/// The backward, if there is one and these values can have gradients, which only floats can.
pub fn backward_for<'k>(kernel: &'k Kernel, values: &[Value]) -> Option<&'k Kernel> {
    beside(kernel).filter(|_| outgoing(kernel).all(|(_, input)| values[input].dtype().is_some_and(DType::is_float)))
}
