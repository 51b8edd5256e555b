"""Runs a kernel on real tensors, with torch's allocator, thread count and current stream."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import _fork, _native
from ._op import DTYPES, Op, Shaped

_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
_MAX_THREADS = 1024


def launch(op: Op, args: Sequence[Any], budget: int | None = None) -> list[Tensor]:
    """Gives the outputs' tensors in a row, and records no gradient. With a budget in bytes, the kernel runs unfused."""
    first = op.first_tensor(args)
    device = first.device
    gpu = None if first.is_cpu else (device.index, torch.cuda.current_stream(device).cuda_stream)
    # Unlike torch.empty, a storage is not filled with NaN in deterministic mode.
    allocate = partial(torch.UntypedStorage, device=device)
    outputs = _fork.call(op.kernel.run, described(op, args), allocate, threads(), gpu, budget)
    # With no strides, `set_` makes them row-major.
    return [torch.empty(0, dtype=DTYPES[code], device=device).set_(data, 0, shape, ()) for data, code, shape in outputs]


def threads() -> int:
    return min(torch.get_num_threads(), _MAX_THREADS)


def described(op: Op, args: Sequence[Any]) -> list[Any]:
    """The arguments as the native module takes them. The caller must keep the tensors alive."""
    result = list(args)
    for position in op.read + op.unread:
        arg = args[position]
        is_list = isinstance(arg, list)
        result[position] = [_describe(op, position, part) for part in arg] if is_list else _describe(op, position, arg)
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
