"""Each way to compute roi_align that `scripts/bench peers` measures, as a call in one direction."""

import ctypes
import mmap
from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import prod

import torch
import torch._functorch.config
import torchvision
from torch import Tensor

from gatherfuse import _launch, _op, _registry, ops
from gatherfuse._workloads.case import Arguments, Call, Function, Side, incoming_gradient

from . import onnx_peer
from .trials import FLOOR

UNFUSED_BUDGET = 4 << 30
# On the CPU, a call of more would take half a minute or longer.
MOST_COMPILED_SAMPLES = 10**9
HUGE_PAGE = 2 << 20


class CannotRun(Exception):
    """Says why a contender has no figures."""


def _through_autograd(pool: Function, arguments: Arguments, direction: str) -> Call:
    return Side(pool, arguments, [direction]).calls()[direction]


def _incoming(input: Tensor, rois: Tensor, size: tuple[int, int], *_: object) -> Tensor:
    return incoming_gradient((len(rois), input.shape[1], *size)).to(input.device)


def _unfused(arguments: Arguments, direction: str) -> Call:
    input, *rest = arguments
    name = "roi_align" if direction == "forward" else "roi_align_backward"
    tensors = [input] if direction == "forward" else [_incoming(*arguments), _op.shaped(input)]
    return partial(_launch.launch, _registry.OPS[name], [*tensors, *rest], UNFUSED_BUDGET)


def _compiled(arguments: Arguments, direction: str) -> Call:
    """What torchvision runs on a GPU in deterministic mode. It puts that function under torch.compile itself."""
    input, rois, size, _, ratio, _ = arguments
    samples = len(rois) * prod(size) * prod(input.shape[1:])
    if input.is_cpu and ratio <= 0 and samples > MOST_COMPILED_SAMPLES:
        raise CannotRun(f"not tried: it gives each bin a sample for every pixel, {samples / 1e9:.1f} billion in all")

    def pool(input: Tensor, rois: Tensor, size: tuple[int, int], scale: float, ratio: int, aligned: bool) -> object:
        return import_module("torchvision.ops.roi_align")._roi_align(input, rois, scale, *size, ratio, aligned)

    # Otherwise the backward of one forward could run only once.
    torch._functorch.config.donated_buffer = False
    return _through_autograd(pool, arguments, direction)


def _onnx(arguments: Arguments, direction: str) -> Call:
    if direction == "backward" or not arguments[0].is_cpu:
        raise CannotRun("it runs only forward, on the CPU")
    return _through_autograd(onnx_peer.pool(*arguments), arguments, direction)


def _covered(input: Tensor, rois: Tensor, _size: object, scale: float, *_: object) -> int:
    """How many elements of the input lie under a box."""
    is_covered = torch.zeros_like(input[:, 0], dtype=torch.bool)
    for image, *corners in rois.tolist():
        left, top, right, bottom = (round(corner * scale) for corner in corners)
        is_covered[int(image), top:bottom, left:right] = True
    return input.shape[1] * int(is_covered.sum())


def _floor(arguments: Arguments, direction: str) -> Call:
    """Reads the inputs once, and fills a fresh output that is advised to use huge pages, as ours are.

    Of the features it reads as many as the boxes cover, but in one run.
    """
    input, rois, grad = arguments[0].detach(), arguments[1], _incoming(*arguments)
    read, like = (grad, input) if direction == "backward" else (input.flatten()[: _covered(*arguments)], grad)
    advise = ctypes.CDLL(None).madvise

    def call() -> list[Tensor]:
        total, output = read.sum() + rois.sum(), torch.empty_like(like)
        skipped = -output.data_ptr() % HUGE_PAGE
        if output.is_cpu and (length := (output.nbytes - skipped) // HUGE_PAGE * HUGE_PAGE) > 0:
            advise(ctypes.c_void_p(output.data_ptr() + skipped), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
        return [output.fill_(total)]

    return call


ORACLE = "torchvision"
#: Each takes the arguments of roi_align, and a direction.
CONTENDERS: dict[str, Callable[[Arguments, str], Call]] = {
    ORACLE: partial(_through_autograd, torchvision.ops.roi_align),
    "compiled": _compiled,
    "onnxruntime": _onnx,
    "unfused": _unfused,
    "ours": partial(_through_autograd, ops.roi_align),
    FLOOR: _floor,
}
