"""Runs one problem through torchvision's or our `roi_align` and autograd, as a training step would."""

import copy
import os
import platform
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from blocks import Call
from problems import Problem

# By default idle OpenMP threads spin, which would take a core from the call timed next. Read when torch loads.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="0", KMP_BLOCKTIME="0")

import torch
import torchvision
from torch import Tensor

import gatherfuse

VERSIONS = f"torch {torch.__version__}, torchvision {torchvision.__version__}"
TOLERANCE = 1e-5
DIRECTIONS = ("forward", "backward")
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "nchw": lambda input: input,
    "channels_last": lambda input: input.contiguous(memory_format=torch.channels_last),
    "transposed": lambda input: input.mT.contiguous().mT,
}
Pool = Callable[..., Tensor]
OURS: Pool = gatherfuse.ops.roi_align
THEIRS: Pool = torchvision.ops.roi_align


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def configure(threads: int, is_deterministic: bool = False) -> None:
    torch.set_num_threads(threads)
    torch.use_deterministic_algorithms(is_deterministic)


def verdict(is_met: bool) -> str:
    return "met   " if is_met else "MISSED"


def converting(pool: Pool, dtype: torch.dtype) -> Pool:
    """Gives half precision to a peer as float32, as torchvision does under autocast."""
    return pool if dtype.itemsize >= 4 else lambda input, *rest: pool(input.float(), *rest).to(dtype)


class Side:
    """One implementation, with a problem as tensors. The boxes are float32 beside half precision."""

    def __init__(self, pool: Pool, problem: Problem, dtype: torch.dtype = torch.float32, layout: str = "nchw") -> None:
        self.pool, options = pool, problem.options
        self.options = (options.output_size, options.spatial_scale, options.sampling_ratio, options.aligned)
        self.input = LAYOUTS[layout](torch.from_numpy(problem.input).to(dtype)).requires_grad_()
        self.rois = torch.from_numpy(problem.rois).to(torch.promote_types(dtype, torch.float32))
        self.grad = torch.from_numpy(problem.grad).to(dtype)

    def through(self, pool: Pool) -> "Side":
        """Another implementation, with the same tensors."""
        side = copy.copy(self)
        side.pool = pool
        return side

    def forward(self) -> Tensor:
        return self.pool(self.input, self.rois, *self.options)

    def backward(self, output: Tensor) -> Tensor:
        return torch.autograd.grad(output, self.input, self.grad, retain_graph=True)[0]

    def results(self) -> tuple[Tensor, Tensor]:
        """The output, and the gradient of the input."""
        output = self.forward()
        return output.detach(), self.backward(output)

    def calls(self) -> tuple[Call, Call]:
        """One for each direction. This runs the forward, whose graph the backward uses."""
        return self.forward, partial(self.backward, self.forward())
