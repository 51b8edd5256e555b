"""Checks each op's results against torchvision's on the CPU, then times the two in turn from Python.

The exit status reflects the values alone: a missed target for speed or memory is only printed.
"""

import argparse
import sys

# First, because it sets what torch reads when it loads.
import sides

# isort: split
import torch

import blocks
import detection_table
import options
import overhead
import problems
from detection import CASES
from measures import distance
from problems import Problem
from sides import DIRECTIONS, OURS, THEIRS, TOLERANCE, Side, verdict
from workloads import ROI_ALIGN

OTHER_MODES = "`scripts/bench peers` and `scripts/bench sweep` are other modes, each with its own --help."
MODES = {"normal": False, "deterministic": True}
FIRST_CALL_TARGET_MS = 100
TINY_CALL_TARGET_US = 50
# Forward and backward, as multiples of torchvision's speed at 2 threads.
TARGETS = {
    "box": (18, 45),
    "mask": (14, 45),
    "adaptive": (25, 70),
    "yolo": (5, 40),
    "one_box": (3, 20),
    "mask_targets": (10, 5),
}


def check_values(problem: Problem) -> bool:
    """Passes within the tolerance of torchvision's f32 result, or if no farther than that from its f64 result."""
    results = [
        side.results() for side in (Side(OURS, problem), Side(THEIRS, problem), Side(THEIRS, problem, torch.float64))
    ]
    verdicts = []
    for direction, result, oracle, exact in zip(DIRECTIONS, *results, strict=True):
        if result.shape != oracle.shape:
            raise ValueError(f"the result has shape {result.shape}, and torchvision's has {oracle.shape}")
        error, our_drift, their_drift = distance(result, oracle), distance(result, exact), distance(oracle, exact)
        verdicts.append(error <= TOLERANCE or our_drift <= their_drift)
        figures = f"{error:12.1e}{our_drift:12.1e}{their_drift:16.1e}"
        print(f"{problem.name:14}{direction:10}{figures}  {'ok' if verdicts[-1] else 'WRONG'}", flush=True)
    return all(verdicts)


def time_calls(problem: Problem, threads: int, repeats: int) -> None:
    """Prints medians. Compile time is what the first call in a fresh process takes beyond our median."""
    first = overhead.first_call_seconds(problem.name, threads)
    calls = [*Side(THEIRS, problem).calls(), *Side(OURS, problem).calls()]
    for mode, is_deterministic in MODES.items():
        sides.configure(threads, is_deterministic)
        times = blocks.median_ms(calls, repeats)
        for direction, target, their_ms, our_ms, first_seconds in zip(
            DIRECTIONS, TARGETS[problem.name], times[:2], times[2:], first, strict=True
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


def main() -> int:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__, epilog=OTHER_MODES)
    known = [*ROI_ALIGN, *CASES]
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(known)} (default: all)")
    parser.add_argument(
        "--boxes", type=options.boxes, help="also check values on this CSV of image_id,x,y,width,height"
    )
    parser.add_argument(
        "--threads", type=options.positive, default=2, help="for both sides (default: 2, as the targets)"
    )
    options.add_repeats(parser)
    parser.add_argument("--only", choices=("values", "speed", "tiny"), help="leave out the other tables")
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in known]:
        parser.error(f"no workload is named {unknown[0]}")
    names, cases = ([name for name in args.workloads or known if name in kind] for kind in (ROI_ALIGN, CASES))
    real = args.boxes or []

    print(f"{sides.cpu_name()}, {args.threads} threads, {sides.VERSIONS}")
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
        print(f"\nMedians of about {args.repeats} calls; the target for compiling is {FIRST_CALL_TARGET_MS} ms")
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
