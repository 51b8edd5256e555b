"""The outputs of a kernel on fake and meta tensors, whose sizes may be symbols."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native, _private
from ._formula import evaluate, for_each_axis
from ._op import DTYPES, Op, parts


def _check_sizes(op: Op, args: Sequence[Any]) -> None:
    def require(position: int, sizes: Sequence[Any], condition: Any) -> None:
        _private.check_value(condition, lambda: op.problem(position, f"cannot have the sizes {list(sizes)}"))

    # The position, sizes and formulas of each tensor or tuple of sizes, and its place in a list.
    given: list[tuple[int, Sequence[Any], list[_native.Formula], int | None]] = []
    for position, (param, arg) in enumerate(zip(op.params, args, strict=True)):
        if param.is_list:
            given.append((position, [len(arg)], param.sizes[:1], None))
        if param.kind == "sizes":
            given.append((position, arg, param.sizes, None))
        elif param.kind in ("tensor", "shape") and param.is_list:
            require(position, [0], len(arg) > 0)
            given += [(position, part.shape, param.sizes[1:], entry) for entry, part in enumerate(arg)]
        elif param.kind in ("tensor", "shape"):
            given.append((position, arg.shape, for_each_axis(param.sizes, args), None))

    for position, sizes, formulas, _ in given:
        require(position, sizes, len(sizes) == len(formulas))
    for position, sizes, formulas, entry in given:
        for size, formula in zip(sizes, formulas, strict=True):
            require(position, sizes, size >= 0)
            require(position, sizes, size == evaluate(formula, args, entry))


def _dtype(output: _native.Output, args: Sequence[Any]) -> torch.dtype:
    if output.dtype is not None:
        return DTYPES[output.dtype]
    dtype: torch.dtype = parts(args[output.dtype_of or 0])[0].dtype
    return torch.float32 if output.is_wide and dtype != torch.float64 else dtype


def fake_outputs(op: Op, args: Sequence[Any], device: torch.device | None = None) -> list[Tensor]:
    """Checks devices and sizes. Element types are checked when the kernel runs. A list counts as its tensors."""
    _check_sizes(op, args)
    first, outputs = op.first_tensor(args), []
    for output, length in zip(op.outputs, op.output_lengths(args), strict=True):
        for entry in [None] if length is None else range(length):
            shape = [evaluate(size, args, entry) for size in for_each_axis(output.sizes[output.is_list :], args)]
            outputs.append(first.new_empty(shape, dtype=_dtype(output, args), device=device))
    return outputs
