"""What each of torchvision's functions does while it is patched."""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torchvision.ops  # noqa: F401  (loads the modules that are patched)
from torch import Tensor
from torch.fx import Proxy

from . import ops
from ._swap import Swap

# ROCm's devices are also called cuda.
_HAS_NVIDIA_BUILD = torch.version.hip is None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """The decorator gets the true answer: the Dynamo of torch 2.11 would say yes under torch.compile too."""
    return torch.compiler.is_exporting()


def _is_left_to_stock(input: object, boxes: object) -> bool:
    """Graphs that may be saved hold stock ops only, and stock keeps the tensors that we have no kernels for."""
    is_tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    if is_tracing or _is_exporting() or isinstance(input, Proxy) or isinstance(boxes, Proxy):
        return True
    if not isinstance(input, Tensor):
        return False
    return input.is_quantized or not (input.is_cpu or (input.is_cuda and _HAS_NVIDIA_BUILD))


def _roi_align(stock: Callable[..., Tensor], input: Any, boxes: Any, *options: Any) -> Tensor:
    if _is_left_to_stock(input, boxes):
        return stock(input, boxes, *options)
    return ops.roi_align(input, boxes, *options)


SWAPS = [Swap(sys.modules["torchvision.ops.roi_align"].roi_align, _roi_align)]
