"""Runs a kernel on real tensors, with torch's allocator, thread count and current stream."""

from collections.abc import Sequence
from functools import partial
from threading import get_ident
from typing import Any

import torch
from torch import Tensor

from . import _fork, _native
from ._op import DTYPES, Op, reworded

_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
_MAX_THREADS = 1024


def launch(op: Op, args: Sequence[Any], budget: int | None = None) -> list[Tensor]:
    """Gives the outputs, and records no gradient. With a budget in bytes, the kernel runs unfused."""
    device, described = op.device(args), list(args)
    for position in op.read:
        described[position] = _describe(op, position, args[position])
    for position in op.unread:
        described[position] = (_code(op, position, args[position].dtype), args[position].shape)
    first = args[op.read[0]]
    gpu = None if first.is_cpu else (device.index, torch.cuda.current_stream(device).cuda_stream)
    # Unlike torch.empty, a storage is not filled with NaN in deterministic mode.
    allocate = partial(torch.UntypedStorage, device=device)
    threads, thread = min(torch.get_num_threads(), _MAX_THREADS), get_ident()
    try:
        with _fork.gate:
            _fork.running.add(thread)
        outputs = op.kernel.run(described, allocate, threads, gpu, budget)
    except ValueError as error:
        raise ValueError(reworded(str(error))) from None
    finally:
        _fork.running.discard(thread)
    # With no strides, `set_` makes them row-major.
    return [torch.empty(0, dtype=DTYPES[code], device=device).set_(data, 0, shape, ()) for data, code, shape in outputs]


def _code(op: Op, position: int, dtype: torch.dtype) -> int:
    if dtype not in _CODES:
        raise TypeError(op.problem(position, f"holds {dtype}, which no kernel takes"))
    return _CODES[dtype]


def _describe(op: Op, position: int, tensor: Tensor) -> tuple[int, Sequence[int], Sequence[int], int]:
    shape, strides = tensor.shape, tensor.stride()
    # Sharded training frees the storage of tensors that keep their shapes.
    if not tensor.untyped_storage().nbytes() and 0 not in shape:
        raise ValueError(op.problem(position, f"has shape {list(shape)}, but its storage has been freed"))
    return _code(op, position, tensor.dtype), shape, strides, tensor.data_ptr()


def check(device: torch.device | str | int | None = None) -> None:
    """Waits for a GPU, and raises ValueError if a launch on it has met a bad row since the last report.

    The default is the current GPU, if CUDA is in use. Calls on the CPU raise at once, and leave nothing to report.
    """
    if device is None and not torch.cuda.is_initialized():
        return
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
    if device.type == "cuda":
        try:
            _native.check(torch.cuda.current_device() if device.index is None else device.index)
        except ValueError as error:
            raise ValueError(reworded(str(error))) from None
