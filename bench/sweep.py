"""Looks for cliffs in roi_align on the CPU: varies one factor at a time around a base case, forward and backward.

The peers are torchvision and, forward, ONNX Runtime. They get half precision as float32, converted within the call.
A broken rule is printed, and leaves the exit status alone.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torchvision
from torch import Tensor

from gatherfuse import ops
from gatherfuse._check import devices
from gatherfuse._timer import median_ms
from gatherfuse._workloads.case import CPU, DIRECTIONS, Call, Function, Side, detached
from gatherfuse._workloads.data import IMAGE, RoiAlign

from . import onnx_peer, options

LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "nchw": lambda input: input,
    "channels_last": lambda input: input.contiguous(memory_format=torch.channels_last),
    "transposed": lambda input: input.mT.contiguous().mT,
}
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "f64": torch.float64}
FACTORS: dict[str, Sequence[Any]] = {
    "channels": (1, 3, 17, 96, 1024),
    "boxes": (1, 10, 100, 1000, 10_000),
    "plane": (7, 25, 100, 500, 2000),
    "output": (1, 2, 7, 14, 28, 56),
    "sampling": (1, 2, 4, 0),
    "layout": tuple(LAYOUTS),
    "dtype": tuple(DTYPES),
}
BASE = {"images": 1, "channels": 64, "boxes": 100, "plane": 100, "output": 7, "sampling": 2}
BASE_FORM = {"layout": "nchw", "dtype": "f32"}
# The work of a call is at most in proportion to this power of a factor.
POWERS = {"channels": 1, "boxes": 1, "plane": 2, "output": 2}

LEAST_PEER_MS = 0.2
NO_SLOWER_THAN = {"channels_last": "nchw", "bf16": "f32"}
MORE_WORK, MORE_TIME = 10, 12


@dataclass(frozen=True)
class Row:
    """One case in one direction."""

    value: Any
    our_ms: float
    peer: str
    peer_ms: float


def workload_of(case: dict[str, Any]) -> RoiAlign:
    """The boxes cover the same parts of the plane at every size."""
    shape = (case["images"], case["channels"], case["plane"], case["plane"])
    size, scale = (case["output"], case["output"]), case["plane"] / IMAGE[0]
    return RoiAlign(shape, case["boxes"], (32, 448), size, scale, case["sampling"], True)


def converting(pool: Function, dtype: torch.dtype) -> Function:
    """Gives half precision to a peer as float32, as torchvision does under autocast."""
    return pool if dtype.itemsize >= 4 else lambda input, *rest: pool(input.float(), *rest).to(dtype)


def measure(cases: dict[Any, tuple[RoiAlign, dict[str, Any]]], repeats: int) -> list[list[Row]]:
    """The rows of each direction. The blocks of all these cases alternate, since the rules compare them."""
    calls: dict[tuple[str, Any, str], Call] = {}
    for value, (workload, case) in cases.items():
        torch.manual_seed(0)
        dtype, (input, rois, *rest) = DTYPES[case["dtype"]], workload()
        input, rois = LAYOUTS[case["layout"]](input.to(dtype)), rois.to(torch.promote_types(dtype, torch.float32))
        arguments = detached((input, rois, *rest))
        sides = {
            "ONNX Runtime": Side(converting(onnx_peer.pool(*arguments), dtype), arguments, ["forward"]),
            "torchvision": Side(converting(torchvision.ops.roi_align, dtype), arguments),
            "ours": Side(ops.roi_align, arguments),
        }
        calls |= {(way, value, name): call for name, side in sides.items() for way, call in side.calls().items()}
    times = median_ms(calls, repeats)

    def row(direction: str, value: Any) -> Row:
        found = {key[2]: ms for key, ms in times.items() if key[:2] == (direction, value)}
        our_ms, peer = found.pop("ours"), min(found, key=found.__getitem__)
        return Row(value, our_ms, peer, found[peer])

    return [[row(direction, value) for value in cases] for direction in DIRECTIONS]


def broken_rules(factor: str, rows: Sequence[Row]) -> Iterator[str]:
    """`rows` are of one direction, in the order of the factor's values."""
    ours = {row.value: row.our_ms for row in rows}
    for row in rows:
        case = f"{factor} {row.value}: {row.our_ms:.3f} ms is"
        if LEAST_PEER_MS < row.peer_ms < row.our_ms:
            yield f"{case} slower than {row.peer}, at {row.peer_ms:.3f}"
        if (plain := NO_SLOWER_THAN.get(row.value)) and row.our_ms > ours[plain]:
            yield f"{case} slower than {plain}, at {ours[plain]:.3f}"
        if factor in POWERS:
            work = {value: (row.value / value) ** POWERS[factor] for value in ours}
            less = max((value for value in ours if work[value] >= MORE_WORK), default=None)
            if less and (longer := row.our_ms / ours[less]) > work[less] * MORE_TIME / MORE_WORK:
                yield f"{case} {longer:.1f} times as long as {factor} {less}, for {work[less]:.1f} times the work"


def report(factor: str, directions: list[list[Row]]) -> list[str]:
    """Prints the table of a factor, and gives the rules that it breaks."""
    print()
    for rows in zip(*directions, strict=True):
        figures = (
            f"{row.our_ms:10.3f}{row.peer_ms:10.3f} {row.peer:12}{row.peer_ms / row.our_ms:7.1f}" for row in rows
        )
        print(f"{factor:9}{rows[0].value:>14}{''.join(figures)}", flush=True)
    pairs = zip(DIRECTIONS, directions, strict=True)
    return [f"{direction} {rule}" for direction, rows in pairs for rule in broken_rules(factor, rows)]


def setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if name in BASE:
        return name, int(value) if name == "sampling" else options.positive(value)
    if name not in BASE_FORM:
        raise argparse.ArgumentTypeError(f"{name} must be one of {', '.join(BASE | BASE_FORM)}")
    if value not in FACTORS[name]:
        raise argparse.ArgumentTypeError(f"{name} must be one of {', '.join(FACTORS[name])}")
    return name, value


def show(case: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in case.items())


def main() -> None:
    parser = options.parser("sweep", __doc__)
    options.add_names(parser, "factor", FACTORS)
    about = f"change the base case, which is {show(BASE | BASE_FORM)}"
    parser.add_argument("--base", nargs="+", type=setting, default=[], metavar="NAME=VALUE", help=about)
    parser.add_argument("--boxes", type=options.boxes, help="also time this CSV of image_id,x,y,width,height")
    parser.add_argument("--threads", type=options.positive, default=2, help="for all sides (default: 2)")
    args = parser.parse_args()

    base = BASE | BASE_FORM | dict(args.base)
    torch.set_num_threads(args.threads)
    print(*devices.describe(CPU), onnx_peer.VERSION, f"{args.threads} threads\nBase: {show(base)}\n", sep=", ")
    print(f"{'':23}" + "".join(f"{name:>10}{'fastest peer':>17}{'ratio':>13}" for name in DIRECTIONS))
    print(f"{'':23}" + f"{'ours ms':>10}{'ms':>10}{'':20}" * len(DIRECTIONS), end="")
    broken = []
    for factor in args.names or FACTORS:
        cases = {value: base | {factor: value} for value in FACTORS[factor]}
        workloads = {value: (workload_of(case), case) for value, case in cases.items()}
        broken += report(factor, measure(workloads, args.repeats))
    if args.boxes:
        broken += report("file", measure({name: (each, base) for name, each in args.boxes.items()}, args.repeats))
    print(f"\nBroken rules: {len(broken)}", *broken, sep="\n")
