"""Runs one problem through torchvision's or our `roi_align` and autograd, as a training step would."""

import os
import time
from collections.abc import Callable

import numpy as np

from problems import Problem

# By default idle OpenMP threads spin, which would take a core from the call timed next. Read when torch loads.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="0", KMP_BLOCKTIME="0")

import torch
import torchvision

import gatherfuse

VERSIONS = f"torch {torch.__version__}, torchvision {torchvision.__version__}"
Pool = Callable[..., torch.Tensor]
OURS: Pool = gatherfuse.ops.roi_align
THEIRS: Pool = torchvision.ops.roi_align


def configure(threads: int, is_deterministic: bool = False) -> None:
    torch.set_num_threads(threads)
    torch.use_deterministic_algorithms(is_deterministic)


def verdict(is_met: bool) -> str:
    return "met   " if is_met else "MISSED"


class Side:
    """One implementation, with a problem as tensors of one dtype."""

    def __init__(self, pool: Pool, problem: Problem, dtype: type[np.floating] = np.float32) -> None:
        self.pool, options = pool, problem.options
        self.options = (options.output_size, options.spatial_scale, options.sampling_ratio, options.aligned)
        arrays = (problem.input, problem.rois, problem.grad)
        self.input, self.rois, self.grad = (torch.from_numpy(array.astype(dtype, copy=False)) for array in arrays)
        self.input.requires_grad_()

    def forward(self) -> torch.Tensor:
        return self.pool(self.input, self.rois, *self.options)

    def backward(self, output: torch.Tensor) -> torch.Tensor:
        return torch.autograd.grad(output, self.input, self.grad)[0]

    def results(self) -> tuple[np.ndarray, np.ndarray]:
        """The output, and the gradient of the input."""
        output = self.forward()
        return output.detach().numpy(), self.backward(output).numpy()

    def seconds(self) -> tuple[float, float]:
        """Of one forward and one backward call. They include allocating the results, but not freeing them."""
        start = time.perf_counter()
        output = self.forward()
        middle = time.perf_counter()
        _gradient = self.backward(output)
        return middle - start, time.perf_counter() - middle
