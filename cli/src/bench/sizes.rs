//! Makes a workload smaller, by cutting its tensors along the axes that have a named size.

use anyhow::{Result, bail, ensure};
use clap::{Arg, ArgAction};
use gatherfuse::ndarray::{Axis, Slice};
use gatherfuse::{DType, Element, Kernel, Tensor};
use gatherfuse_runtime::interop;

use crate::convert::array;
use crate::value::Value;

pub fn option() -> Arg {
    let parse = |text: &str| {
        let parts = text.split_once('=').and_then(|(name, size)| Some((name.to_owned(), size.parse::<usize>().ok()?)));
        parts.ok_or("give a size of the op's signature and a number, as in C=16")
    };
    let option = Arg::new("size").long("size").value_name("NAME=N").action(ArgAction::Append).value_parser(parse);
    option.requires("workload").help("Keep only the first N positions of the axes that have this size")
}

pub fn cut(kernel: &Kernel, values: &mut [Value], (name, length): &(String, usize)) -> Result<()> {
    let axes = interop::axes_of_size(kernel, name);
    ensure!(!axes.is_empty(), "no tensor has a size called `{name}` in `{kernel}`");
    for (param, axis) in axes {
        let parts = match &mut values[param] {
            Value::List(parts) => parts.as_mut_slice(),
            value => std::slice::from_mut(value),
        };
        for part in parts {
            let Value::Tensor(tensor) = part else { unreachable!("a workload has data") };
            let whole = tensor.shape()[axis];
            ensure!(*length <= whole, "`{name}` is {whole}, and can only be made smaller");
            *tensor = match tensor.dtype() {
                DType::F32 => first::<f32>(tensor, axis, *length),
                DType::I64 => first::<i64>(tensor, axis, *length),
                DType::U8 => first::<u8>(tensor, axis, *length),
                other => bail!("a tensor of {other} cannot be cut"),
            };
        }
    }
    Ok(())
}

fn first<T: Element>(tensor: &Tensor, axis: usize, length: usize) -> Tensor {
    array::<T>(tensor).slice_axis(Axis(axis), Slice::from(..length)).as_standard_layout().into_owned().into()
}
