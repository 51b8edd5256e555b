"""`python -m gatherfuse check`: each workload at a small size, and a few scenarios, on one device."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from .._workloads import CASES
from . import cuda, report, steps
from .report import Row
from .scenarios import SCENARIOS

NAMES = [*CASES, *SCENARIOS]
# The workloads' sizes are divided by this.
SHRINK = 4
LIMIT_SECONDS = 90


def check_one(device: torch.device, row: Row) -> None:
    if row.name in SCENARIOS:
        SCENARIOS[row.name](device, row)
        return
    case = CASES[row.name]
    with case.sides(case.arguments(device, SHRINK)) as (ours, stock):
        results = steps.check_values(case, ours, stock, device, row)
        steps.time_sides(ours, stock, device, 1, row)
        if device.type == "cuda":
            cuda.check_ordering(ours, case.arguments(device, SHRINK, seed=1), results, row)


def run(names: Sequence[str], device: torch.device, saved: Path | None) -> int:
    """Gives the exit status."""
    on_cpu = "Streams and graph capture are tried only on CUDA.\n" * (device.type == "cpu")
    about = f"{on_cpu}The sizes are small, so the times are only a guide. The error is from stock's result on the CPU."
    return report.run(partial(check_one, device), names, device, about, LIMIT_SECONDS, saved)
