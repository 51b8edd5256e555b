"""Runs a kernel on real tensors, with torch's allocator, thread count and current stream."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from . import _fork, _native
from ._op import DTYPES, Op, Shaped

_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
_empty_strided_cpu: Callable[..., Tensor] = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]


def launch(op: Op, args: Sequence[Any], budget: int | None = None) -> list[Tensor]:
    """Gives the outputs' tensors in a row, and records no gradient. With a budget in bytes, the kernel runs unfused."""
    for position in op.read:
        arg = args[position]
        if not (all(part.is_cpu for part in arg) if isinstance(arg, list) else arg.is_cpu):
            return _queue(op, args, budget)
    return _fork.call(op.kernel.run, described(op, args), _create_on_cpu, torch.get_num_threads(), None, budget)


def _queue(op: Op, args: Sequence[Any], budget: int | None) -> list[Tensor]:
    device = op.first_tensor(args).device
    gpu = device.index, torch.cuda.current_stream(device).cuda_stream
    return _fork.call(op.kernel.run, described(op, args), partial(create_on, device), 1, gpu, budget)


def create_on(device: torch.device, shape: tuple[int, ...], strides: tuple[int, ...], code: int) -> Tensor:
    """Unlike torch.empty, a storage is not filled with NaN in deterministic mode."""
    dtype = DTYPES[code]
    storage = torch.UntypedStorage(prod(shape) * dtype.itemsize, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)


def _create_on_cpu(shape: tuple[int, ...], strides: tuple[int, ...], code: int) -> Tensor:
    """The same in a quarter of the time, as Inductor's generated code does it."""
    return _empty_strided_cpu(shape, strides, DTYPES[code])


def described(op: Op, args: Sequence[Any]) -> list[Any]:
    """The arguments as the native module takes them. The caller must keep the tensors alive."""
    result = list(args)
    for position in op.tensors:
        arg = args[position]
        if isinstance(arg, list):
            result[position] = [_describe(op, position, part) for part in arg]
        else:
            result[position] = _describe(op, position, arg)
    return result


def _describe(op: Op, position: int, tensor: Tensor | Shaped) -> tuple[Any, ...]:
    code, shape = _CODES.get(tensor.dtype), tensor.shape
    if code is None:
        raise TypeError(op.problem(position, f"holds {tensor.dtype}, which no kernel takes"))
    if isinstance(tensor, Shaped):
        return code, shape
    # Sharded training frees the storage of tensors that keep their shapes.
    if not tensor.untyped_storage().nbytes() and 0 not in shape:
        raise ValueError(op.problem(position, f"has shape {list(shape)}, but its storage has been freed"))
    return code, shape, tensor.stride(), tensor.data_ptr()


def check(device: torch.device | str | int | None = None) -> None:
    """Waits for a GPU, and raises ValueError if a launch on it has met a bad row since the last report.

    The default is the current GPU, if CUDA is in use. Calls on the CPU raise at once, and leave nothing to report.
    """
    if device is None and not torch.cuda.is_initialized():
        return
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
    if device.type == "cuda":
        _native.check(torch.cuda.current_device() if device.index is None else device.index)
