"""The outputs of a kernel on fake and meta tensors, whose sizes may be symbols."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._op import DTYPES, Op


def _divide(a: Any, b: Any) -> Any:
    """Truncates, and gives 0 for a zero divisor, as kernels do."""
    if b == 0:
        return 0
    quotient = abs(a) // abs(b)
    return quotient if bool(a < 0) == bool(b < 0) else -quotient


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Neg": operator.neg,
    "Abs": abs,
    "Not": torch.sym_not,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Rem": lambda a, b: 0 if b == 0 else a - b * _divide(a, b),
    "Min": torch.sym_min,
    "Max": torch.sym_max,
    "And": operator.and_,
    "Or": operator.or_,
    "Eq": operator.eq,
    "Ne": operator.ne,
    "Lt": operator.lt,
    "Le": operator.le,
    "Select": lambda condition, a, b: a if condition else b,
}


def _evaluate(formula: _native.Formula, args: Sequence[Any]) -> Any:
    match formula:
        case ("Axis", position, axis):
            return args[position].shape[axis]
        case ("Item", position, index):
            return args[position][index]
        case ("Option", position):
            return args[position]
        case (name, *operands):
            if name not in _OPERATIONS:
                raise NotImplementedError(f"a fake tensor's sizes must use only integer arithmetic, not {name}")
            return _OPERATIONS[name](*(_evaluate(operand, args) for operand in operands))
        case _:
            return formula


def _check_sizes(op: Op, args: Sequence[Any]) -> None:
    given = {position: args[position].shape for position in op.read + op.unread}
    given |= {position: args[position] for position, param in enumerate(op.params) if param.kind == "sizes"}

    def require(position: int, condition: Any) -> None:
        torch._check_value(condition, lambda: op.problem(position, f"cannot have the sizes {list(given[position])}"))

    for position, sizes in given.items():
        require(position, len(sizes) == len(op.params[position].sizes))
    for position, sizes in given.items():
        for size, formula in zip(sizes, op.params[position].sizes, strict=True):
            require(position, size >= 0)
            require(position, size == _evaluate(formula, args))


def fake_outputs(op: Op, args: Sequence[Any]) -> list[Tensor]:
    """Checks devices and sizes. Element types are checked when the kernel runs."""
    op.device(args)
    _check_sizes(op, args)

    def empty(output: _native.Output) -> Any:
        dtype = args[output.dtype_of or 0].dtype if output.dtype is None else DTYPES[output.dtype]
        return args[op.read[0]].new_empty([_evaluate(size, args) for size in output.sizes], dtype=dtype)

    return [empty(output) for output in op.outputs]
