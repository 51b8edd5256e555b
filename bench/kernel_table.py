"""Measures kernels as users write them, beside eager PyTorch and torch.compile: forward plus backward, on one thread.

An error is the relative distance from eager PyTorch in the 2-norm, of the output or of the worst gradient. The status
is 1 if a kernel is wrong, fails, or runs out of time.
"""

import argparse
import sys
import warnings
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

import numpy as np
import torch

import blocks
import isolated
import options
import sides
from kernel_cases import CASES
from kernel_cases.case import Case
from measures import distance, peak_mib

#: In `float64` at the small sizes.
SMALL_TOLERANCE = 1e-9
#: In `float32`, where a position that rounds into the next pixel has another slope.
FULL_TOLERANCE = 2e-2
SAMPLES = 100_000
COLUMNS = (
    "Kernel",
    "Ours, ms",
    "Eager",
    "Compiled",
    "Eager / ours",
    "Compiled / ours",
    "Ours, MiB",
    "Eager",
    "Compiled",
    "Error, f32",
    "Error, small f64",
)


@dataclass(frozen=True)
class Measured:
    ms: float
    peak_mib: float
    #: The same elements of the output and of each gradient, for every side.
    samples: list[np.ndarray]


def small_error(case: Case) -> float:
    found, expected = (case.step(side, torch.float64, is_small=True)() for side in (case.kernel(), case.reference))
    return worst([distance(*pair) for pair in zip(found, expected, strict=True)])


def worst(errors: list[float]) -> float:
    """NaN, if any is."""
    return float(np.max(errors))


def measure(case: Case, side: str, repeats: int) -> Measured:
    function = case.kernel() if side == "ours" else case.reference
    step = case.step(torch.compile(function) if side == "compiled" else function, torch.float32, is_small=False)
    samples = [result.flatten()[:: result.numel() // SAMPLES | 1].numpy().copy() for result in step()]
    [ms] = blocks.median_ms([step], repeats)
    return Measured(ms, peak_mib(step, torch.device("cpu"))[0], samples)


@dataclass(frozen=True)
class Row:
    """Where a figure is missing, a string says why."""

    name: str
    small_error: float | str
    ours: Measured | str
    eager: Measured | str
    compiled: Measured | str

    def ratio(self, peer: Measured | str) -> float | None:
        return None if isinstance(peer, str) or isinstance(self.ours, str) else peer.ms / self.ours.ms

    def full_error(self) -> float | None:
        if isinstance(self.ours, str) or isinstance(self.eager, str):
            return None
        pairs = zip(self.ours.samples, self.eager.samples, strict=True)
        return worst([distance(*map(torch.from_numpy, pair)) for pair in pairs])

    def is_right(self) -> bool:
        small, full = self.small_error, self.full_error()
        return not isinstance(small, str) and small <= SMALL_TOLERANCE and full is not None and full <= FULL_TOLERANCE

    def cells(self) -> list[str]:
        each = (self.ours, self.eager, self.compiled)
        errors = (self.full_error(), self.small_error)
        return [
            self.name,
            *("" if isinstance(side, str) else f"{side.ms:,.1f}" for side in each),
            *("" if ratio is None else f"{ratio:.3g}" for ratio in map(self.ratio, each[1:])),
            *("" if isinstance(side, str) else f"{side.peak_mib:,.0f}" for side in each),
            *(f"{error:.0e}" if isinstance(error, float) else "" for error in errors),
        ]

    def notes(self) -> list[str]:
        parts = {"small f64": self.small_error, "ours": self.ours, "eager": self.eager, "compiled": self.compiled}
        return [f"{self.name}, {part}: {why}" for part, why in parts.items() if isinstance(why, str) and why]


def measure_row(case: Case, args: argparse.Namespace) -> Row:
    ours, eager, compiled = (
        ""
        if side == "compiled" and args.no_compile
        else isolated.run(partial(measure, case, side, args.repeats), args.limit)
        for side in ("ours", "eager", "compiled")
    )
    return Row(case.name, isolated.run(partial(small_error, case), args.limit), ours, eager, compiled)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench kernels", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--limit", type=options.positive, default=120, help="seconds for each side (default: 120)")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options.add_repeats(parser)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"no case is called {', '.join(unknown)}")
    return args


def main() -> int:
    args = parse_arguments()
    sides.configure(1)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    print(f"{sides.cpu_name()}, {sides.VERSIONS}\n\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    rows = []
    for name in args.names or CASES:
        rows.append(measure_row(CASES[name], args))
        print(f"| {' | '.join(rows[-1].cells())} |", flush=True)
    print()
    for peer in ("eager", "compiled"):
        if ratios := [ratio for row in rows if (ratio := row.ratio(getattr(row, peer)))]:
            print(f"{peer} / ours: geometric mean {geometric_mean(ratios):.3g}, over {len(ratios)} of {len(rows)}")
    for note in (note for row in rows for note in row.notes()):
        print(note)
    if failed := [row.name for row in rows if not row.is_right()]:
        print(f"Wrong or unfinished: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
