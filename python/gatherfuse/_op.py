"""A kernel's signature in torch's terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import _native

_TORCH_DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}
DTYPES = [_TORCH_DTYPES[name] for name in _native.dtypes()]

_SCHEMA_TYPES = {"tensor": "Tensor", "shape": "SymInt[]", "sizes": "SymInt[]"}


class Shaped(NamedTuple):
    """Stands for a tensor whose elements are not read."""

    shape: Sequence[int]
    dtype: torch.dtype


class Op:
    """One kernel, with one argument for each of its parameters.

    The dispatcher takes a tensor that is not read as its shape, and its dtype after all the other arguments. So a
    backward does not keep such a tensor alive.
    """

    def __init__(self, kernel: _native.Kernel) -> None:
        self.kernel, self.name, self.params, self.outputs = kernel, kernel.name, kernel.params, kernel.outputs
        self.read = [position for position, param in enumerate(self.params) if param.kind == "tensor"]
        self.unread = [position for position, param in enumerate(self.params) if param.kind == "shape"]

    def schema(self) -> str:
        params = [f"{_SCHEMA_TYPES.get(param.kind, param.kind)} {param.name}" for param in self.params]
        dtypes = [f"ScalarType {self.params[position].name}_dtype" for position in self.unread]
        return f"{self.name}({', '.join(params + dtypes)}) -> ({', '.join('Tensor' for _ in self.outputs)})"

    def overload(self) -> Any:
        """The op that has been defined with its schema."""
        return getattr(torch.ops.gatherfuse, self.name).default

    def to_dispatcher(self, args: Sequence[Any]) -> list[Any]:
        packed = [*args, *(args[position].dtype for position in self.unread)]
        for position in self.unread:
            packed[position] = args[position].shape
        return packed

    def from_dispatcher(self, packed: Sequence[Any]) -> Sequence[Any]:
        if not self.unread:
            return packed
        args = list(packed[: len(self.params)])
        for position, dtype in zip(self.unread, packed[len(args) :], strict=True):
            args[position] = Shaped(args[position], dtype)
        return args

    def problem(self, position: int, text: str) -> str:
        return reworded(f"{self.name}: `{self.params[position].name}` {text}")

    def device(self, args: Sequence[Any]) -> torch.device:
        """The device of all the tensors that are read."""
        device: torch.device = args[self.read[0]].device
        for position in self.read[1:]:
            if args[position].device != device:
                first = self.params[self.read[0]].name
                raise ValueError(self.problem(position, f"is on {args[position].device}, but `{first}` is on {device}"))
        return device


def reworded(message: str) -> str:
    """Names arguments as torchvision's functions do, where its kernels and ours have another name."""
    return message.replace("`rois`", "`boxes`")
