"""Checks each op's results against stock's, and measures the time and the peak memory of both.

Stock is the op of torch or torchvision outside deterministic mode, or else the usual torch code for the job. The exit
status is 1 for a wrong value, or for too much memory on a GPU. A missed target of speed is only printed.
"""

import argparse
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import torch
import torchvision

from gatherfuse import ops
from gatherfuse._check import report, steps
from gatherfuse._check.report import Row
from gatherfuse._timer import median_ms
from gatherfuse._workloads import CASES
from gatherfuse._workloads.case import Arguments, Function, Side, deterministic
from gatherfuse._workloads.data import RoiAlign
from gatherfuse._workloads.measures import peak_mib

from . import launches, options, targets

#: Other names of workloads, each of whose rows has both directions.
ALIASES = {
    "crowd_match": "crowd",
    "crowd_match_5000": "crowd_5000",
    "warp_forward": "warp",
    "warp_rgb_forward": "warp_rgb",
    "warp_3d": "volume",
    "warp_3d_nearest": "volume_nearest",
}
WITHOUT_STOCK = {"crowd_5000": "stock not run, as it would need 45 GiB"}
LIMIT_SECONDS = 300
TINY, TINY_CALLS = RoiAlign((1, 4, 8, 8), 1, (4, 6), (2, 2), 1.0, 2, False), 2000


def measure(args: argparse.Namespace, row: Row) -> None:
    torch.set_num_threads(args.threads)
    device = args.device
    case = replace(CASES["box"], make=args.boxes[row.name]) if row.name in args.boxes else CASES[row.name]
    with case.sides(case.arguments(device)) as (ours, peer):
        stock = None if row.name in WITHOUT_STOCK else peer
        row.omissions += [] if stock else [WITHOUT_STOCK[row.name]]
        if args.only != "speed":
            steps.check_values(case, ours, stock, device, row)
        if args.only != "values":
            steps.time_sides(ours, stock, device, args.repeats, row)
            _measure_memory(ours, stock, device, row)
            _note_misses(device.type == "cuda", row)


def _measure_memory(ours: Side, stock: Side | None, device: torch.device, row: Row) -> None:
    row.mib["ours"], row.mib["results"] = peak_mib(ours.whole(), device)
    if stock and row.ratio(*targets.BOTH):
        # The timing has said so, if it can run out.
        with suppress(torch.OutOfMemoryError):
            row.mib["stock"], _ = peak_mib(stock.whole(), device)


def _note_misses(is_gpu: bool, row: Row) -> None:
    for directions, target in targets.speeds(row.name, is_gpu).items():
        if (ratio := row.ratio(*directions)) and ratio < target:
            row.notes.append(f"{directions[0] + ' ' if len(directions) == 1 else ''}under {target}x")
    if (limits := targets.SPARE_MIB.get(row.name)) and row.mib["ours"] - row.mib["results"] > limits[is_gpu]:
        # Resident size is too noisy to fail by.
        (row.faults if is_gpu else row.notes).append(f"over {limits[is_gpu]} MiB beyond its results")


def _call_often(pool: Function, arguments: Arguments) -> None:
    for _ in range(TINY_CALLS):
        pool(*arguments)


def time_tiny_calls(repeats: int) -> None:
    print(f"A tiny roi_align on the CPU; the target is {targets.TINY_CALL_US} microseconds")
    print(f"{'':30}{'torchvision us':>16}{'ours us':>10}")
    arguments, pools = TINY(), (torchvision.ops.roi_align, ops.roi_align)
    for name, mode in (("normal", nullcontext), ("deterministic", deterministic)):
        for label, needs_gradient in (("no gradient", False), ("requires_grad", True)):
            arguments[0].requires_grad_(needs_gradient)
            with mode():
                times = median_ms({pool: partial(_call_often, pool, arguments) for pool in pools}, repeats)
            theirs, ours = (1000 * ms / TINY_CALLS for ms in times.values())
            print(f"{name:15}{label:15}{theirs:16.1f}{ours:10.1f}")


def main() -> int:
    parser = options.parser("", __doc__)
    parser.epilog = "The other modes are peers, sweep, kernels and detectron2. Each has its own --help."
    options.add_names(parser, "workload", [*CASES, *ALIASES])
    options.add_device(parser)
    parser.add_argument("--boxes", type=options.boxes, default={}, help="also this CSV of image_id,x,y,width,height")
    parser.add_argument("--threads", type=options.positive, help="for both sides (default: 2, or all beside a GPU)")
    about = "only the values; the speed and memory; the cost of a tiny call; or the time of each launch"
    parser.add_argument("--only", choices=("values", "speed", "tiny", "launches"), help=about)
    parser.add_argument("--json", type=report.writable, metavar="FILE", help="also save the rows there")
    args = parser.parse_args()
    # Beside a GPU they compute only the oracles.
    args.threads = args.threads or (2 if args.device.type == "cpu" else torch.get_num_threads())
    names = list(dict.fromkeys(ALIASES.get(name, name) for name in args.names or CASES))
    if args.only == "tiny":
        torch.set_num_threads(args.threads)
        time_tiny_calls(args.repeats)
        return 0
    if args.only == "launches":
        return launches.run(names, args.device, LIMIT_SECONDS)
    about = f"{args.threads} threads. Medians of about {args.repeats} calls. The error is from stock's on the CPU."
    job, names = partial(measure, args), [*names, *args.boxes]
    return report.run(job, names, args.device, about, LIMIT_SECONDS, args.json, report.MEMORY)
