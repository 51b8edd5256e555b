"""Runs a kernel on real tensors, with torch's allocator, thread count and current stream."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from . import _fork, _gpus, _native
from ._alignment import aligned
from ._op import DTYPES, Op
from ._private import create_on_cpu


def launch(op: Op, args: Sequence[Any], budget: int | None = None, channels_last: bool = False) -> list[Tensor]:
    """Gives the outputs' tensors in a row, and records no gradient. With a budget in bytes, the kernel runs unfused."""
    device = op.first_tensor(args).device
    if device.type == "cpu":
        return launch_on_cpu(op, args, budget, channels_last)
    _gpus.require_kernels(device.index)
    gpu = device.index, torch.cuda.current_stream(device).cuda_stream
    return _run(op, args, partial(create_on, device), 1, gpu, budget, channels_last)


def launch_on_cpu(op: Op, args: Sequence[Any], budget: int | None = None, channels_last: bool = False) -> list[Tensor]:
    """The caller knows that every tensor is there, as the dispatcher does when it picks the CPU's key."""
    return _run(op, args, create_on_cpu, torch.get_num_threads(), None, budget, channels_last)


def _run(
    op: Op,
    args: Sequence[Any],
    create: Callable[..., Tensor],
    threads: int,
    gpu: tuple[int, int] | None,
    budget: int | None,
    channels_last: bool,
) -> list[Tensor]:
    # The kernel refuses an unaligned tensor before it does anything. Looking for one first would slow every call.
    try:
        return _fork.call(op.kernel.run, args, DTYPES, create, threads, gpu, budget, channels_last)
    except ValueError as error:
        if "is not aligned for" not in str(error):
            raise
    return _fork.call(op.kernel.run, aligned(op, args), DTYPES, create, threads, gpu, budget, channels_last)


def create_on(device: torch.device, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Unlike torch.empty, a storage is not filled with NaN in deterministic mode."""
    storage = torch.UntypedStorage(prod(shape) * dtype.itemsize, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)


def check(device: torch.device | str | int | None = None) -> None:
    """Waits for a GPU, and raises ValueError if a launch on it has met a bad row since the last report.

    The default is the current GPU, if CUDA is in use. Calls on the CPU raise at once, and leave nothing to report.
    Nor does a GPU that cannot run our kernels, and that is not waited for.
    """
    if device is None and not torch.cuda.is_initialized():
        return
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        if not _gpus.obstacle(index):
            _native.check(index)
