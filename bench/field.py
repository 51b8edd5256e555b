"""Measures roi_align on the CPU beside every peer and the floor, saves the figures, and draws their chart.

"compiled" is torchvision's deterministic formulation under torch.compile, whose disk cache starts empty and is shared
by the whole run. The floor reads the inputs once (of the features, as much as the boxes cover) and fills a fresh
output. The exit status reflects our values alone.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# First, because it sets what torch reads when it loads.
import sides

# isort: split
import numpy as np

import chart
import onnx_peer
import options
import problems
import trial
from contenders import CONTENDERS, FLOOR, ORACLE
from problems import Problem
from sides import DIRECTIONS, TOLERANCE
from trial import Measured
from workloads import ROI_ALIGN

Row = dict[str, Any]

OUT = Path(__file__).resolve().parents[1] / "target/bench"
HEADER = f"{'ms':>10}{'speed-up':>10}{'x floor':>10}{'peak MiB':>10}{'first ms':>10}{'error':>10}"


def rows_of(outcomes: dict[str, Measured | str]) -> Iterator[Row]:
    """`outcomes` are of one workload, direction and thread count."""
    oracle, floor = outcomes.get(ORACLE), outcomes.get(FLOOR)
    for name, outcome in outcomes.items():
        if isinstance(outcome, str):
            yield {"side": name, "missing": outcome}
            continue
        row = {"side": name, "ms": outcome.ms, "peak_mib": outcome.peak_mib, "first_ms": outcome.first_ms}
        if isinstance(floor, Measured):
            row["floors"] = outcome.ms / floor.ms
        if isinstance(oracle, Measured):
            row["speedup"] = oracle.ms / outcome.ms
            if name not in (ORACLE, FLOOR):
                row["error"] = float(np.linalg.norm(outcome.sample - oracle.sample) / np.linalg.norm(oracle.sample))
        yield row


def show(row: Row) -> str:
    formats = {"ms": ".2f", "speedup": ".2f", "floors": ".1f", "peak_mib": ".1f", "first_ms": ".0f", "error": ".1e"}
    figures = "".join(f"{row[key]:10{form}}" if key in row else " " * 10 for key, form in formats.items())
    figures = f"    {row['missing']}" if "missing" in row else figures.rstrip()
    return f"{row['workload']:14}{row['direction']:10}{row['side']:14}{figures}"


def measure(problem: Problem, args: argparse.Namespace) -> Iterator[Row]:
    """The most threads come first, so that a side that is stopped there need not be waited for again."""
    stopped: dict[str, list[Measured | str]] = {}
    for threads in sorted(set(args.threads), reverse=True):
        found = {}
        for name in args.sides:
            found[name] = stopped.get(name) or trial.run(name, problem, threads, args.repeats, args.limit)
            if not any(isinstance(outcome, Measured) for outcome in found[name]):
                stopped.setdefault(name, [f"{reason} (at {threads} threads)" for reason in found[name]])
        print(f"\n{f'threads: {threads}':38}{HEADER}")
        for index, direction in enumerate(DIRECTIONS):
            for row in rows_of({name: outcomes[index] for name, outcomes in found.items()}):
                row = {"workload": problem.name, "threads": threads, "direction": direction, **row}
                print(show(row), flush=True)
                yield row


def main() -> int:
    parser = argparse.ArgumentParser("scripts/bench peers", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(ROI_ALIGN)} (default: all)")
    parser.add_argument("--sides", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="(default: all)")
    parser.add_argument("--threads", nargs="+", type=options.positive, default=[1, 2], help="(default: 1 2)")
    options.add_repeats(parser)
    about = "the seconds after which a side is stopped, in each direction (default: 90)"
    parser.add_argument("--limit", type=options.positive, default=90, help=about)
    parser.add_argument("--out", type=Path, default=OUT, help="for figures.json and chart.svg (default: target/bench)")
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in ROI_ALIGN]:
        parser.error(f"no workload is named {unknown[0]}")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make {args.out}: {error}")

    machine = f"{sides.cpu_name()}, {sides.VERSIONS}, {onnx_peer.VERSION}"
    print(f"{machine}\nSpeed-up and error are against torchvision. A side may take {trial.MEMORY_GIB} GiB.", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        rows = [row for name in args.workloads or ROI_ALIGN for row in measure(problems.named(name), args)]
    (args.out / "figures.json").write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")
    chart.draw(rows, machine, args.out / "chart.svg")
    print(f"\nSaved figures.json and chart.svg in {args.out}")
    ours = [row for row in rows if row["side"] == "ours"]
    return 0 if all("missing" not in row and row.get("error", 0) <= TOLERANCE for row in ours) else 1


if __name__ == "__main__":
    sys.exit(main())
