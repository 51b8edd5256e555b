"""roi_align on each workload: its values, its bits, and its time beside each peer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import torchvision
from torch import Tensor

import gatherfuse
import problems
from gatherfuse import _launch, _op, _registry
from measures import distance
from report import EQUAL_RUNS, Row, brief
from timing import milliseconds

DIRECTIONS = ("forward", "backward")
TOLERANCE = 1e-5
UNFUSED_BUDGET = 16 << 30
# As multiples of the speed of torchvision's atomic kernels, on an H100.
TARGETS = {name: (1.5, 1.0) for name in ("box", "mask", "adaptive")}

Calls = tuple[Callable[[], Tensor], Callable[[], Tensor]]


class Workload:
    def __init__(self, name: str, device: torch.device) -> None:
        problem = problems.named(name)
        self.name, self.device, options = name, device, problem.options
        self.input, self.rois, self.grad = (
            torch.from_numpy(array).to(device) for array in (problem.input, problem.rois, problem.grad)
        )
        self.options = (options.output_size, options.spatial_scale, options.sampling_ratio, options.aligned)

    def through_autograd(self, pool: Callable[..., Tensor], device: torch.device | None = None) -> Calls:
        features, rois, grad = (tensor.to(device) for tensor in (self.input, self.rois, self.grad))
        leaf = features.detach().requires_grad_()
        pooled = pool(leaf, rois, *self.options)
        return (
            lambda: pool(leaf, rois, *self.options).detach(),
            lambda: torch.autograd.grad(pooled, leaf, grad, retain_graph=True)[0],
        )

    def unfused(self) -> Calls:
        shaped = _op.Shaped(self.input.shape, self.input.dtype)

        def run(name: str, *tensors: object) -> Tensor:
            return _launch.launch(_registry.OPS[name], [*tensors, *self.options], UNFUSED_BUDGET)[0]

        return (
            partial(run, "roi_align", self.input, self.rois),
            partial(run, "roi_align_backward", self.grad, shaped, self.rois),
        )


def check(name: str, device: torch.device) -> None:
    workload = Workload(name, device)
    oracles = [call() for call in workload.through_autograd(torchvision.ops.roi_align, torch.device("cpu"))]
    sides = zip(
        DIRECTIONS,
        workload.through_autograd(gatherfuse.ops.roi_align),
        workload.through_autograd(torchvision.ops.roi_align),
        oracles,
        TARGETS.get(name, (None, None)),
        strict=True,
    )
    for direction, ours, atomic, oracle, target in sides:
        result = ours()
        repeats = all(torch.equal(ours().view(torch.int32), result.view(torch.int32)) for _ in range(EQUAL_RUNS))
        error = distance(result, oracle)
        gatherfuse.check(device)
        times = {"ours": milliseconds(ours, device), "peer": milliseconds(atomic, device)}
        notes = [f"target {target}x"] * bool(target) + [f"bits differ over {EQUAL_RUNS} runs"] * (not repeats)
        detail = ", ".join([f"error {error:.1e}", *notes])
        Row(f"{name} {direction}", "ok" if repeats and error <= TOLERANCE else "FAILED", detail, times).send()
    # Last, so that a fault in the baseline loses none of the above.
    for direction, unfused, oracle in zip(DIRECTIONS, workload.unfused(), oracles, strict=True):
        error = distance(unfused(), oracle)
        row = Row(f"{name} {direction}", milliseconds={"unfused": milliseconds(unfused, device)})
        (row if error <= TOLERANCE else replace(row, status="FAILED", detail=f"unfused error {error:.1e}")).send()


def time_deterministic(name: str, device: torch.device) -> None:
    """Its rows pass or fail nothing: torchvision running out of memory or failing to compile is only a finding."""
    workload = Workload(name, device)
    torch.use_deterministic_algorithms(True)
    try:
        for direction, call in zip(DIRECTIONS, workload.through_autograd(torchvision.ops.roi_align), strict=True):
            Row(f"{name} {direction}", "timed", milliseconds={"deterministic": milliseconds(call, device)}).send()
    except Exception as error:
        Row(f"{name} forward", "skipped", f"deterministic mode: {brief(error)}").send()
