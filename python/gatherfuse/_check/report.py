"""Runs a job for each name in a worker, and prints the table."""

import argparse
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import torch

from .._launch import check
from .._workloads.case import DIRECTIONS
from . import devices
from .worker import Worker

# The worker reads these as it starts. Idle OpenMP threads would spin on a core of the call that is timed next, and
# deterministic mode needs cuBLAS to have this workspace.
ENVIRONMENT = {"OMP_WAIT_POLICY": "PASSIVE", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
MEMORY = ("stock", "ours", "results")
NAME_WIDTH = 18


@dataclass
class Row:
    name: str
    faults: list[str] = field(default_factory=list)
    #: What could not be done, and why.
    omissions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: The relative distance from stock's result.
    error: float | None = None
    #: By side and direction, as in "ours forward".
    ms: dict[str, float] = field(default_factory=dict)
    #: Peak memory, by the names in `MEMORY`.
    mib: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def needing_torchvision(self, omission: str) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != "torchvision":
                raise
            self.omissions.append(f"{omission}, as torchvision is not installed")

    def ratio(self, *directions: str) -> float | None:
        """Stock's time over ours, in those of these directions that were timed."""
        stock, ours = (sum(self.ms.get(f"{side} {way}", 0) for way in directions) for side in ("stock", "ours"))
        return stock / ours if stock and ours else None

    def line(self, memory: Sequence[str]) -> str:
        figures: list[float | None] = []
        for way in DIRECTIONS:
            figures += [self.ms.get(f"stock {way}"), self.ms.get(f"ours {way}"), self.ratio(way)]
        cells = [_figure(figure) for figure in (*figures, *map(self.mib.get, memory))]
        error = "" if self.error is None else f"{self.error:.0e}" if self.error else "0"
        status = "FAILED" if self.faults else "see below" if self.omissions else "ok"
        return _line(self.name, [*cells, error], ", ".join([status, *self.notes]))


def _figure(number: float | None) -> str:
    return "" if number is None else f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2 + (number < 1)}f}"


def _line(name: str, cells: Sequence[str], status: str = "") -> str:
    return f"{name:{NAME_WIDTH}}{''.join(f' {cell:>6}' for cell in cells)} {status}".rstrip()


def _heading(memory: Sequence[str]) -> str:
    groups = "".join(f"{title:>21}" for title in ("forward ms", "backward ms", "peak MiB")[: 2 + bool(memory)])
    titles = [*("stock", "ours", "ratio") * 2, *(name[:6] for name in memory), "error"]
    return f"{'':{NAME_WIDTH}}{groups}\n{_line('', titles)}"


def _ending(rows: Sequence[Row]) -> Iterator[str]:
    omitted = defaultdict(list)
    for row in rows:
        for omission in dict.fromkeys(row.omissions):
            omitted[omission].append(row.name)
    yield from (f"{omission[0].upper()}{omission[1:]}: {', '.join(names)}" for omission, names in omitted.items())
    failed = [f"    {row.name}: {'; '.join(row.faults)}" for row in rows if row.faults]
    yield from [f"{len(failed)} of {len(rows)} FAILED:", *failed] if failed else ["Nothing failed."]


def writable(text: str) -> Path:
    """For argparse: the file for the rows, which starts with none."""
    try:
        Path(text).write_text("[]\n")
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write {text}: {error.strerror}") from None
    return Path(text)


def fill(job: Callable[[Row], None], name: str, device: torch.device) -> Row:
    row = Row(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.manual_seed(0)
    with row.needing_torchvision("not run"):
        job(row)
    # A fault on a GPU shows at the next wait, which must not be the next row's.
    check(device)
    return row


def run(
    job: Callable[[Row], None],
    names: Sequence[str],
    device: torch.device,
    about: str,
    seconds: float,
    saved: Path | None = None,
    memory: Sequence[str] = (),
) -> int:
    """Gives the exit status. Each name has so many seconds. `saved` is rewritten as JSON after each."""
    os.environ.update(ENVIRONMENT | dict(os.environ))
    rows: list[Row] = []
    with Worker() as worker:
        machine = worker.run(partial(devices.describe, device), seconds)
        if isinstance(machine, str):
            raise SystemExit(f"error: {device} cannot be used: {machine}")
        print(f"{device}: {', '.join(machine)}\n{about}\n\n{_heading(memory)}", flush=True)
        for name in names:
            outcome = worker.run(partial(fill, job, name, device), seconds)
            rows.append(Row(name, [outcome]) if isinstance(outcome, str) else outcome)
            print(rows[-1].line(memory), flush=True)
            if saved:
                saved.write_text(json.dumps([asdict(row) for row in rows], indent=1) + "\n")
    print("", *_ending(rows), sep="\n")
    return int(any(row.faults for row in rows))
