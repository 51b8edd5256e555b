"""How far a result is from its oracle, and how much memory a call takes."""

import ctypes
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

MIB = 2**20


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
