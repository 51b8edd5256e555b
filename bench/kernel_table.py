"""Measures kernels as users write them, beside eager PyTorch and torch.compile: forward plus backward, on one thread.

Speed-up is over eager PyTorch. An error is the relative distance from that in the 2-norm, of the output or of the worst
gradient. The status is 1 if a kernel is wrong, fails, or runs out of time.
"""

import math
import warnings
from functools import partial
from statistics import geometric_mean

import torch

from gatherfuse._check import devices
from gatherfuse._workloads.case import CPU
from gatherfuse._workloads.measures import compare

from . import isolated, options, trials
from .kernel_cases import CASES

#: In `float64` at the small sizes.
SMALL_TOLERANCE = 1e-9
#: In `float32`, where a position that rounds into the next pixel has another slope.
FULL_TOLERANCE = 2e-2


def small_error(name: str) -> float:
    case = CASES[name]
    found, expected = (case.step(side, torch.float64, is_small=True)() for side in (case.kernel(), case.reference))
    return compare(found, expected, SMALL_TOLERANCE)[1]


def trial(name: str, side: str, repeats: int) -> trials.Measured:
    case = CASES[name]
    function = case.kernel() if side == "ours" else case.reference
    function = torch.compile(function) if side == "compiled" else function
    return trials.measure(partial(case.step, function, torch.float32, is_small=False), repeats)


def main() -> int:
    parser = options.parser("kernels", __doc__)
    options.add_names(parser, "case", CASES)
    parser.add_argument("--limit", type=options.positive, default=120, help="seconds for each side (default: 120)")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    print(f"{', '.join(devices.describe(CPU))}\n\n{'':26}{trials.HEADER}", flush=True)
    names, peers, failed = args.names or CASES, ["eager", *["compiled"] * (not args.no_compile)], []
    ratios: dict[str, list[float]] = {peer: [] for peer in peers}
    for name in names:
        found = {side: isolated.run(partial(trial, name, side, args.repeats), args.limit) for side in ("ours", *peers)}
        rows, small = trials.compared(found, "eager"), isolated.run(partial(small_error, name), args.limit)
        print(*(f"{name:26}{trials.show(row)}" for row in rows.values()), sep="\n", flush=True)
        for peer in peers:
            ratios[peer] += (
                [rows[peer]["ms"] / rows["ours"]["ms"]] if "ms" in rows[peer] and "ms" in rows["ours"] else []
            )
        if isinstance(small, str) or not (
            small <= SMALL_TOLERANCE and rows["ours"].get("error", math.inf) <= FULL_TOLERANCE
        ):
            failed.append(f"{name} (small, in f64: {small})")
    print()
    for peer, each in ratios.items():
        if each:
            print(f"{peer} / ours: geometric mean {geometric_mean(each):.3g}, over {len(each)} of {len(names)}")
    if failed:
        print(f"Wrong or unfinished: {', '.join(failed)}")
    return int(bool(failed))
