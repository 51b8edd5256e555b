"""Measures one side of a comparison, which has a process to itself, and sets the sides' figures beside each other."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import gatherfuse
from gatherfuse._timer import median_ms
from gatherfuse._workloads.case import CPU, Call
from gatherfuse._workloads.measures import peak_mib

Row = dict[str, Any]

SAMPLES = 100_000
FLOOR = "floor"
_COLUMNS = {"ms": ".2f", "speedup": ".3g", "floors": ".1f", "peak_mib": ".1f", "first_ms": ".0f", "error": ".1e"}
HEADER = f"{'':14}" + "".join(f"{name:>10}" for name in ("ms", "speed-up", "x floor", "peak MiB", "first ms", "error"))


@dataclass(frozen=True)
class Measured:
    figures: Row
    #: The same elements of each result, for every side.
    samples: list[np.ndarray]


def measure(make: Callable[[], Call], repeats: int, device: torch.device = CPU, is_backward: bool = False) -> Measured:
    """Making a call counts toward its first time, unless it is a backward: that runs a forward."""
    start = time.perf_counter()
    call = make()
    start = time.perf_counter() if is_backward else start
    results = call()
    gatherfuse.check(device)
    first_ms = 1000 * (time.perf_counter() - start)
    samples = [each.detach().flatten()[:: each.numel() // SAMPLES | 1].cpu().double().numpy() for each in results]
    del results
    ms = median_ms({0: call}, repeats, device)[0]
    # A new one holds no memory from earlier calls.
    return Measured({"ms": ms, "peak_mib": peak_mib(make(), device)[0], "first_ms": first_ms}, samples)


def _error(samples: Sequence[np.ndarray], oracles: Sequence[np.ndarray]) -> float:
    """The worst, or NaN if any is."""
    pairs = zip(samples, oracles, strict=True)
    return float(np.max([np.linalg.norm(found - oracle) / np.linalg.norm(oracle) for found, oracle in pairs]))


def compared(outcomes: dict[str, Measured | str], oracle: str) -> dict[str, Row]:
    """Each side's row. An outcome that is a string says why a side has no figures."""
    expected, floor, rows = outcomes.get(oracle), outcomes.get(FLOOR), dict[str, Row]()
    for side, outcome in outcomes.items():
        if isinstance(outcome, str):
            rows[side] = {"side": side, "missing": outcome}
            continue
        rows[side] = row = {"side": side, **outcome.figures}
        if isinstance(floor, Measured):
            row["floors"] = row["ms"] / floor.figures["ms"]
        if isinstance(expected, Measured):
            row["speedup"] = expected.figures["ms"] / row["ms"]
            if side not in (oracle, FLOOR):
                row["error"] = _error(outcome.samples, expected.samples)
    return rows


def show(row: Row) -> str:
    figures = "".join(f"{row[key]:10{form}}" if key in row else " " * 10 for key, form in _COLUMNS.items())
    return f"{row['side']:14}{row.get('missing', figures)}".rstrip()
