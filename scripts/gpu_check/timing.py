"""The median time of a call, on a GPU or the CPU."""

import statistics
import time
from collections.abc import Callable

import torch

# A call is timed this often, or for this long.
MAX_RUNS, MAX_SECONDS = 50, 0.5
# Work queued ahead of a timed call, so that the events measure the device and not Python.
HEAD_START_CYCLES = 2_000_000


def milliseconds(call: Callable[[], object], device: torch.device) -> float:
    call()
    times: list[float] = []
    deadline = time.perf_counter() + MAX_SECONDS
    while not times or (len(times) < MAX_RUNS and time.perf_counter() < deadline):
        times.append(_gpu_milliseconds(call) if device.type == "cuda" else _cpu_milliseconds(call))
    return statistics.median(times)


def _gpu_milliseconds(call: Callable[[], object]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def _cpu_milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)
