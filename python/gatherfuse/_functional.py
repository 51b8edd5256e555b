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
from ._eligible import FLOATS, can_take, needs_gradient
from ._registry import OPS, backward_for
from ._swap import Swap
from .ops._sampling import KERNELS, PADDINGS

# In the order in which ATen numbers them.
_MODES, _PADDING_MODES = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def _can_take(input: Any, grid: Any, mode: Any, padding_mode: Any) -> bool:
    if has_torch_function_variadic(input, grid) or not can_take(input, grid):
        return False
    shape, points = input.shape, grid.shape
    return (
        mode in _MODES
        and padding_mode in _PADDING_MODES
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


class _AsDifferentiableAsStock(torch.autograd.Function):
    """Our backward has no derivative with respect to the grid, so one whose graph is being made is stock's."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
        ctx.save_for_backward(input, grid)
        ctx.options = mode, padding_mode, align_corners
        return ops.grid_sample(input, grid, *ctx.options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (input, grid), (mode, padding_mode, align_corners) = ctx.saved_tensors, ctx.options
        needs = ctx.needs_input_grad[:2]
        if torch.is_grad_enabled():
            stock = getattr(torch.ops.aten, f"grid_sampler_{input.dim() - 2}d_backward")
            options = _MODES.index(mode), _PADDING_MODES.index(padding_mode), align_corners
            return *stock(grad, input, grid, *options, needs), None, None, None
        op = backward_for(OPS[KERNELS[mode, input.dim()]], (0, 1) if needs[0] else (1,))
        found = op.overload()(*op.to_dispatcher([grad, input, grid, *PADDINGS[padding_mode], align_corners]))
        return *(found if needs[0] else (None, found)), None, None, None


def _grid_sample(
    stock: Callable[..., Tensor], input: Any, grid: Any, mode: Any, padding_mode: Any, align_corners: Any
) -> Tensor:
    if _can_take(input, grid, mode, padding_mode):
        input, grid = _autocast(input, grid), _autocast(grid, input)
        if input.dtype == grid.dtype:
            # In the other cases ours has every derivative, or torch.compile takes only the first.
            is_curved = mode != "nearest" and needs_gradient(grid) and not torch.compiler.is_compiling()
            sample: Callable[..., Tensor] = _AsDifferentiableAsStock.apply if is_curved else ops.grid_sample
            return sample(input, grid, mode, padding_mode, bool(align_corners))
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
