"""Each way to compute roi_align that `scripts/bench peers` measures, as a call in one direction."""

import ctypes
import mmap
from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import prod

import numpy as np
import torch
import torch._functorch.config
from torch import Tensor

import onnx_peer
from gatherfuse import _launch, _op, _registry
from problems import Problem
from sides import OURS, THEIRS, Pool, Side

Call = Callable[[], Tensor]

UNFUSED_BUDGET = 4 << 30
# A call of more would take half a minute or longer.
MOST_COMPILED_SAMPLES = 10**9
HUGE_PAGE = 2 << 20


class CannotRun(Exception):
    """Says why a contender has no figures."""


def _through_autograd(pool: Pool, problem: Problem, is_backward: bool) -> Call:
    side = Side(pool, problem)
    return partial(side.backward, side.forward()) if is_backward else side.forward


def _unfused(problem: Problem, is_backward: bool) -> Call:
    side = Side(OURS, problem)
    op = _registry.OPS["roi_align_backward" if is_backward else "roi_align"]
    tensors = [side.grad, _op.shaped(side.input)] if is_backward else [side.input]
    return lambda: _launch.launch(op, [*tensors, side.rois, *side.options], UNFUSED_BUDGET)[0]


def _compiled(problem: Problem, is_backward: bool) -> Call:
    """What torchvision runs on a GPU in deterministic mode. It puts that function under torch.compile itself."""
    samples = problem.grad.size * prod(problem.input.shape[2:])
    if problem.options.sampling_ratio <= 0 and samples > MOST_COMPILED_SAMPLES:
        raise CannotRun(f"not tried: it gives each bin a sample for every pixel, {samples / 1e9:.1f} billion in all")

    def pool(input: Tensor, rois: Tensor, size: tuple[int, int], scale: float, ratio: int, aligned: bool) -> Tensor:
        formulation: Pool = import_module("torchvision.ops.roi_align")._roi_align
        return formulation(input, rois, scale, *size, ratio, aligned)

    # Otherwise the backward of one forward could run only once.
    torch._functorch.config.donated_buffer = False
    return _through_autograd(pool, problem, is_backward)


def _onnx(problem: Problem, is_backward: bool) -> Call:
    if is_backward:
        raise CannotRun("it has no backward")
    return Side(onnx_peer.pool(problem.options), problem).forward


def _covered(problem: Problem) -> int:
    """How many elements of the input lie under a box."""
    images, channels, *plane = problem.input.shape
    is_covered = np.zeros((images, *plane), bool)
    for image, *corners in problem.rois:
        left, top, right, bottom = (round(corner * problem.options.spatial_scale) for corner in corners)
        is_covered[int(image), top:bottom, left:right] = True
    return int(channels * is_covered.sum())


def _floor(problem: Problem, is_backward: bool) -> Call:
    """Reads the inputs once, and fills a fresh output that is advised to use huge pages, as ours are.

    Of the features it reads as many as the boxes cover, but in one run.
    """
    input, rois, grad = (torch.from_numpy(array) for array in (problem.input, problem.rois, problem.grad))
    read, like = (grad, input) if is_backward else (input.flatten()[: _covered(problem)], grad)
    advise = ctypes.CDLL(None).madvise

    def call() -> Tensor:
        total = (read.sum() + rois.sum()).item()
        output = torch.empty_like(like)
        skipped = -output.data_ptr() % HUGE_PAGE
        if (length := (output.nbytes - skipped) // HUGE_PAGE * HUGE_PAGE) > 0:
            advise(ctypes.c_void_p(output.data_ptr() + skipped), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
        return output.fill_(total)

    return call


ORACLE, FLOOR = "torchvision", "floor"
#: Each takes a problem, and whether the call is to be the backward.
CONTENDERS: dict[str, Callable[[Problem, bool], Call]] = {
    ORACLE: partial(_through_autograd, THEIRS),
    "compiled": _compiled,
    "onnxruntime": _onnx,
    "unfused": _unfused,
    "ours": partial(_through_autograd, OURS),
    FLOOR: _floor,
}
