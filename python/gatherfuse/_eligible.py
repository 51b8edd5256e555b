"""Which calls the patch takes. Stock keeps the others, along with its own errors for bad input.

An `obstacle` gives the reason to leave a call to stock, or None.
"""

from typing import Any

import torch
from torch import Tensor

from . import _gpus

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
ODD_ARGUMENTS = "the kernel takes no arguments of these types and shapes"
REPLACED = "it would call a function or an object of your own"
RECORDING = "a graph is being exported or traced"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """The decorator gets the true answer: the Dynamo of torch 2.11 would say yes under torch.compile too."""
    return torch.compiler.is_exporting()


def is_recording() -> bool:
    """Graphs that may be saved hold stock ops only."""
    return bool(torch.jit.is_tracing() or _is_exporting())  # type: ignore[attr-defined, no-untyped-call]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _gpu_obstacle(index: int) -> str | None:
    return _gpus.obstacle(index)


def device_obstacle(*values: Any) -> str | None:
    """There is none for dense tensors on one device of ours."""
    for value in values:
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested or value.is_quantized:
            return "an argument is not a dense tensor"
        if value.device != values[0].device:
            return "the tensors are on several devices"
    if values[0].is_cuda:
        reason: str | None = _gpu_obstacle(values[0].device.index)
        return reason
    return None if values[0].is_cpu else "the device is neither the CPU nor a CUDA GPU"


def obstacle(*values: Any) -> str | None:
    """There is none for those, in a call that is not recorded."""
    return RECORDING if is_recording() else device_obstacle(*values)


def odd_unless(are_usual: object) -> str | None:
    return None if are_usual else ODD_ARGUMENTS


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def are_boxes(boxes: Tensor) -> bool:
    return boxes.dim() == 2 and boxes.shape[1] == 4 and boxes.dtype in FLOATS


def widen_alike(first: Tensor, second: Tensor) -> bool:
    """Whether both are floats whose areas stock computes in one type, so that converting them first changes no bit."""
    return (
        first.dtype in FLOATS and second.dtype in FLOATS and (first.element_size() == 8) == (second.element_size() == 8)
    )


def pyramid_obstacle(levels: Any, boxes: Any, scales: Any) -> str | None:
    """For the maps of each level, the boxes of each image, and something for each level."""
    if not all(isinstance(value, (list, tuple)) and value for value in (levels, boxes, scales)):
        return ODD_ARGUMENTS
    return obstacle(*levels, *boxes) or odd_unless(
        len(scales) == len(levels)
        and all(are_boxes(part) for part in boxes)
        and levels[0].dtype in FLOATS
        and all(level.dim() == 4 for level in levels)
        and all(level.dtype == levels[0].dtype and level.shape[:2] == levels[0].shape[:2] for level in levels)
    )
