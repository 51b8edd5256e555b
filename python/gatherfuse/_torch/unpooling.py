"""`max_unpool`, while patched. Here it is stock's forward that does not repeat, if two values have one index."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from .. import _direct, _private
from .._eligible import FLOATS, ODD_ARGUMENTS, obstacle, odd_unless
from .._registry import OPS
from .._stock import left
from .functional import is_concerned

_max_unpool, _take_maxima = OPS["max_unpool"].overload(), OPS["take_maxima"].overload()


def _are_usual(rank: int, input: Tensor, indices: Tensor) -> bool:
    are_alike = input.shape == indices.shape and input.dtype in FLOATS and indices.dtype == torch.int64
    return are_alike and input.dim() - rank in (1, 2) and all(size > 0 for size in input.shape[1:])


def _as_rows(tensor: Tensor, rank: int) -> Tensor:
    """`[N, C, elements]`"""
    return (tensor if tensor.dim() == rank + 2 else tensor.unsqueeze(0)).flatten(2)


def kernel(rank: int, op: Any, input: Tensor, indices: Tensor, size: Sequence[int], *_: Any) -> Tensor | str:
    """What runs under the op."""
    if not (_are_usual(rank, input, indices) and len(size) == rank and min(size) >= 0):
        return ODD_ARGUMENTS
    # Stock keeps this layout for images on the CPU.
    is_last = input.is_cpu and rank == 2 and input.is_contiguous(memory_format=torch.channels_last)
    rows = _as_rows(input, rank), _as_rows(indices, rank)
    try:
        [result] = _direct.forward(
            "max_unpool", *rows, [prod(size)], channels_last=is_last and not input.is_contiguous()
        )
    except ValueError as error:
        raise RuntimeError(*error.args) from None
    return result.view(*input.shape[:-rank], *size)


class _TracedUnpooling(torch.autograd.Function):
    """As in stock, every value gets the gradient at its index, even one that another has replaced."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, indices: Tensor, size: list[int]) -> Any:
        ctx.save_for_backward(indices)
        return _max_unpool(rows, indices, size)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _take_maxima(grad, ctx.saved_tensors[0][:, :, None], False).flatten(2), None, None


def function(rank: int, stock: Callable[..., Tensor], input: Any, indices: Any, *options: Any) -> Any:
    """Compiled code and fake tensors never reach the op's kernel, but a decomposition that raises."""
    if not (is_concerned(input) and (torch.compiler.is_compiling() or _private.is_fake(input))):
        return stock(input, indices, *options)
    if reason := obstacle(input, indices) or odd_unless(_are_usual(rank, input, indices)):
        return left(stock, reason)(input, indices, *options)
    kernel_size, stride, padding, asked = options
    window = [kernel_size, kernel_size if stride is None else stride, padding]
    sides, steps, margins = ([each] * rank if isinstance(each, int) else each for each in window)
    size = [(input.shape[at] - 1) * steps[at] + sides[at] - 2 * margins[at] for at in range(-rank, 0)]
    if asked is not None:
        if len(asked) not in (rank, rank + 2) or any(abs(asked[at] - size[at]) >= steps[at] for at in range(-rank, 0)):
            return left(stock, ODD_ARGUMENTS)(input, indices, *options)
        size = list(asked[-rank:])
    rows = _as_rows(input, rank), _as_rows(indices, rank)
    return _TracedUnpooling.apply(*rows, [prod(size)]).view(*input.shape[:-rank], *size)  # type: ignore[no-untyped-call]
