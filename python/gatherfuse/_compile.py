"""Makes a torch op of a user's kernel."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import torch

from . import _fork, _native
from ._arguments import as_tensors, check_tensor
from ._compare import Comparison, compare
from ._op import DTYPES, Op
from ._registry import register

_LONGEST_QUOTED_LINE = 200
_UNFUSED_BUDGET = 4 << 30


class Kernel:
    """What `compile()` returns: a function of the kernel's parameters, by position or by name, with its defaults.

    It gives a tensor, or a tuple for several outputs. A parameter of several sizes also takes one number for all.
    """

    def __init__(self, source: str, op: Op) -> None:
        self._source, self._op, self._overload = source, op, op.overload()
        self.__name__, self.__doc__ = op.kernel.name, op.kernel.doc
        # Plain values, because Dynamo cannot look into the native ones.
        self._params = [(param.name, param.kind, param.is_list, len(param.sizes), param.default) for param in op.params]
        self._choices = {param.name: param.choices for param in op.params if param.choices}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._overload(*self._op.to_dispatcher(self._values(args, kwargs)))

    def bench(self, /, *args: Any, **kwargs: Any) -> Comparison:
        """Times a call with these arguments, and its backward, fused and with every `let` stored.

        An unfused call that would store more than 4 GiB is not run.
        """
        values = self._values(args, kwargs)
        with torch.no_grad():
            # A call refuses what only the dispatcher checks.
            self._overload(*self._op.to_dispatcher(values))
            return compare(self._op, values, _UNFUSED_BUDGET)

    def _values(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """One for each parameter. This empties `kwargs`."""
        if len(args) > len(self._params):
            raise TypeError(f"{self.__name__} takes {len(self._params)} arguments, but was given {len(args)}")
        values = []
        for position, (name, kind, is_list, count, default) in enumerate(self._params):
            if position >= len(args) and name not in kwargs and default is None:
                raise TypeError(f"{self.__name__} is missing the argument `{name}`")
            value = args[position] if position < len(args) else kwargs.pop(name, default)
            if name in self._choices and not (isinstance(value, str) and value in self._choices[name]):
                raise ValueError(f"{self.__name__}: `{name}` is {value!r}, but must be one of {self._choices[name]}")
            values.append(_converted(name, kind, is_list, count, value))
        if kwargs:
            raise TypeError(f"{self.__name__} has no parameter left for the arguments {list(kwargs)}")
        return values

    def dump(self, emit: str = "graph", *, backward: bool = False, dtype: torch.dtype = torch.float32) -> str:
        """One stage of the kernel's compilation, as text for people to read. It changes between versions.

        Args:
            emit: "graph", "plan" (launches, costs and reasons), "fusion", "loops", "clif", "asm", "gpu-loops", "ptx"
                or "dot".
            backward: Whether to show the backward for all the gradients instead.
            dtype: The type of the tensors whose type is a parameter.
        """
        kernel = self._op.kernel.backward() if backward else self._op.kernel
        if kernel is None:
            raise ValueError(f"{self.__name__} has no backward, since it has no `#[grad(..)]`")
        if dtype not in DTYPES:
            raise TypeError(f"`dtype` is {dtype}, which no kernel takes")
        return _fork.call(kernel.dump, emit, DTYPES.index(dtype))

    def __repr__(self) -> str:
        return f"<gatherfuse.Kernel {self._op.kernel.declaration}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self._source, self.__name__)


def _converted(name: str, kind: str, is_list: bool, count: int, value: Any) -> Any:
    if kind in ("tensor", "shape"):
        if is_list:
            return as_tensors(name, value)
        check_tensor(name, value)
    elif kind == "sizes":
        return list(value) if isinstance(value, Iterable) else [value] * count
    return value


def compile(source: str, name: str | None = None) -> Kernel:
    """Makes a differentiable torch op, for the CPU and CUDA, of a kernel in the kernel language.

    Args:
        source: The text. A mistake in it raises ValueError, with the line and the column.
        name: The kernel to take, if the text has several.
    """
    if not isinstance(source, str):
        raise TypeError(f"`source` must be the kernel's text, not {type(source).__name__}")
    kernels = _checked(source)
    names = [kernel.name for kernel in kernels]
    if not names:
        raise ValueError("`source` has no kernel, which is a `fn` whose parameters have types")
    if name not in names and (name is not None or len(names) > 1):
        raise ValueError(f"`name` is {name!r}, but must be one of the source's kernels, {names}")
    position = names.index(name or names[0])
    kernel = kernels[position]
    if not any(param.kind == "tensor" for param in kernel.params):
        raise ValueError(f"{kernel.name} must read a tensor, which tells the device to run on")
    # The name follows from the text, so it means one op in every process, and in torch.compile's caches.
    digest = hashlib.sha256(f"{position} {source}".encode()).hexdigest()[:16]
    return Kernel(source, register(kernel, f"user_{re.sub('[^0-9A-Za-z]', '_', kernel.name)}_{digest}"))


@cache
def _checked(source: str) -> list[_native.Kernel]:
    """Kernels are never freed, so each text is checked once."""
    try:
        return _native.compile(source)
    except ValueError as error:
        raise ValueError(f"{error}{_quotation(source, str(error))}") from None


def _quotation(source: str, message: str) -> str:
    """The line that a message points at, with a caret under the column."""
    place = re.match(r"<source>:(\d+):(\d+):", message)
    line = "".join(source.split("\n")[int(place[1]) - 1 :][:1]) if place else ""
    if not place or not 0 < len(line) <= _LONGEST_QUOTED_LINE:
        return ""
    indent = re.sub(r"\S", " ", line[: int(place[2]) - 1])
    return f"\n{line}\n{indent}^"
