"""The time of each launch in a call, as torch's profiler sees it."""

from collections.abc import Callable

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

import gatherfuse
from detection import CASES
from detection_ops import directions
from report import Row
from roi_align import DIRECTIONS, Workload
from workloads import ROI_ALIGN


def time(name: str, device: torch.device) -> None:
    calls: dict[str, Callable[[], object]]
    if name in ROI_ALIGN:
        calls = dict(zip(DIRECTIONS, Workload(name, device).through_autograd(gatherfuse.ops.roi_align), strict=True))
    else:
        calls = directions(CASES[name].build(device)[0])
    for direction, call in calls.items():
        if found := _microseconds(call, device):
            Row(f"{name} {direction}", "timed", launches=found).send()
        else:
            Row(f"launches:{name}", "FAILED", "the profiler saw no launch").send()


def _microseconds(call: Callable[[], object], device: torch.device) -> list[tuple[str, float]]:
    """In the order of the launches. On the CPU our ops stand for them."""
    is_gpu = device.type == "cuda"

    def finish() -> None:
        call()
        if is_gpu:
            torch.cuda.synchronize(device)

    finish()
    with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * is_gpu]) as profiler:
        finish()
    return [
        (event.name, round(event.time_range.elapsed_us(), 1))
        for event in sorted(profiler.events(), key=lambda event: event.time_range.start)
        if (event.device_type == DeviceType.CUDA if is_gpu else event.name.startswith("gatherfuse::"))
    ]
