"""Times calls side by side, on the CPU or a GPU.

Each call has blocks of its own, which start with a warm-up: a virtual machine takes back memory that lies free during
another's long call, and the first call to touch it again pays. The blocks alternate, so drift reaches all alike.
"""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

import torch

from ._private import keep_gpu_busy

_Key = TypeVar("_Key")

_CPU = torch.device("cpu")

BLOCKS = 3
# A block goes on for at least the first of these, and a call gets no further block once it has used the second.
BLOCK_SECONDS, CALL_SECONDS = 0.03, 3.0
# Work queued ahead of a timed call, so that the events measure the GPU and not Python.
HEAD_START_CYCLES = 2_000_000


def milliseconds(call: Callable[[], object], device: torch.device = _CPU) -> float:
    """This includes allocating the results, but not freeing them. A GPU must be the current one."""
    if device.type == "cpu":
        started = time.perf_counter()
        _results = call()
        return 1000 * (time.perf_counter() - started)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    keep_gpu_busy(HEAD_START_CYCLES)
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def median_ms(
    calls: Mapping[_Key, Callable[[], object]], repeats: int, device: torch.device = _CPU
) -> dict[_Key, float]:
    """For each, the median of `repeats` calls: of more if they are short, and of fewer if they are long."""
    times: dict[_Key, list[float]] = {key: [] for key in calls}
    spent = dict.fromkeys(calls, 0.0)
    for _ in range(min(BLOCKS, repeats)):
        for key, call in calls.items():
            if spent[key] < CALL_SECONDS:
                start = time.perf_counter()
                milliseconds(call, device)
                times[key] += _block(call, -(-repeats // BLOCKS), device)
                spent[key] += time.perf_counter() - start
    return {key: median(found) for key, found in times.items()}


def _block(call: Callable[[], object], repeats: int, device: torch.device) -> list[float]:
    start = time.perf_counter()
    times = [milliseconds(call, device)]
    while time.perf_counter() - start < (CALL_SECONDS if len(times) < repeats else BLOCK_SECONDS):
        times.append(milliseconds(call, device))
    return times
