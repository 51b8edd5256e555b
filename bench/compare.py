"""Checks each op's results against torchvision's on the CPU, then times the two in turn from Python.

The exit status reflects the values alone: a missed target for speed or memory is only printed.
"""

import argparse
import platform
import re
import sys
from pathlib import Path

# First, because it sets what torch reads when it loads.
import sides

# isort: split
import numpy as np

import detection_table
import overhead
import problems
from detection import CASES
from problems import Problem
from sides import OURS, THEIRS, Side, verdict
from workloads import ROI_ALIGN

DIRECTIONS = ("forward", "backward")
TOLERANCE = 1e-5
MODES = {"normal": False, "deterministic": True}
FIRST_CALL_TARGET_MS = 100
TINY_CALL_TARGET_US = 50
# Forward and backward, as multiples of torchvision's speed at 2 threads.
TARGETS = {
    "box": (8, 20),
    "mask": (6, 20),
    "adaptive": (8, 20),
    "yolo": (2.5, 15),
    "one_box": (2, 10),
    "mask_targets": (2, 2),
}


def distance(result: np.ndarray, oracle: np.ndarray) -> float:
    """|result - oracle| / |oracle| in the 2-norm."""
    if result.shape != oracle.shape:
        raise ValueError(f"the result has shape {result.shape}, and torchvision's has {oracle.shape}")
    wide = oracle.astype(np.float64)
    return float(np.sqrt(np.square(result - wide).sum() / max(np.square(wide).sum(), sys.float_info.min)))


def check_values(problem: Problem) -> bool:
    """Passes within the tolerance of torchvision's f32 result, or if no farther than that from its f64 result."""
    results = [
        side.results() for side in (Side(OURS, problem), Side(THEIRS, problem), Side(THEIRS, problem, np.float64))
    ]
    verdicts = []
    for direction, result, oracle, exact in zip(DIRECTIONS, *results, strict=True):
        error, our_drift, their_drift = distance(result, oracle), distance(result, exact), distance(oracle, exact)
        verdicts.append(error <= TOLERANCE or our_drift <= their_drift)
        figures = f"{error:12.1e}{our_drift:12.1e}{their_drift:16.1e}"
        print(f"{problem.name:14}{direction:10}{figures}  {'ok' if verdicts[-1] else 'WRONG'}", flush=True)
    return all(verdicts)


def time_calls(problem: Problem, threads: int, repeats: int) -> None:
    """Prints medians. Compile time is what the first call in a fresh process takes beyond our median."""
    first = overhead.first_call_seconds(problem.name, threads)
    pair = (Side(THEIRS, problem), Side(OURS, problem))
    for mode, is_deterministic in MODES.items():
        sides.configure(threads, is_deterministic)
        turns = [[side.seconds() for side in pair] for _ in range(1 + repeats)]
        theirs, ours = 1000 * np.median(turns[1:], axis=0)
        for direction, target, their_ms, our_ms, first_seconds in zip(
            DIRECTIONS, TARGETS[problem.name], theirs, ours, first, strict=True
        ):
            ratio, compile_ms = their_ms / our_ms, max(1000 * first_seconds - our_ms, 0)
            speed = f"{their_ms:16.1f}{our_ms:10.2f}{ratio:8.1f}{target:8} {verdict(ratio >= target)}"
            compiling = "" if is_deterministic else f"{compile_ms:12.0f} {verdict(compile_ms < FIRST_CALL_TARGET_MS)}"
            print(f"{problem.name:14}{mode:15}{direction:10}{speed}{compiling}".rstrip(), flush=True)


def time_tiny_calls(threads: int, repeats: int) -> None:
    for mode, is_deterministic in MODES.items():
        sides.configure(threads, is_deterministic)
        for label, needs_gradient in (("no gradient", False), ("requires_grad", True)):
            theirs, ours = (1e6 * overhead.tiny_call_seconds(pool, needs_gradient, repeats) for pool in (THEIRS, OURS))
            print(f"{mode:15}{label:15}{theirs:16.1f}{ours:10.1f} {verdict(ours <= TINY_CALL_TARGET_US)}".rstrip())


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*ROI_ALIGN, *CASES]
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(known)} (default: all)")
    parser.add_argument("--boxes", type=Path, help="also check values on this CSV of image_id,x,y,width,height")
    parser.add_argument("--threads", type=positive, default=2, help="for both sides (default: 2, as the targets)")
    parser.add_argument("--repeats", type=positive, default=9, help="timed calls of each side (default: 9)")
    parser.add_argument("--only", choices=("values", "speed", "tiny"), help="leave out the other tables")
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in known]:
        parser.error(f"no workload is named {unknown[0]}")
    names, cases = ([name for name in args.workloads or known if name in kind] for kind in (ROI_ALIGN, CASES))
    try:
        real = problems.from_csv(args.boxes) if args.boxes else []
    except KeyError as column:
        parser.error(f"{args.boxes} has no column {column}")
    except (OSError, TypeError, ValueError) as error:
        parser.error(f"cannot read {args.boxes}: {error}")

    print(f"{cpu_name()}, {args.threads} threads, {sides.VERSIONS}")
    sides.configure(args.threads)
    verdicts = []
    if (names or real) and args.only in (None, "values"):
        print(f"\nRelative error against torchvision's f32 and f64 results; the tolerance is {TOLERANCE}")
        print(f"{'':24}{'ours to f32':>12}{'ours to f64':>12}{'its f32 to f64':>16}")
        verdicts += [check_values(problems.named(name)) for name in names]
        verdicts += [check_values(problem) for problem in real]
    if cases and args.only in (None, "values"):
        verdicts += detection_table.check_values(cases)
    if names and args.only in (None, "speed"):
        print(f"\nMedians of {args.repeats} calls; the target for compiling is {FIRST_CALL_TARGET_MS} ms")
        print(f"{'':39}{'torchvision ms':>16}{'ours ms':>10}{'ratio':>8}{'target':>8}{'compile ms':>19}")
        for name in names:
            time_calls(problems.named(name), args.threads, args.repeats)
    if cases and args.only in (None, "speed"):
        sides.configure(args.threads)
        detection_table.measure(cases, args.repeats)
    if args.only == "tiny" or (names and args.only is None):
        print(f"\nA tiny forward call; the target is {TINY_CALL_TARGET_US} microseconds")
        print(f"{'':30}{'torchvision us':>16}{'ours us':>10}")
        time_tiny_calls(args.threads, args.repeats)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
