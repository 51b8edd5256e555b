"""`torch.nn.functional.grid_sample`, while patched."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.trace_rules import get_torch_obj_rule_map
from torch._dynamo.variables import UserFunctionVariable
from torch.nn import functional
from torch.overrides import has_torch_function_variadic

from . import ops
from ._eligible import FLOATS, can_take
from ._swap import Swap
from .ops._sampling import KERNELS, PADDINGS


def _can_take(input: Any, grid: Any, mode: Any, padding_mode: Any) -> bool:
    if has_torch_function_variadic(input, grid) or not can_take(input, grid):
        return False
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
    if _can_take(input, grid, mode, padding_mode):
        input, grid = _autocast(input, grid), _autocast(grid, input)
        if input.dtype == grid.dtype:
            return ops.grid_sample(input, grid, mode, padding_mode, bool(align_corners))
    return stock(input, grid, mode, padding_mode, align_corners)


class _TracedSwap(Swap):
    """Dynamo puts a function of torch's in its graph unseen, so that its caches would mix up ours and stock."""

    def apply(self) -> None:
        super().apply()
        rules = get_torch_obj_rule_map()
        self._rule, rules[self._function] = rules.get(self._function), UserFunctionVariable

    def undo(self) -> None:
        if self._rule:
            get_torch_obj_rule_map()[self._function] = self._rule
        super().undo()


_function = inspect.unwrap(functional.grid_sample)
# A user's function in torch's place is left alone.
_is_own = isinstance(_function, FunctionType) and _function.__globals__ is vars(functional)
SWAPS: list[Swap] = [_TracedSwap(_function, _grid_sample)] if _is_own else []
