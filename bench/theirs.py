"""Runs torchvision's compiled CPU kernels on one problem."""

import os
import time

import numpy as np

from problems import Problem

# By default idle OpenMP threads spin, which would take a core from the call timed next. Read when torch loads.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="0", KMP_BLOCKTIME="0")

import torch
import torchvision

VERSION: str = torchvision.__version__


class Theirs:
    """A problem as torch tensors of one dtype."""

    def __init__(self, problem: Problem, dtype: type[np.floating], threads: int) -> None:
        torch.set_num_threads(threads)
        self.options = problem.options
        arrays = (problem.input, problem.rois, problem.grad)
        self.input, self.rois, self.grad = (torch.from_numpy(array.astype(dtype, copy=False)) for array in arrays)

    def result(self, direction: str) -> np.ndarray:
        """The output, or the gradient of the input."""
        options, ops = self.options, torch.ops.torchvision
        bins = (options.spatial_scale, *options.output_size)
        sampling = (options.sampling_ratio, options.aligned)
        if direction == "forward":
            return np.asarray(ops.roi_align(self.input, self.rois, *bins, *sampling))
        return np.asarray(ops._roi_align_backward(self.grad, self.rois, *bins, *options.shape, *sampling))

    def seconds(self, direction: str) -> float:
        """The time of one call, which like ours includes allocating its result but not freeing it."""
        start = time.perf_counter()
        _result = self.result(direction)
        return time.perf_counter() - start
