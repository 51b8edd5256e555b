"""Makes a fork wait for the calls of other threads, which may hold locks that nobody would release in the child."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")

# A fork holds the gate. It sets `_is_forking` and then looks at `_running`, and a call does the reverse, so at least
# one of them sees the other.
_gate = threading.RLock()
_is_forking = False
_running: set[int] = set()


def call(function: Callable[..., _Result], *args: Any) -> _Result:
    """Calls a function that takes locks, such as a native one that releases the GIL."""
    thread = threading.get_ident()
    if thread in _running:
        return function(*args)
    try:
        _running.add(thread)
        if _is_forking:
            _running.discard(thread)
            with _gate:
                _running.add(thread)
        return function(*args)
    finally:
        _running.discard(thread)


def _wait_for_calls() -> None:
    global _is_forking
    _gate.acquire()
    _is_forking = True
    while _running - {threading.get_ident()}:
        time.sleep(0.001)


def _open_in_parent() -> None:
    global _is_forking
    _is_forking = False
    _gate.release()


def _open_in_child() -> None:
    global _gate, _is_forking
    _gate, _is_forking = threading.RLock(), False
    _running.intersection_update({threading.get_ident()})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_calls, after_in_parent=_open_in_parent, after_in_child=_open_in_child)
