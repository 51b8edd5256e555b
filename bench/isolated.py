"""Runs a function in a fork that has limits on time and memory, so that one slow or failing case spoils no other."""

import multiprocessing
import os
import resource
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar, cast

MEMORY_GIB = 8
Result = TypeVar("Result")


def run(function: Callable[[], Result], seconds: float) -> Result | str:
    """Its result, or the reason that there is none."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(sender, function))
    process.start()
    assert process.pid
    # A compiler that it starts must end with it.
    os.setpgid(process.pid, process.pid)
    sender.close()
    try:
        return cast("Result | str", receiver.recv()) if receiver.poll(seconds) else f"stopped after {seconds} s"
    except EOFError:
        return "its process died"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.join()


def _report(sender: Connection, function: Callable[[], object]) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_GIB << 30, MEMORY_GIB << 30))
    try:
        sender.send(function())
    except Exception as error:
        sender.send(f"failed: {type(error).__name__}: {str(error).partition(chr(10))[0]}")
