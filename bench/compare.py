"""Checks roi_align's output and gradient against torchvision's CPU kernel, then times the two in turn.

The exit status reflects the values alone: a missed speed target is only printed.
"""

import argparse
import platform
import re
import sys
from pathlib import Path
from statistics import median

import numpy as np

import ours
import problems
import theirs
from problems import Problem
from workloads import ROI_ALIGN

DIRECTIONS = ("forward", "backward")
TOLERANCE = 1e-5
FIRST_CALL_TARGET_MS = 100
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


def check_values(program: Path, problem: Problem, threads: int) -> bool:
    """Passes within the tolerance of torchvision's f32 result, or if no farther than that from its f64 result."""
    single, double = theirs.Theirs(problem, np.float32, threads), theirs.Theirs(problem, np.float64, threads)
    verdicts = []
    with ours.start(program, problem, threads) as process:
        for direction in DIRECTIONS:
            result, oracle, exact = process.result(direction), single.result(direction), double.result(direction)
            error, our_drift, their_drift = distance(result, oracle), distance(result, exact), distance(oracle, exact)
            verdicts.append(error <= TOLERANCE or our_drift <= their_drift)
            figures = f"{error:12.1e}{our_drift:12.1e}{their_drift:16.1e}"
            print(f"{problem.name:14}{direction:10}{figures}  {'ok' if verdicts[-1] else 'WRONG'}", flush=True)
    return all(verdicts)


def time_calls(program: Path, problem: Problem, threads: int, repeats: int) -> None:
    """Prints medians. Compile time is what the first call in a fresh process takes beyond our median."""
    rival = theirs.Theirs(problem, np.float32, threads)
    with ours.start(program, problem, threads) as process:
        for direction, target in zip(DIRECTIONS, TARGETS[problem.name], strict=True):
            rival.seconds(direction)
            first_ms = 1000 * process.seconds(direction)
            turns = [(rival.seconds(direction), process.seconds(direction)) for _ in range(repeats)]
            their_ms, our_ms = (1000 * median(side) for side in zip(*turns, strict=True))
            ratio, compile_ms = their_ms / our_ms, max(first_ms - our_ms, 0)
            speed = f"{their_ms:16.1f}{our_ms:10.2f}{ratio:8.1f}{target:8} {verdict(ratio >= target)}"
            compiling = f"{compile_ms:12.0f} {verdict(compile_ms < FIRST_CALL_TARGET_MS)}"
            print(f"{problem.name:14}{direction:10}{speed}{compiling}".rstrip(), flush=True)


def verdict(is_met: bool) -> str:
    return "met   " if is_met else "MISSED"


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
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(ROI_ALIGN)} (default: all)")
    parser.add_argument("--program", type=Path, required=True, help="the built gatherfuse-bench")
    parser.add_argument("--boxes", type=Path, help="also check values on this CSV of image_id,x,y,width,height")
    parser.add_argument("--threads", type=positive, default=2, help="for both sides (default: 2, as the targets)")
    parser.add_argument("--repeats", type=positive, default=9, help="timed calls of each side (default: 9)")
    parser.add_argument("--only", choices=("values", "speed"), help="leave out the other table")
    args = parser.parse_args()
    names = args.workloads or list(ROI_ALIGN)
    if unknown := [name for name in names if name not in ROI_ALIGN]:
        parser.error(f"no workload is named {unknown[0]}")
    try:
        real = problems.from_csv(args.boxes) if args.boxes else []
    except KeyError as column:
        parser.error(f"{args.boxes} has no column {column}")
    except (OSError, TypeError, ValueError) as error:
        parser.error(f"cannot read {args.boxes}: {error}")

    print(f"{cpu_name()}, {args.threads} threads, torchvision {theirs.VERSION}")
    verdicts = []
    if args.only != "speed":
        print(f"\nRelative error against torchvision's f32 and f64 results; the tolerance is {TOLERANCE}")
        print(f"{'':24}{'ours to f32':>12}{'ours to f64':>12}{'its f32 to f64':>16}")
        verdicts += [check_values(args.program, problems.named(name), args.threads) for name in names]
        verdicts += [check_values(args.program, problem, args.threads) for problem in real]
    if args.only != "values":
        print(f"\nMedians of {args.repeats} calls; the target for compiling is {FIRST_CALL_TARGET_MS} ms")
        print(f"{'':24}{'torchvision ms':>16}{'ours ms':>10}{'ratio':>8}{'target':>8}{'compile ms':>19}")
        for name in names:
            time_calls(args.program, problems.named(name), args.threads, args.repeats)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
