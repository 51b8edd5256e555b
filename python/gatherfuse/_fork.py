"""Makes a fork wait for the calls of other threads, which may hold locks that nobody would release in the child."""

import os
import threading
import time

# A thread joins `running` only while it holds `gate`.
gate = threading.RLock()
running: set[int] = set()


def _wait_for_calls() -> None:
    gate.acquire()
    while running - {threading.get_ident()}:
        time.sleep(0.001)


def _open_in_child() -> None:
    global gate
    gate = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_calls, after_in_parent=lambda: gate.release(), after_in_child=_open_in_child)
