"""What a call costs besides its kernel: Python and the dispatcher every time, and compiling the first time."""

import multiprocessing
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import blocks
import problems
import sides
from problems import Problem
from sides import Side
from workloads import RoiAlign

TINY = RoiAlign((1, 4, 8, 8), 1, (4, 6), (2, 2), 1.0, 2, False)
TINY_CALLS = 2000


def tiny_call_seconds(pool: sides.Pool, needs_gradient: bool, repeats: int) -> float:
    side = Side(pool, Problem("tiny", TINY, *TINY.arrays()))
    side.input.requires_grad_(needs_gradient)
    return median(timeit.repeat(side.forward, number=TINY_CALLS, repeat=repeats)) / TINY_CALLS


def start_autograd() -> None:
    """What torch spends on its first backward belongs to no side's first call."""
    Side(sides.THEIRS, Problem("tiny", TINY, *TINY.arrays())).results()


def first_call_seconds(name: str, threads: int) -> tuple[float, float]:
    """Forward and backward, in a fresh process that has imported the package and compiled nothing."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_first_call, name, threads).result()


def _first_call(name: str, threads: int) -> tuple[float, float]:
    sides.configure(threads)
    start_autograd()
    side, start = Side(sides.OURS, problems.named(name)), time.perf_counter()
    _, backward = side.calls()
    return time.perf_counter() - start, blocks.seconds(backward)
