"""Times calls side by side.

Each call has blocks of its own, which start with a warm-up: a virtual machine takes back memory that lies free during
another's long call, and the first call to touch it again pays. The blocks alternate, so drift reaches all alike.
"""

import time
from collections.abc import Callable, Sequence
from statistics import median

Call = Callable[[], object]

BLOCKS = 3
# A block goes on for at least the first of these, and a call gets no further block once it has used the second.
BLOCK_SECONDS, CALL_SECONDS = 0.03, 3.0


def seconds(call: Call) -> float:
    """This includes allocating the results, but not freeing them."""
    start = time.perf_counter()
    _results = call()
    return time.perf_counter() - start


def median_ms(calls: Sequence[Call], repeats: int) -> list[float]:
    """For each, the median of `repeats` calls: of more if they are short, and of fewer if they are long."""
    times: list[list[float]] = [[] for _ in calls]
    spent = [0.0] * len(calls)
    for _ in range(min(BLOCKS, repeats)):
        for index, call in enumerate(calls):
            if spent[index] < CALL_SECONDS:
                warm_up, block = seconds(call), _block(call, -(-repeats // BLOCKS))
                times[index] += block
                spent[index] += warm_up + sum(block)
    return [1000 * median(found) for found in times]


def _block(call: Call, repeats: int) -> list[float]:
    times, spent = list[float](), 0.0
    while spent < BLOCK_SECONDS or (len(times) < repeats and spent < CALL_SECONDS):
        times.append(seconds(call))
        spent += times[-1]
    return times
