"""Evaluates the sizes of a kernel's signature, on integers or on torch's symbols."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any

import torch

from . import _native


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
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "ShiftLeft": lambda a, b: a * 2 ** (b % 64),
    "ShiftRight": lambda a, b: a // 2 ** (b % 64),
    "Eq": operator.eq,
    "Ne": operator.ne,
    "Lt": operator.lt,
    "Le": operator.le,
    "Select": lambda condition, a, b: a if condition else b,
}


def for_each_axis(formulas: Sequence[_native.Formula], args: Sequence[Any]) -> list[_native.Formula]:
    """The formulas of a shape, where that of the batch gives way to one for each batch axis that `args` have."""
    sizes: list[_native.Formula] = []
    for formula in formulas:
        match formula:
            case ("Batch", position, before, after):
                sizes += [("Axis", position, axis) for axis in range(before, len(args[position].shape) - after)]
            case _:
                sizes.append(formula)
    return sizes


def evaluate(formula: _native.Formula, args: Sequence[Any], entry: int | None = None) -> Any:
    """A size in which a list's tensors differ is that of the one at `entry`, or else the longest."""
    match formula:
        case ("Axis", position, axis):
            return args[position].shape[axis]
        case ("Batch", *_):
            return prod(evaluate(size, args) for size in for_each_axis([formula], args))
        case ("Item", position, index):
            return args[position][index]
        case ("Option", position):
            return args[position]
        case ("Choice", position, choices):
            return choices.index(args[position])
        case ("Length", position):
            return len(args[position])
        case ("Shared", position, axis):
            return args[position][0].shape[axis]
        case ("Ragged", position, axis):
            sizes = [part.shape[axis] for part in args[position]]
            return reduce(torch.sym_max, sizes) if entry is None else sizes[entry]
        case (name, *operands):
            if name not in _OPERATIONS:
                raise NotImplementedError(f"a fake tensor's sizes must use only integer arithmetic, not {name}")
            return _OPERATIONS[name](*(evaluate(operand, args, entry) for operand in operands))
        case _:
            return formula
