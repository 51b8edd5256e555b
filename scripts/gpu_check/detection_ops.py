"""Each op besides roi_align on its workload: its values, its bits, its memory, and its time beside its peer."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import gatherfuse
from detection import CASES
from measures import peak_mib
from report import EQUAL_RUNS, Row, brief
from timing import milliseconds
from torch_cases import are_equal


def directions(call: Callable[..., Any]) -> dict[str, Callable[[], object]]:
    """A case's call as its forward alone, and its backward alone if it has one."""
    if "backward" not in inspect.signature(call).parameters:
        return {"forward": call}
    # This backward gives back its arguments: the output, the leaves and the incoming gradient.
    forward = partial(call, backward=lambda *args: args)
    _, output, leaves, grad = forward()
    return {"forward": forward, "backward": partial(torch.autograd.grad, output, leaves, grad, retain_graph=True)}


def check(name: str, device: torch.device) -> None:
    case = CASES[name]
    ours, peer = case.build(device)
    results = list(ours())
    # A case with no peer for its job is held to our own results on the CPU.
    oracles = case.build(torch.device("cpu"))[0 if case.tolerance is None else 1]()
    repeats = all(are_equal(list(ours()), results) for _ in range(EQUAL_RUNS))
    peak, held = peak_mib(ours, device)
    gatherfuse.check(device)
    limit = case.gpu_spare_mib if case.gpu_spare_mib and device.type == "cuda" else case.spare_mib
    faults = [f"bits differ over {EQUAL_RUNS} runs"] * (not repeats) + [f"over {limit} MiB"] * (peak - held > limit)
    calls = directions(ours)
    shares = [slice(1), slice(1, None)] if "backward" in calls else [slice(None)]
    for (direction, call), share in zip(calls.items(), shares, strict=True):
        is_right, nearness = case.compare(results[share], oracles[share])
        detail = ", ".join([nearness, f"{peak - held:.1f} MiB", *faults])
        times = {"ours": milliseconds(call, device)}
        Row(f"{name} {direction}", "ok" if is_right and not faults else "FAILED", detail, times).send()
    try:
        for direction, call in directions(peer).items():
            Row(f"{name} {direction}", "timed", milliseconds={"peer": milliseconds(call, device)}).send()
    except torch.OutOfMemoryError as error:
        Row(f"{name} forward", "skipped", f"the peer: {brief(error)}").send()
