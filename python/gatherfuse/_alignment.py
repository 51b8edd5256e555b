"""Tensors whose address is no multiple of their element's size, as `torch.frombuffer` can make. Kernels read copies."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._op import Op, parts


def copied_bytes(op: Op, args: Sequence[Any]) -> int:
    """The memory that `aligned` takes."""
    return sum(_span_bytes(part) for position in op.read for part in parts(args[position]) if _is_unaligned(part))


def aligned(op: Op, args: Sequence[Any]) -> list[Any]:
    """The arguments, with a copy in the place of each unaligned tensor that the kernel reads."""
    copies = list(args)
    for position in op.read:
        arg = args[position]
        copies[position] = [_aligned(part) for part in arg] if isinstance(arg, list) else _aligned(arg)
    return copies


def _is_unaligned(value: Any) -> bool:
    return isinstance(value, Tensor) and value.numel() > 0 and value.data_ptr() % value.element_size() != 0


def _span_bytes(tensor: Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def _aligned(value: Any) -> Any:
    """It copies bytes, because a GPU faults on an unaligned element. The strides are kept, so nothing is expanded."""
    if not _is_unaligned(value):
        return value
    storage = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value.untyped_storage())
    span = storage.narrow(0, value.storage_offset() * value.element_size(), _span_bytes(value))
    return span.clone().view(value.dtype).as_strided(value.shape, value.stride())
