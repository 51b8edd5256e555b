"""Measures a kernel fused against unfused, forward and backward."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ._launch import check, launch
from ._op import Op, parts
from ._plan import plan_launch
from ._registry import backward_for
from ._timer import median_ms

_REPEATS = 15


@dataclass(frozen=True)
class Measurement:
    #: None if the call was not run: it is over the budget, or its data is past a limit that only unfused calls have.
    median_ms: float | None
    #: Its outputs and workspace. None if that depends on data on a GPU, or the data is past such a limit.
    peak_bytes: int | None


@dataclass(frozen=True)
class Comparison:
    """What `Kernel.bench()` returns. It prints as a table."""

    fused: Measurement
    #: With every `let` stored.
    unfused: Measurement
    #: The same for the backward with all its gradients, or None if there is none.
    backward: "Comparison | None" = None

    def __str__(self) -> str:
        rows = [["direction", "fused ms", "fused MiB", "unfused ms", "unfused MiB", "speed-up"]]
        rows += [[name, *each._cells()] for name, each in (("forward", self), ("backward", self.backward)) if each]
        return "\n".join(f"{name:9}" + "".join(f"{cell:>13}" for cell in cells) for name, *cells in rows)

    def _cells(self) -> list[str]:
        cells = []
        for side in (self.fused, self.unfused):
            cells.append("-" if side.median_ms is None else f"{side.median_ms:.3f}")
            cells.append("-" if side.peak_bytes is None else f"{side.peak_bytes / 2**20:.2f}")
        fused, unfused = self.fused.median_ms, self.unfused.median_ms
        return [*cells, f"{unfused / fused:.1f}x" if fused and unfused else "-"]


def compare(op: Op, args: Sequence[Any], budget: int) -> Comparison:
    """As in training, a forward keeps its searches and small sums for its backward."""
    device = op.first_tensor(args).device
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"{op.kernel.name}: the tensors are on {device}, but must be on the CPU or a GPU to be timed")
    floats = [parts(args[position])[0].dtype.is_floating_point for position in op.differentiable]
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        if not floats or not all(floats):
            return _both_modes(op, args, budget, device)
        runs = op.keeping if op.keeping and op.should_keep(args, op.differentiable) else op
        forward, outputs = _both_modes(runs, args, budget, device), launch(runs, args)
        seeded, generator = op.kernel.seeded(op.differentiable), torch.Generator().manual_seed(0)
        grads = [torch.randn(outputs[at].shape, generator=generator, device="cpu").to(outputs[at]) for at in seeded]
        backward, args = backward_for(runs, op.differentiable), [*grads, *args, *outputs[len(op.outputs) :]]
        return replace(forward, backward=_both_modes(backward, args, budget, device))


def _both_modes(op: Op, args: Sequence[Any], budget: int, device: torch.device) -> Comparison:
    calls = {"fused": partial(launch, op, args), "unfused": partial(launch, op, args, budget)}
    calls["fused"]()
    check(device)
    try:
        calls["unfused"]()
    except (MemoryError, torch.OutOfMemoryError, ValueError):
        del calls["unfused"]
    times, is_on_gpu = median_ms(calls, _REPEATS, device), device.type == "cuda"
    plan = plan_launch(op, args, is_for_gpu=is_on_gpu, are_elements_read=not is_on_gpu)
    unfused_bytes = None if plan.unfused_bytes is None else plan.output_bytes + plan.unfused_bytes
    fused = Measurement(times["fused"], plan.output_bytes + plan.workspace_bytes)
    return Comparison(fused, Measurement(times.get("unfused"), unfused_bytes))
