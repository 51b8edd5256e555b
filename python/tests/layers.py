"""A small call of each of torch's and torchvision's layers that the patch takes in deterministic mode."""

from functools import partial

import torch
import torchvision
from torch.nn import functional as F

SIGNAL, IMAGE, VOLUME = (2, 3, 9), (2, 4, 7, 9), (2, 3, 5, 6, 7)


def _seeded(function, *shape):
    return function(shape, generator=torch.Generator().manual_seed(2), device="cpu")


_SAMPLES, _GRID = _seeded(torch.rand, 2, 4, 3), _seeded(torch.randn, 2, 3, 4, 5, 3) * 0.7
_CLASSES = (_seeded(torch.rand, 2, 5, 6, 7) * 3).long()
_OFFSET, _FILTERS = _seeded(torch.randn, 2, 16, 6, 8), _seeded(torch.randn, 6, 2, 2, 2)
_BOXES = torch.tensor([[1, 0.0, 1, 9, 7], [0, 2, 2, 5, 4]])


def _resize(mode, **options):
    return partial(F.interpolate, mode=mode, **options)


def _places(input, count):
    """Indices into a larger plane, some of which are equal."""
    return (torch.arange(count, device=input.device) * 7 % (count - 9) * 2).view(input.shape[2:]).expand_as(input)


#: The kernel that stands under it, the shape of its input, and a function of that.
LAYERS = {
    "linear": ("interpolate_bilinear_backward", SIGNAL, _resize("linear", size=14)),
    "bilinear": ("interpolate_bilinear_backward", IMAGE, _resize("bilinear", scale_factor=(1.7, 0.6))),
    "bicubic": ("interpolate_bicubic_backward", IMAGE, _resize("bicubic", size=(9, 4), align_corners=True)),
    "trilinear": ("interpolate_trilinear_backward", VOLUME, _resize("trilinear", scale_factor=2)),
    "antialiased": ("interpolate_antialiased_backward", IMAGE, _resize("bicubic", size=(3, 11), antialias=True)),
    "area": ("adaptive_avg_pool2d_backward", IMAGE, _resize("area", size=(3, 4))),
    "adaptive_avg_pool3d": ("adaptive_avg_pool3d_backward", VOLUME, torch.nn.AdaptiveAvgPool3d((2, None, 3))),
    "avg_pool3d": ("avg_pool_backward", VOLUME, torch.nn.AvgPool3d(3, 2, 1, True, False)),
    "max_pool3d": ("take_maxima_backward", VOLUME, torch.nn.MaxPool3d(3, 2, 1)),
    "max_pool3d_with_indices": ("take_maxima_backward", VOLUME, lambda x: F.max_pool3d(x, 2, return_indices=True)[0]),
    "adaptive_max_pool2d": ("take_maxima_backward", IMAGE, torch.nn.AdaptiveMaxPool2d((3, 4))),
    "adaptive_max_pool3d": ("take_maxima_backward", VOLUME, torch.nn.AdaptiveMaxPool3d(4)),
    "fractional_max_pool2d": (
        "take_maxima_backward",
        IMAGE,
        lambda x: F.fractional_max_pool2d(x, 3, (4, 5), _random_samples=_SAMPLES[..., :2].to(x)),
    ),
    "fractional_max_pool3d": (
        "take_maxima_backward",
        VOLUME,
        lambda x: F.fractional_max_pool3d(x, 2, (3, 3, 4), _random_samples=_SAMPLES[:, :3].to(x)),
    ),
    "max_unpool2d": ("max_unpool", IMAGE, lambda x: F.max_unpool2d(x, _places(x, 7 * 9), 3, 2, 1, (14, 17))),
    "max_unpool3d": ("max_unpool", VOLUME, lambda x: F.max_unpool3d(x, _places(x, 5 * 6 * 7), (1, 2, 1))),
    "reflection_pad1d": ("pad_edges_backward", SIGNAL, torch.nn.ReflectionPad1d((3, -1))),
    "reflection_pad3d": ("pad_edges_backward", VOLUME, torch.nn.ReflectionPad3d((1, 2, 3, 0, 2, 4))),
    "replication_pad2d": ("pad_edges_backward", IMAGE, torch.nn.ReplicationPad2d((12, -2, 1, 3))),
    "grid_sample": (
        "grid_sample_backward",
        IMAGE,
        lambda x: F.grid_sample(x, _GRID[:, 0, ..., :2].to(x), align_corners=False),
    ),
    "grid_sample_3d": (
        "grid_sample_3d_backward",
        VOLUME,
        lambda x: F.grid_sample(x, _GRID.to(x), padding_mode="border", align_corners=True),
    ),
    "cross_entropy": (
        "nll_loss",
        VOLUME,
        lambda x: F.cross_entropy(x, _CLASSES.to(x.device), _SAMPLES[0, 0].to(x), ignore_index=1, label_smoothing=0.1),
    ),
    "deform_conv2d": (
        "deform_columns_backward",
        IMAGE,
        lambda x: torchvision.ops.deform_conv2d(x, _OFFSET.to(x), _FILTERS.to(x)),
    ),
    "ps_roi_pool": ("ps_roi_pool_backward", IMAGE, lambda x: torchvision.ops.ps_roi_pool(x, _BOXES.to(x), 2)),
}
