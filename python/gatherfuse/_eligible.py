"""Which calls the patch takes. Stock keeps the others, along with its own errors for bad input."""

from typing import Any

import torch
from torch import Tensor

from . import _gpus

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """The decorator gets the true answer: the Dynamo of torch 2.11 would say yes under torch.compile too."""
    return torch.compiler.is_exporting()


def is_recording() -> bool:
    """Graphs that may be saved hold stock ops only."""
    return bool(torch.jit.is_tracing() or _is_exporting())  # type: ignore[attr-defined, no-untyped-call]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _gpu_has_kernels(index: int) -> bool:
    return _gpus.obstacle(index) is None


def has_kernels(tensor: Tensor) -> bool:
    return not tensor.is_quantized and (tensor.is_cpu or (tensor.is_cuda and _gpu_has_kernels(tensor.device.index)))


def can_take(*values: Any) -> bool:
    """Whether these are dense tensors on one device of ours, in no graph that may be saved."""
    if is_recording():
        return False
    for value in values:
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested or not has_kernels(value):
            return False
        if value.device != values[0].device:
            return False
    return True


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def are_boxes(boxes: Tensor) -> bool:
    return boxes.dim() == 2 and boxes.shape[1] == 4 and boxes.dtype in FLOATS


def widen_alike(first: Tensor, second: Tensor) -> bool:
    """Whether both are floats whose areas stock computes in one type, so that converting them first changes no bit."""
    return (
        first.dtype in FLOATS and second.dtype in FLOATS and (first.element_size() == 8) == (second.element_size() == 8)
    )
