"""Puts a function under one of the dispatcher's ops, for deterministic mode on the CPU and CUDA.

All that lies above the op stays stock: its callers, its derivatives of every order, autocast, and saved graphs.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _private, _stock
from ._eligible import device_obstacle

_KEYS = ("CPU", "CUDA")
# The dispatcher would free a kernel that is withdrawn, although another thread may be waiting in it for the GIL.
_registered: list[Any] = []


class Override:
    """While applied, the op is `replacement(op, *args)` in deterministic mode. A `str` is its reason to leave a call.

    `params` lists the op's parameters, as the replacement expects them. Those at their defaults may be left off.
    """

    def __init__(self, name: str, params: str, replacement: Callable[..., Any]) -> None:
        self.name, self._params, self._replacement = name, params, replacement
        #: Why the last `apply` left the op stock, if it did.
        self.obstacle: str | None = None
        self._library: torch.library.Library | None = None

    def apply(self) -> None:
        namespace, name = self.name.split("::")
        op: Any = getattr(getattr(getattr(torch.ops, namespace), name, None), "default", None)
        found = op and ", ".join(_private.parameter_names(op))
        if found != self._params:
            self.obstacle = (
                f"its parameters are ({found}), where ({self._params}) were expected" if op else "it is gone"
            )
            return
        self.obstacle, self._library = None, torch.library.Library(namespace, "IMPL")
        for key in _KEYS:
            try:
                stock = torch.library.get_kernel(op, key)
            except RuntimeError:
                # This build has no such kernel.
                continue
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                self._library.impl(name, self._kernel(op, stock), key, with_keyset=True, allow_override=True)
            _registered.append(torch.library.get_kernel(op, key))

    def undo(self) -> None:
        # A library withdraws its kernels when it is dropped.
        self._library = None

    def _kernel(self, op: Any, stock: Any) -> Callable[..., Any]:
        def kernel(keys: Any, *args: Any) -> Any:
            result = _obstacle(args) or self._replacement(op, *args)
            if isinstance(result, str):
                _stock.note(self.name, result)
                return stock.call_boxed(keys, *args)
            return result

        # A backward may run under a compiled function.
        untraced: Callable[..., Any] = torch.compiler.disable(kernel)
        return untraced


def _obstacle(args: Sequence[Any]) -> str | None:
    if not torch.are_deterministic_algorithms_enabled():
        return "deterministic mode is off"
    return device_obstacle(*(arg for arg in args if isinstance(arg, Tensor)))
