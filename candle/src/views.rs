//! Arguments as the runtime takes them, with a view of each tensor where it lies. An error says what is wrong with one.

use candle_core::{DeviceLocation, Layout, Storage, Tensor};
use gatherfuse::{Arg, Param, ParamKind, View};

use crate::argument::{Argument, fixed_dtype};
use crate::memory;

/// `storages` has those of the call's tensors, from this argument's on.
pub(crate) fn arg<'a>(
    param: &Param,
    argument: &Argument,
    storages: &mut dyn Iterator<Item = (&'a Storage, &'a Layout)>,
) -> Result<Arg<'a>, String> {
    let size = |argument: &Argument| match *argument {
        Argument::Int(size) => usize::try_from(size).map_err(|_| format!("has {size}, but a size cannot be negative")),
        _ => Err(format!("must be given as `{}`", param.declaration)),
    };
    Ok(match (&param.kind, argument) {
        (ParamKind::Sizes(_), Argument::List(parts)) => Arg::Sizes(parts.iter().map(size).collect::<Result<_, _>>()?),
        (ParamKind::Sizes(count), _) => Arg::Sizes(vec![size(argument)?; *count]),
        (_, Argument::List(parts)) if parts.iter().any(|part| matches!(part, Argument::List(_))) => {
            return Err("is a list of lists".into());
        }
        (_, Argument::List(parts)) => {
            Arg::List(parts.iter().map(|part| arg(param, part, storages)).collect::<Result<_, _>>()?)
        }
        (_, Argument::Tensor(tensor)) => view(param, tensor, storages.next().expect("each tensor is locked"))?.into(),
        (_, &Argument::Int(value)) => Arg::Int(value),
        (_, &Argument::Float(value)) => Arg::Float(value),
        (_, &Argument::Bool(value)) => Arg::Bool(value),
        (_, Argument::Choice(name)) => Arg::Choice(name.clone()),
    })
}

fn view<'a>(param: &Param, tensor: &Tensor, (storage, layout): (&'a Storage, &Layout)) -> Result<View<'a>, String> {
    let dtype = memory::read_as(tensor.dtype(), fixed_dtype(param));
    let dtype = dtype.ok_or_else(|| format!("holds {}, which no kernel takes", tensor.dtype().as_str()))?;
    let start = memory::address(storage, tensor.dtype()).map_err(|error| error.to_string())?;
    let gpu = if let DeviceLocation::Cuda { gpu_id } = tensor.device().location() { Some(gpu_id) } else { None };
    let strides = Vec::from_iter(layout.stride().iter().map(|&stride| stride as isize));
    // SAFETY: a layout lies within its storage, which is borrowed. A kernel reads any byte but 0 as true.
    unsafe { View::from_raw(gpu, dtype, start + layout.start_offset() * dtype.bytes(), layout.dims(), &strides) }
        .map_err(|error| error.to_string())
}
