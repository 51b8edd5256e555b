"""Changes what a function does without changing which object it is.

Rebinding a name would miss earlier imports, and break pickling. Swapping the code reaches every reference.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any


class Swap:
    """While applied, `function(*args)` is `replacement(stock, *args)`, where `stock` does what the function did."""

    def __init__(self, function: FunctionType, replacement: Callable[..., Any]) -> None:
        self._function = function
        self._stock = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
        self._stock.__annotations__ = function.__annotations__

        # The new code runs in the function's own module, so it finds the replacement there.
        hook = f"_gatherfuse_{function.__name__}"
        function.__globals__[hook] = partial(replacement, self._stock)
        names = ", ".join(inspect.signature(function).parameters)
        namespace: dict[str, Any] = {}
        source = f"def {function.__name__}({names}): return {hook}({names})"
        exec(compile(source, "<gatherfuse.patch>", "exec"), namespace)
        self._code = namespace[function.__name__].__code__

    def apply(self) -> None:
        # TorchScript and `inspect` follow this to the stock source.
        self._function.__dict__["__wrapped__"] = self._stock
        self._function.__code__ = self._code

    def undo(self) -> None:
        self._function.__code__ = self._stock.__code__
        del self._function.__dict__["__wrapped__"]
