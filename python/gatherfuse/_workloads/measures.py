"""How far a result is from its oracle, and how much memory a call takes."""

import ctypes
import math
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

MIB = 2**20
# However small a thresholded result is, so many of its pixels may lie within rounding of the threshold.
BORDERLINE_PIXELS = 2


def distance(result: Tensor, oracle: Tensor) -> float:
    """|result - oracle| / |oracle| in the 2-norm."""
    wide = oracle.cpu().double()
    return float((result.cpu().double() - wide).norm() / wide.norm().clamp(min=sys.float_info.min))


def have_same_bits(result: Tensor, oracle: Tensor) -> bool:
    """Any NaN stands for any other."""
    result, oracle = result.cpu(), oracle.cpu()
    if (result.dtype, result.shape) != (oracle.dtype, oracle.shape):
        return False
    if not result.is_floating_point():
        return torch.equal(result, oracle)
    return bool(((result == oracle) & (result.signbit() == oracle.signbit()) | result.isnan() & oracle.isnan()).all())


def compare(results: Sequence[Tensor], oracles: Sequence[Tensor], tolerance: float) -> tuple[bool, float]:
    """Whether each result passes, and the worst distance. With a tolerance of 0 the bits must be the same."""
    if [(each.shape, each.dtype) for each in results] != [(each.shape, each.dtype) for each in oracles]:
        return False, math.inf
    are_right, errors = True, [0.0]
    for result, oracle in zip(results, oracles, strict=True):
        if not have_same_bits(result, oracle):
            errors.append(distance(result, oracle))
            is_borderline = result.dtype == torch.bool and int((result.cpu() ^ oracle.cpu()).sum()) <= BORDERLINE_PIXELS
            are_right &= tolerance > 0 and (errors[-1] <= tolerance or is_borderline)
    return are_right, math.nan if any(map(math.isnan, errors)) else max(errors)


def are_identical(results: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    """Whether they have the same bytes. This copies nothing from their device."""
    pairs = zip(results, others, strict=True)
    return all(torch.equal(*(each.contiguous().view(-1).view(torch.uint8) for each in pair)) for pair in pairs)


def watch_memory(device: torch.device) -> Callable[[], int]:
    """Gives a function for the peak from now on, in bytes above the present use. The CPU needs Linux and glibc."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        allocated = torch.cuda.memory_allocated(device)
        return lambda: torch.cuda.max_memory_allocated(device) - allocated

    def status(field: str) -> int:
        return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    # Freed memory that is still resident would hide new use.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    resident = status("VmRSS")
    return lambda: status("VmHWM") - resident


def peak_mib(call: Callable[[], Sequence[Tensor]], device: torch.device) -> tuple[float, float]:
    """The most memory that one call holds at once, and how much of it is the results."""
    peak = watch_memory(device)
    results = call()
    return peak() / MIB, sum(result.nbytes for result in results) / MIB
