"""Runs a function in a new process that has limits on time and memory, so that its first call is a true first."""

import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from gatherfuse._check.worker import Worker

MEMORY_GIB = 8
START_SECONDS = 120
Result = TypeVar("Result")


def _confine(is_gpu: bool) -> int:
    """Gives the process group that it has started. A GPU's driver reserves far more addresses than the limit."""
    if not is_gpu:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_GIB << 30, MEMORY_GIB << 30))
    os.setpgid(0, 0)
    return os.getpid()


def run(function: Callable[[], Result], seconds: float, is_gpu: bool = False) -> Result | str:
    """Its result, or the reason that there is none."""
    with Worker("spawn" if is_gpu else "fork") as worker:
        if isinstance(group := worker.run(partial(_confine, is_gpu), START_SECONDS), str):
            return group
        try:
            return worker.run(function, seconds)
        finally:
            # A compiler that it has started must end with it.
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
