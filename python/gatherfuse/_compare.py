"""Measures a kernel fused against unfused, forward and backward, as `gatherfuse bench` does."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ._launch import check, launch
from ._op import Op, grouped, parts
from ._plan import Plan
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


def compare(op: Op, args: Sequence[Any], plan: Plan, budget: int) -> Comparison:
    """`plan` is that of the call, when it needs no gradient."""
    device = op.first_tensor(args).device
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"{op.kernel.name}: the tensors are on {device}, but must be on the CPU or a GPU to be timed")
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        forward = _both_modes(op, args, plan, budget, device)
        if plan.backward is None:
            return Comparison(*forward)
        runs = op.keeping if op.keeping and op.should_keep(args, op.differentiable) else op
        outputs, generator = grouped(launch(runs, args), runs.output_lengths(args)), torch.Generator().manual_seed(0)
        seeded = [parts(outputs[index])[0] for index in op.kernel.seeded(op.differentiable)]
        grads = [torch.randn(output.shape, generator=generator, device="cpu").to(output) for output in seeded]
        backward, args = backward_for(runs, op.differentiable), [*grads, *args, *outputs[len(op.outputs) :]]
        return Comparison(*forward, Comparison(*_both_modes(backward, args, plan.backward, budget, device)))


def _both_modes(
    op: Op, args: Sequence[Any], plan: Plan, budget: int, device: torch.device
) -> tuple[Measurement, Measurement]:
    calls = {"fused": partial(launch, op, args), "unfused": partial(launch, op, args, budget)}
    calls["fused"]()
    check(device)
    try:
        calls["unfused"]()
    except (MemoryError, ValueError):
        del calls["unfused"]
    times = median_ms(calls, _REPEATS, device)
    unfused_bytes = None if plan.unfused_bytes is None else plan.output_bytes + plan.unfused_bytes
    fused = Measurement(times["fused"], plan.output_bytes + plan.workspace_bytes)
    return fused, Measurement(times.get("unfused"), unfused_bytes)
