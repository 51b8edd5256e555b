"""The workloads of torch's own layers: under `patch()` in deterministic mode, and their kernels called directly."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import ops
from . import data
from .case import DIRECTIONS, Arguments, Case, Function
from .data import normal, smaller
from .peers import vision

FEATURES, LOGITS, PHOTOS, VOLUME = (2, 256, 50, 84), (4, 19, 128, 128), (4, 3, 512, 512), (2, 32, 32, 64, 64)
_kernels = torch.ops.gatherfuse


def _input(shape: Sequence[int], *size: int, layout: torch.memory_format = torch.contiguous_format) -> Function:
    """Makes an input, and the size of the result if there is one."""

    def make(shrink: int) -> Arguments:
        input = normal(*smaller(shrink, *shape)).contiguous(memory_format=layout)
        return (input, smaller(shrink, *size)) if size else (input,)

    return make


def _fractional(shrink: int) -> Arguments:
    [input] = _input(FEATURES)(shrink)
    return input, 2, None, (0.7, 0.7), False, torch.randn(*input.shape[:2], 2).sigmoid()


def _warp(shrink: int) -> Arguments:
    [input] = _input((4, 64, 128, 128))(shrink)
    grid = functional.affine_grid(torch.eye(2, 3).expand(4, 2, 3), list(input.shape), align_corners=False)
    return input, (grid + torch.randn_like(grid) / 32).requires_grad_(), "bilinear", "zeros", False


def _segmentation(shrink: int) -> Arguments:
    images, classes, *sides = smaller(shrink, 4, 19, 512, 512)
    return torch.randn(images, classes, *sides).log_softmax(1), torch.randint(classes, (images, *sides))


def _unpooled(shrink: int) -> Arguments:
    return *functional.max_pool2d(torch.randn(smaller(shrink, 4, 64, 128, 128)), 2, return_indices=True), 2


def _maxima(shrink: int) -> Arguments:
    volume = torch.randn(smaller(shrink, *VOLUME))
    _, indices = functional.max_pool3d(volume, 2, return_indices=True)
    return volume.flatten(2).requires_grad_(), indices.flatten(2)[:, :, None], False


def _deformed(shape: Sequence[int], groups: int, shrink: int) -> Arguments:
    """A modulated 3 x 3 layer, with so many groups of offsets."""
    images, channels, *sides = smaller(shrink, *shape)
    input, offset, mask = (normal(images, count, *sides) for count in (channels, 18 * groups, 9 * groups))
    return input, offset, normal(channels, channels, 3, 3), normal(channels), (1, 1), (1, 1), (1, 1), mask


def _avg_pool(input: Tensor) -> Any:
    return _kernels.avg_pool(input, [side // 2 for side in input.shape[2:]], [3] * 3, [2] * 3, [1] * 3, True, 0)


def _reflect(input: Tensor) -> Any:
    return _kernels.pad_edges(input, [side + 2 for side in input.shape[2:]], 1, 1, 1, True)


def _patched(function: Function, make: Function, directions: Sequence[str] = ("backward",)) -> Case:
    return Case(function, function, make, is_patched=True, directions=directions)


def _resize(mode: str, make: Function, antialias: bool = False) -> Case:
    return _patched(partial(functional.interpolate, mode=mode, antialias=antialias), make)


_deform = vision("ops.deform_conv2d")

PATCHED = {
    "linear": _resize("linear", _input((8, 128, 2000), 8000)),
    "bilinear": _resize("bilinear", _input(FEATURES, 100, 168)),
    "bilinear_nhwc": _resize("bilinear", _input(FEATURES, 100, 168, layout=torch.channels_last)),
    "bilinear_logits": _resize("bilinear", _input(LOGITS, 512, 512)),
    "bilinear_rgb": _resize("bilinear", _input(PHOTOS, 224, 224)),
    "bicubic": _resize("bicubic", _input(FEATURES, 100, 168)),
    "trilinear": _resize("trilinear", _input((2, 16, 32, 32, 32), 64, 64, 64)),
    "antialiased": _resize("bicubic", _input(PHOTOS, 224, 224), antialias=True),
    "area_rgb": _resize("area", _input(PHOTOS, 224, 224)),
    "adaptive_avg": _patched(functional.adaptive_avg_pool2d, _input((4, 512, 64, 64), 6, 6)),
    "adaptive_avg_3d": _patched(functional.adaptive_avg_pool3d, _input(VOLUME, 7, 7, 7)),
    "adaptive_max": _patched(nn.AdaptiveMaxPool2d(7), _input(FEATURES)),
    "avg_pool3d": _patched(nn.AvgPool3d(3, 2, 1), _input(VOLUME)),
    "max_pool3d": _patched(nn.MaxPool3d(3, 2, 1), _input(VOLUME)),
    "fractional_max": _patched(functional.fractional_max_pool2d, _fractional),
    "reflect_1d": _patched(nn.ReflectionPad1d(3), _input((8, 128, 4000))),
    "reflect_3d": _patched(nn.ReflectionPad3d(1), _input(VOLUME)),
    "replicate": _patched(nn.ReplicationPad2d(3), _input(FEATURES)),
    "grid_sample": _patched(functional.grid_sample, _warp),
    "ps_roi_pool": _patched(vision("ops.ps_roi_pool"), lambda shrink: data.position_sensitive(shrink)[:4]),
    "deform": _patched(_deform, partial(_deformed, FEATURES, 1), DIRECTIONS),
    "deform_8": _patched(_deform, partial(_deformed, (2, 64, 128, 128), 8), DIRECTIONS),
    "nll_loss": _patched(functional.nll_loss, _segmentation, ["forward"]),
    "max_unpool": _patched(functional.max_unpool2d, _unpooled, ["forward"]),
}
#: The function of `ops` that does a layer's work in both directions.
_OPS: dict[str, Function] = {
    **{mode: partial(ops.interpolate, mode=mode) for mode in ("bilinear", "bicubic", "trilinear")},
    "antialiased": partial(ops.interpolate, mode="bicubic", antialias=True),
    **dict.fromkeys(("adaptive_avg", "adaptive_avg_3d"), partial(ops.interpolate, mode="area")),
}

CASES = {
    **PATCHED,
    **{f"{name}_op": Case(ours, PATCHED[name].stock, PATCHED[name].make) for name, ours in _OPS.items()},
    # Stock's backward is not the gradient of its forward, as that of this op is.
    "ps_roi_pool_op": replace(PATCHED["ps_roi_pool"], ours=ops.ps_roi_pool, is_patched=False, directions=["forward"]),
    "deform_op": Case(ops.deform_conv2d, _deform, partial(_deformed, (2, 64, 64, 64), 1)),
    # From Python, only higher derivatives and forward mode run these.
    "deform_conv": Case(
        lambda *args: _kernels.deform_conv2d(*args[:4], args[7], *args[4:7]),
        _deform,
        partial(_deformed, (2, 64, 64, 64), 1),
    ),
    "avg_pool": Case(_avg_pool, nn.AvgPool3d(3, 2, 1), _input(VOLUME)),
    "take_maxima": Case(_kernels.take_maxima, lambda rows, indices, _: rows[:, :, None].gather(3, indices), _maxima),
    "pad": Case(_reflect, nn.ReflectionPad3d(1), _input(VOLUME)),
}
