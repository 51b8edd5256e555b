"""Makes a fork wait for the calls of other threads, which may hold locks that nobody would release in the child."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")

# A thread joins `_running` only while it holds `_gate`.
_gate = threading.RLock()
_running: set[int] = set()


def call(function: Callable[..., _Result], *args: Any) -> _Result:
    """Calls a function that takes locks, such as a native one that releases the GIL."""
    thread = threading.get_ident()
    if thread in _running:
        return function(*args)
    try:
        with _gate:
            _running.add(thread)
        return function(*args)
    finally:
        _running.discard(thread)


def _wait_for_calls() -> None:
    _gate.acquire()
    while _running - {threading.get_ident()}:
        time.sleep(0.001)


def _open_in_child() -> None:
    global _gate
    _gate = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_calls, after_in_parent=lambda: _gate.release(), after_in_child=_open_in_child)
