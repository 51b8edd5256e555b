"""Runs functions in another process, and replaces that after any failure: one fault spoils a GPU's context for good."""

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

_Result = TypeVar("_Result")


class Worker:
    """A context manager. A fork starts sooner, but is safe only from a process that has used no GPU and no threads."""

    def __init__(self, start_method: str = "spawn") -> None:
        self._context: Any = multiprocessing.get_context(start_method)
        self._process: Any = None

    def run(self, function: Callable[[], _Result], seconds: float) -> _Result | str:
        """Its result, or the reason that there is none. The function must pickle, and give no string."""
        if not self._process:
            self._pipe, theirs = self._context.Pipe()
            process = self._context.Process(target=_serve, args=(theirs,))
            process.start()
            theirs.close()
            self._process = process
        try:
            self._pipe.send(function)
            outcome = self._pipe.recv() if self._pipe.poll(seconds) else f"stopped after {seconds} s"
        except (EOFError, ConnectionError):
            self._process.join()
            outcome = f"its process died with status {self._process.exitcode}"
        if isinstance(outcome, str):
            self.__exit__()
        return cast("_Result | str", outcome)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe: Connection) -> None:
    try:
        while True:
            pipe.send(pipe.recv()())
    except (EOFError, KeyboardInterrupt):
        return
    except Exception as error:
        traceback.print_exc()
        pipe.send(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}")
