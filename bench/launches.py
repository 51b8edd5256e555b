"""The time of each launch in a call, as torch's profiler sees it. On the CPU, ops stand for the launches."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

import gatherfuse
from gatherfuse._check import report
from gatherfuse._check.worker import Worker
from gatherfuse._workloads import CASES
from gatherfuse._workloads.case import Call


def _microseconds(call: Call, device: torch.device) -> dict[str, list[float]]:
    is_gpu, kernels = device.type == "cuda", defaultdict(list)
    call()
    gatherfuse.check(device)
    with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * is_gpu]) as profiler:
        call()
        gatherfuse.check(device)
    for event in profiler.events():
        if event.device_type == DeviceType.CUDA if is_gpu else event.name.startswith(("gatherfuse::", "aten::")):
            kernels[event.name].append(event.time_range.elapsed_us())
    return kernels


def _note_launches(device: torch.device, row: report.Row) -> None:
    case = CASES[row.name]
    with case.sides(case.arguments(device)) as (ours, _):
        for direction, call in ours.calls().items():
            if not (kernels := _microseconds(call, device)):
                raise RuntimeError("the profiler saw no launch")
            row.notes.append(f"{row.name} {direction}")
            for name, times in sorted(kernels.items(), key=lambda kernel: -sum(kernel[1])):
                row.notes.append(f"{sum(times):12.1f}{max(times):10.1f}{len(times):7}  {name[:100]}")


def run(names: Sequence[str], device: torch.device, seconds: float) -> int:
    """Prints the launches of each call by kernel, longest first."""
    print(f"{'total us':>12}{'longest':>10}{'count':>7}  kernel")
    failures = []
    with Worker() as worker:
        for name in names:
            row = worker.run(partial(report.fill, partial(_note_launches, device), name, device), seconds)
            failures += [f"{name}: {row}"] if isinstance(row, str) else []
            print(*([f"{name} FAILED: {row}"] if isinstance(row, str) else row.notes), sep="\n", flush=True)
    if failures:
        raise SystemExit(f"error: {len(failures)} failed, and first {failures[0]}")
    return 0
