"""Measures roi_align beside every peer and the floor, saves the figures, and draws their chart.

"compiled" is torchvision's deterministic formulation under torch.compile, whose disk cache starts empty and is shared
by the whole run. The floor reads the inputs once (of the features, as much as the boxes cover) and fills a fresh
output. The exit status reflects our values alone.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import torch

from gatherfuse._check import devices
from gatherfuse._workloads import CASES
from gatherfuse._workloads.case import DIRECTIONS, Side
from gatherfuse._workloads.data import ROI_ALIGN

from . import chart, isolated, onnx_peer, options, trials
from .contenders import CONTENDERS, ORACLE, CannotRun
from .trials import Measured, Row

OUT = Path(__file__).resolve().parents[1] / "target/bench"


def trial(side: str, name: str, direction: str, threads: int, args: argparse.Namespace) -> Measured | str:
    """Runs in a process of its own."""
    torch.set_num_threads(threads)
    if args.device.type == "cuda":
        torch.cuda.set_device(args.device)
    arguments = CASES[name].arguments(args.device)
    # What torch spends on its first backward belongs to no side's first call.
    Side(torch.sin, (torch.ones(1, device=args.device, requires_grad=True),)).results()
    try:
        make = partial(CONTENDERS[side], arguments, direction)
        return trials.measure(make, args.repeats, args.device, direction == "backward")
    except CannotRun as reason:
        return str(reason)


def measure(name: str, args: argparse.Namespace) -> Iterator[Row]:
    """The most threads come first, so that a side that is stopped there need not be waited for again."""
    print(f"\n{'':14}{'threads':18}{trials.HEADER}")
    stopped: dict[tuple[str, str], str] = {}
    for threads, direction in product(sorted(set(args.threads), reverse=True), DIRECTIONS):
        found: dict[str, Measured | str] = {}
        for side in args.sides:
            job = partial(trial, side, name, direction, threads, args)
            found[side] = stopped.get((side, direction)) or isolated.run(job, args.limit, args.device.type == "cuda")
            if isinstance(found[side], str):
                stopped.setdefault((side, direction), f"{found[side]} (at {threads} threads)")
        for row in trials.compared(found, ORACLE).values():
            print(f"{name:14}{threads:<8}{direction:10}{trials.show(row)}", flush=True)
            yield {"workload": name, "threads": threads, "direction": direction, **row}


def main() -> int:
    parser = options.parser("peers", __doc__)
    options.add_names(parser, "workload", ROI_ALIGN)
    options.add_device(parser)
    parser.add_argument("--sides", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="(default: all)")
    parser.add_argument("--threads", nargs="+", type=options.positive, default=[1, 2], help="(default: 1 2)")
    about = "the seconds after which a side is stopped, in each direction (default: 90)"
    parser.add_argument("--limit", type=options.positive, default=90, help=about)
    parser.add_argument("--out", type=Path, default=OUT, help="for figures.json and chart.svg (default: target/bench)")
    args = parser.parse_args()
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make {args.out}: {error}")

    machine = ", ".join([*devices.describe(args.device), onnx_peer.VERSION])
    print(f"{machine}\nSpeed-up and error are against torchvision.", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        rows = [row for name in args.names or ROI_ALIGN for row in measure(name, args)]
    (args.out / "figures.json").write_text(json.dumps({"machine": machine, "rows": rows}, indent=1) + "\n")
    chart.draw(rows, machine, args.out / "chart.svg")
    print(f"\nSaved figures.json and chart.svg in {args.out}")
    ours = [row for row in rows if row["side"] == "ours"]
    return int(not all("missing" not in row and row.get("error", 0) <= CASES["box"].tolerance for row in ours))
