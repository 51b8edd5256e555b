"""`torch.nn.functional.grid_sample`, while patched."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function_variadic

from . import ops
from ._eligible import FLOATS, ODD_ARGUMENTS, obstacle, odd_unless
from ._stock import left
from ._swap import TracedSwap
from .ops._sampling import KERNELS, PADDINGS


def _are_usual(input: Tensor, grid: Tensor, mode: Any, padding_mode: Any) -> bool:
    shape, points = input.shape, grid.shape
    return (
        isinstance(mode, str)
        and isinstance(padding_mode, str)
        and padding_mode in PADDINGS
        and (mode, len(shape)) in KERNELS
        and input.dtype in FLOATS
        and grid.dtype in FLOATS
        and len(points) == len(shape)
        and (points[0], points[-1]) == (shape[0], len(shape) - 2)
        # These are all the axes of an image or a volume.
        and shape[2] > 0
        and shape[3] > 0
        and shape[-1] > 0
    )


def _autocast(tensor: Tensor, other: Tensor) -> Tensor:
    """Stock's rule: float32 on the CPU, and the wider of the two types on a GPU. Doubles are left alone."""
    if not torch.is_autocast_enabled("cpu" if tensor.is_cpu else "cuda") or tensor.dtype == torch.float64:
        return tensor
    return tensor.float() if tensor.is_cpu or other.dtype == torch.float32 else tensor


def _grid_sample(
    stock: Callable[..., Tensor], input: Any, grid: Any, mode: Any, padding_mode: Any, align_corners: Any
) -> Tensor:
    if has_torch_function_variadic(input, grid):
        return stock(input, grid, mode, padding_mode, align_corners)
    if not (reason := obstacle(input, grid) or odd_unless(_are_usual(input, grid, mode, padding_mode))):
        input, grid = _autocast(input, grid), _autocast(grid, input)
        if input.dtype == grid.dtype:
            return ops.grid_sample(input, grid, mode, padding_mode, bool(align_corners))
    return left(stock, reason or ODD_ARGUMENTS)(input, grid, mode, padding_mode, align_corners)


CHANGES = [
    TracedSwap("torch.nn.functional", "grid_sample", "input, grid, mode, padding_mode, align_corners", _grid_sample)
]
