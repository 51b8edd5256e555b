"""Workloads of the layers that `patch()` takes in deterministic mode. The peer is the same call outside that mode."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torchvision
from torch import Tensor
from torch.nn import functional

import gatherfuse
import workloads

Call = Callable[[], Sequence[Tensor]]
Build = Callable[[torch.device], tuple[Call, Call]]

FEATURES, LOGITS, PHOTOS, VOLUME = (2, 256, 50, 84), (4, 19, 128, 128), (4, 3, 512, 512), (2, 32, 32, 64, 64)


def _normal(shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)).to(device)


def _sides(call: Call) -> tuple[Call, Call]:
    """The patch stays for as long as our side is kept, so that applying it is not timed."""

    def in_mode(is_on: bool) -> Sequence[Tensor]:
        before = torch.are_deterministic_algorithms_enabled()
        torch.use_deterministic_algorithms(is_on)
        try:
            return call()
        finally:
            torch.use_deterministic_algorithms(before)

    ours = partial(in_mode, True)
    weakref.finalize(ours, gatherfuse.patch().undo)
    return ours, partial(in_mode, False)


def _backward(function: Callable[..., Tensor], *shapes: Sequence[int], is_last: bool = False) -> Build:
    def build(device: torch.device) -> tuple[Call, Call]:
        layout = torch.channels_last if is_last else torch.contiguous_format
        leaves = [_normal(shape, device).contiguous(memory_format=layout).requires_grad_() for shape in shapes]
        output = function(*leaves)
        grad = _normal(output.shape, device).contiguous(memory_format=layout)
        return _sides(partial(torch.autograd.grad, output, leaves, grad, retain_graph=True))

    return build


def _forward(function: Callable[..., Tensor], *shapes: Sequence[int]) -> Build:
    def build(device: torch.device) -> tuple[Call, Call]:
        tensors = [_normal(shape, device) for shape in shapes]
        return _sides(lambda: [function(*tensors)])

    return build


def _resize(mode: str, size: int | tuple[int, int], antialias: bool = False) -> Callable[..., Tensor]:
    return partial(functional.interpolate, size=size, mode=mode, antialias=antialias)


def _fractional_max_pool(input: Tensor) -> Tensor:
    samples = _normal((*input.shape[:2], 2), input.device).sigmoid()
    pooled: Tensor = functional.fractional_max_pool2d(input, 2, output_ratio=(0.7, 0.7), _random_samples=samples)
    return pooled


def _warp(input: Tensor, noise: Tensor) -> Tensor:
    identity = torch.eye(2, 3, device=input.device).expand(len(input), 2, 3)
    grid = functional.affine_grid(identity, list(input.shape), align_corners=False) + noise / 32
    return functional.grid_sample(input, grid, align_corners=False)


def _ps_roi_pool(input: Tensor) -> Tensor:
    boxes = [workloads.boxes(np.random.default_rng(seed), 512, workloads.IMAGE, (32, 448)) for seed in (0, 1)]
    pooled: Tensor = torchvision.ops.ps_roi_pool(input, [torch.from_numpy(part).to(input) for part in boxes], 7, 1 / 8)
    return pooled


def _nll_loss(device: torch.device) -> tuple[Call, Call]:
    input = _normal((4, 19, 512, 512), device).log_softmax(1)
    target = torch.from_numpy(np.random.default_rng(0).integers(0, 19, (4, 512, 512))).to(device)
    return _sides(lambda: [functional.nll_loss(input, target)])


def _max_unpool(device: torch.device) -> tuple[Call, Call]:
    pooled, indices = functional.max_pool2d(_normal((4, 64, 128, 128), device), 2, return_indices=True)
    return _sides(lambda: [functional.max_unpool2d(pooled, indices, [2, 2])])


def _deform(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    result: Tensor = torchvision.ops.deform_conv2d(input, offset, weight, bias, padding=1, mask=mask)
    return result


def _deformed(channels: int, height: int, width: int, groups: int = 1) -> list[tuple[int, ...]]:
    maps = [(2, count, height, width) for count in (channels, 18 * groups, 9 * groups)]
    return [*maps[:2], (channels, channels, 3, 3), (channels,), maps[2]]


#: Backwards, each of which should be no slower than stock's.
BACKWARDS = {
    "linear": _backward(_resize("linear", 8000), (8, 128, 2000)),
    "bilinear": _backward(_resize("bilinear", (100, 168)), FEATURES),
    "bilinear_nhwc": _backward(_resize("bilinear", (100, 168)), FEATURES, is_last=True),
    "bilinear_logits": _backward(_resize("bilinear", 512), LOGITS),
    "bilinear_rgb": _backward(_resize("bilinear", 224), PHOTOS),
    "bicubic": _backward(_resize("bicubic", (100, 168)), FEATURES),
    "trilinear": _backward(_resize("trilinear", 64), (2, 16, 32, 32, 32)),
    "antialiased": _backward(_resize("bicubic", 224, antialias=True), PHOTOS),
    "area_rgb": _backward(_resize("area", 224), PHOTOS),
    "adaptive_avg": _backward(torch.nn.AdaptiveAvgPool2d(6), (4, 512, 64, 64)),
    "adaptive_avg_3d": _backward(torch.nn.AdaptiveAvgPool3d(7), VOLUME),
    "adaptive_max": _backward(torch.nn.AdaptiveMaxPool2d(7), FEATURES),
    "avg_pool3d": _backward(torch.nn.AvgPool3d(3, 2, 1), VOLUME),
    "max_pool3d": _backward(torch.nn.MaxPool3d(3, 2, 1), VOLUME),
    "fractional_max": _backward(_fractional_max_pool, FEATURES),
    "reflect_1d": _backward(torch.nn.ReflectionPad1d(3), (8, 128, 4000)),
    "reflect_3d": _backward(torch.nn.ReflectionPad3d(1), VOLUME),
    "replicate": _backward(torch.nn.ReplicationPad2d(3), FEATURES),
    "grid_sample": _backward(_warp, (4, 64, 128, 128), (4, 128, 128, 2)),
    "ps_roi_pool": _backward(_ps_roi_pool, (2, 490, 100, 168)),
}
#: Each should be three times as fast as torchvision's.
DEFORMABLE = {
    "deform_forward": _forward(_deform, *_deformed(256, 50, 84)),
    "deform_backward": _backward(_deform, *_deformed(256, 50, 84)),
    "deform_8_forward": _forward(_deform, *_deformed(64, 128, 128, 8)),
    "deform_8_backward": _backward(_deform, *_deformed(64, 128, 128, 8)),
}
FORWARDS: dict[str, Build] = {"nll_loss": _nll_loss, "max_unpool": _max_unpool}
