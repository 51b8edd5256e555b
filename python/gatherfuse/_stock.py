"""Lets an audit hear of the calls that the patch leaves to stock."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: Each takes the name of what was called, and the reason.
listeners: list[Callable[[str, str], None]] = []


def note(name: str, reason: str) -> None:
    """An empty reason is for a call that has no need of us."""
    for listener in listeners if reason else ():
        listener(name, reason)


def left(stock: _Function, reason: str) -> _Function:
    """Gives `stock`, which is about to be called for this reason."""
    if listeners:
        note(f"{stock.__module__}.{stock.__qualname__}", reason)
    return stock


def unless(reason: str | None, ours: Callable[..., Tensor], stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Gives `ours`, or `stock` if there is a reason."""
    return left(stock, reason) if reason else ours
