"""Runs each piece of the check in a process of its own, since a faulting kernel fails all later work in its process."""

import os
import re
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
# Of each process's output, the log keeps this many characters from the start and from the end.
LOGGED = 10_000
# Where the output says what went wrong, most telling first.
CAUSES = (
    r"^=+ ((?:Invalid|Error|Warning|Program hit) ?.*)",
    r"^seed \d+ (fails: .*|crashed)",
    r"panicked at .*\n(.*)",
    r"^(?:[\w /-]+: )?error: (.*)",
    r"^(\w+Error: .*)",
)


@dataclass(frozen=True)
class Finished:
    output: str
    failure: str | None
    status: int = 1
    #: The part of the output that is not standard error.
    printed: str = ""


class Launcher:
    """Keeps one log of all its processes."""

    def __init__(self, log: Path, limit_seconds: float) -> None:
        #: The most that one test may take.
        self.limit_seconds = limit_seconds
        self._log, self._lock = log, threading.Lock()
        log.write_text("")

    def deadline(self) -> float:
        """That of a test which starts now."""
        return time.monotonic() + self.limit_seconds

    def run(self, title: str, command: list[str], deadline: float, **environment: str) -> Finished:
        seconds = int(deadline - time.monotonic())
        if seconds < 1:
            return Finished("", "not run: out of time")
        done = subprocess.run(
            ["timeout", "--kill-after=2", str(seconds), *command],
            capture_output=True,
            env={**os.environ, "PYTHONUNBUFFERED": "1", "RUST_BACKTRACE": "0", **environment},
            errors="replace",
        )
        output, status = done.stdout + done.stderr, done.returncode
        kept = output if len(output) <= 2 * LOGGED else f"{output[:LOGGED]}\n[...]\n{output[-LOGGED:]}"
        with self._lock, self._log.open("a") as log:
            log.write(f"==== {title}: exit status {status}\n{kept}\n")
        cause = f"not done in {seconds} s" if status == 124 else _cause(output) or f"exit status {status}"
        return Finished(output, cause if status else None, status, done.stdout)


def _cause(output: str) -> str | None:
    return next((found[1].strip() for cause in CAUSES if (found := re.search(cause, output, re.MULTILINE))), None)
