"""A kernel's signature in torch's terms."""

from __future__ import annotations

import keyword
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._formula import evaluate

_TORCH_DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "u8": torch.uint8,
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}
DTYPES = tuple(_TORCH_DTYPES[name] for name in _native.dtypes())

_SCHEMA_TYPES = {"tensor": "Tensor", "shape": "SymInt[]", "sizes": "SymInt[]"}
_SCHEMA_LISTS = {"tensor": "Tensor[]", "shape": "SymInt[]", "int": "SymInt[]", "float": "float[]", "bool": "bool[]"}


@dataclass(slots=True)
class Shaped:
    """Stands for a tensor whose elements are not read."""

    shape: Sequence[int]
    dtype: torch.dtype


def parts(value: Any) -> list[Any]:
    """The parts of a list, or else the value alone."""
    return value if isinstance(value, list) else [value]


def flattened(values: Iterable[Any]) -> list[Any]:
    flat: list[Any] = []
    for value in values:
        if isinstance(value, list):
            flat += value
        else:
            flat.append(value)
    return flat


def lengths(values: Iterable[Any]) -> list[int | None]:
    return [len(value) if isinstance(value, list) else None for value in values]


def grouped(flat: Iterable[Any], lengths: Iterable[int | None]) -> list[Any]:
    """Undoes `flattened`, given the `lengths` of its values."""
    rest = iter(flat)
    return [next(rest) if length is None else list(islice(rest, length)) for length in lengths]


def shaped(value: Any) -> Shaped | list[Shaped]:
    """A tensor, or a list of them, without the elements."""
    if isinstance(value, list):
        return [Shaped(part.shape, part.dtype) for part in value]
    return Shaped(value.shape, value.dtype)


def _is_schema_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


class Op:
    """One kernel, with one argument for each of its parameters. That of a list parameter is a `list`.

    The dispatcher takes a tensor that is not read as its shape, and its dtype after all the other arguments. So a
    backward does not keep such a tensor alive. A list of them is its length, followed by all their sizes.
    """

    def __init__(self, kernel: _native.Kernel, name: str, *, is_derivative: bool = False) -> None:
        """`name` is the op's in `torch.ops.gatherfuse`. Several ops can have kernels of one name."""
        self.kernel, self.name, self.params, self.outputs = kernel, name, kernel.params, kernel.outputs
        self.differentiable = tuple(kernel.differentiable)
        self.is_derivative = is_derivative
        # What runs in this op's place when a derivative is wanted, if there is something to keep for that.
        self.keeping: Op | None = None
        # Of such an op, how many of its last outputs are what it keeps.
        self.kept = 0
        # The tensors whose gradient is zeros, and not None, although the kernel gives them none.
        self.stepwise: tuple[int, ...] = ()
        self.read = [position for position, param in enumerate(self.params) if param.kind == "tensor"]
        self.unread = [position for position, param in enumerate(self.params) if param.kind == "shape"]
        self.tensors = self.read + self.unread
        self._gives_lists = any(output.is_list for output in self.outputs)
        self.has_lists = self._gives_lists or any(self.params[position].is_list for position in self.tensors)

    def schema(self) -> str:
        names = [
            param.name if _is_schema_name(param.name) else f"arg{position}"
            for position, param in enumerate(self.params)
        ]
        params = [
            f"{(_SCHEMA_LISTS if param.is_list else _SCHEMA_TYPES).get(param.kind, param.kind)} {name}"
            for param, name in zip(self.params, names, strict=True)
        ]
        dtypes = [f"ScalarType {names[position]}_dtype" for position in self.unread]
        outputs = ["Tensor[]" if output.is_list else "Tensor" for output in self.outputs]
        return f"{self.name}({', '.join(params + dtypes)}) -> ({', '.join(outputs)})"

    def overload(self) -> Any:
        """The op that has been defined with its schema."""
        return getattr(torch.ops.gatherfuse, self.name).default

    def to_dispatcher(self, args: Sequence[Any]) -> list[Any]:
        packed = list(args)
        for position in self.unread:
            arg = args[position]
            if isinstance(arg, list):
                packed[position] = [len(arg), *(size for part in arg for size in part.shape)]
                packed.append(arg[0].dtype)
            else:
                packed[position] = arg.shape
                packed.append(arg.dtype)
        return packed

    def from_dispatcher(self, packed: Sequence[Any]) -> Sequence[Any]:
        if not self.unread:
            return packed
        args = list(packed)
        for position in reversed(self.unread):
            param, sizes, dtype = self.params[position], args[position], args.pop()
            if param.is_list:
                shapes = grouped(sizes[1:], [len(param.sizes) - 1] * sizes[0])
                args[position] = [Shaped(shape, dtype) for shape in shapes]
            else:
                args[position] = Shaped(sizes, dtype)
        return args

    def output_lengths(self, args: Sequence[Any]) -> list[int | None]:
        return [evaluate(output.sizes[0], args) if output.is_list else None for output in self.outputs]

    def returned(self, tensors: Sequence[Tensor], args: Sequence[Any]) -> Any:
        """What the dispatcher returns, given all the tensors of the outputs in a row."""
        outputs = grouped(tensors, self.output_lengths(args)) if self._gives_lists else tensors
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def should_keep(self, args: Sequence[Any], wanted: Sequence[int]) -> bool:
        """Whether derivatives at these positions are worth what `keeping` keeps, whose offsets may have 32 bits."""
        sizes = [prod(part.shape) for position in self.differentiable for part in parts(args[position])]
        is_huge = any(type(size) is int and size > 2**31 for size in sizes)
        return not is_huge and any(position in self.differentiable for position in wanted)

    def problem(self, position: int, text: str) -> str:
        return f"{self.kernel.name}: `{self.params[position].name}` {text}"

    def first_tensor(self, args: Sequence[Any]) -> Tensor:
        """The first that is read. All the others must be on its device."""
        first: Tensor | None = None
        for position in self.read:
            for tensor in parts(args[position]):
                if first is None:
                    first, device = tensor, tensor.device
                elif tensor.device != device:
                    param = self.params[self.read[0]]
                    name = param.name + "[0]" * param.is_list
                    raise ValueError(self.problem(position, f"is on {tensor.device}, but `{name}` is on {device}"))
        if first is None:
            raise ValueError(f"{self.kernel.name} was given no tensor to read")
        return first
