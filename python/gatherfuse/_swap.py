"""Changes what a function does without changing which object it is.

Rebinding a name would miss earlier imports, and break pickling. Swapping the code reaches every reference.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from . import _private


def is_own(function: object, module: str, name: str) -> bool:
    """Whether this is the function that the module defines under that qualified name, and not a user's in its place."""
    return (
        isinstance(function, FunctionType)
        and function.__qualname__ == name
        and function.__globals__.get("__name__") == module
    )


def original(module: str, name: str) -> FunctionType | None:
    """That function of an imported module, from under any wrappers; or None if it is gone or has been replaced."""
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)
    function = inspect.unwrap(found)
    return function if is_own(function, module, name) else None


def with_globals(function: Callable[..., Any], names: dict[str, Any]) -> FunctionType:
    """A copy of a function that looks its globals up in `names`."""
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__)
    copy.__annotations__, copy.__qualname__ = function.__annotations__, function.__qualname__
    return copy


class Swap:
    """While applied, `function(*args)` is `replacement(stock, *args)`, where `stock` does what the function did.

    `params` lists the function's parameters, as the replacement expects them.
    """

    def __init__(self, module: str, name: str, params: str, replacement: Callable[..., Any]) -> None:
        self.module, self.name = module, f"{module}.{name}"
        #: Why the last `apply` left the function stock, if it did.
        self.obstacle: str | None = None
        self._qualname, self._params, self._replacement = name, params, replacement
        self._function: FunctionType | None = None
        # Kept from one `apply` to the next, so that what was compiled under the patch is found again.
        self._made: tuple[FunctionType, CodeType] | None = None

    def apply(self) -> None:
        """Does nothing if it is applied, or if the module has not been imported."""
        if self._function or not sys.modules.get(self.module):
            return
        function = original(self.module, self._qualname)
        self.obstacle = self._mismatch(function) if function else "it is gone, or another function is in its place"
        if function and not self.obstacle:
            self._enter(function)

    def _mismatch(self, function: FunctionType) -> str | None:
        params = inspect.signature(function).parameters.values()
        found = str(inspect.Signature([inspect.Parameter(param.name, param.kind) for param in params]))
        if found != f"({self._params})":
            return f"its parameters are {found}, where ({self._params}) were expected"
        return "it is a closure, as this function was not expected to be" if function.__closure__ else None

    def _enter(self, function: FunctionType) -> None:
        stock = self._made and self._made[0]
        if not stock or stock.__code__ is not function.__code__ or stock.__globals__ is not function.__globals__:
            self._made = self._make(function)
        assert self._made
        # TorchScript and `inspect` follow `__wrapped__` to the stock source.
        function.__dict__["__wrapped__"], function.__code__ = self._made
        self._function = function

    def _make(self, function: FunctionType) -> tuple[FunctionType, CodeType]:
        stock = with_globals(function, function.__globals__)
        # The new code runs in the function's own module, so it finds the replacement there.
        hook = f"_gatherfuse_{self._qualname.replace('.', '_')}"
        function.__globals__[hook] = partial(self._replacement, stock)
        namespace: dict[str, Any] = {}
        source = f"def {function.__name__}({self._params}): return {hook}({self._params})"
        exec(compile(source, "<gatherfuse.patch>", "exec"), namespace)
        return stock, namespace[function.__name__].__code__

    def undo(self) -> None:
        if self._function:
            self._function.__code__ = self._function.__dict__.pop("__wrapped__").__code__
            self._function = None


class TracedSwap(Swap):
    """For a function of torch's, which Dynamo would put in its graph unseen: its caches would mix up ours and stock."""

    def _enter(self, function: FunctionType) -> None:
        try:
            self._stop_tracing = _private.trace_into(function)
        except ImportError as error:
            self.obstacle = f"torch.compile cannot be told of the change: {error}"
        else:
            super()._enter(function)

    def undo(self) -> None:
        if self._function:
            self._stop_tracing()
        super().undo()
