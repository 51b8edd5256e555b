"""The ops that do not repeat on CUDA in torch 2.11 and torchvision 0.26. Torch's docstring on them is stale."""

from collections.abc import Callable
from typing import Any

import torch


def _always(*args: Any, **kwargs: Any) -> bool:
    return True


_BACKWARDS = """
    aten::grid_sampler_2d aten::grid_sampler_3d
    aten::_adaptive_avg_pool2d aten::_adaptive_avg_pool3d aten::avg_pool3d
    aten::adaptive_max_pool2d aten::max_pool3d_with_indices aten::fractional_max_pool2d aten::fractional_max_pool3d
    aten::upsample_linear1d aten::upsample_bilinear2d aten::upsample_bicubic2d aten::upsample_trilinear3d
    aten::_upsample_bilinear2d_aa aten::_upsample_bicubic2d_aa
    aten::reflection_pad1d aten::reflection_pad3d
    aten::replication_pad1d aten::replication_pad2d aten::replication_pad3d
    aten::_ctc_loss
    torchvision::_deform_conv2d torchvision::_roi_align torchvision::_roi_pool
    torchvision::_ps_roi_align torchvision::_ps_roi_pool
"""
_MAX_MODE = 2

#: Those that raise in deterministic mode. Each has a test of its arguments. A name has no overload, and no final `_`.
RAISES: dict[str, Callable[..., bool]] = {
    **{f"{name}_backward": _always for name in _BACKWARDS.split()},
    **{f"aten::{name}": _always for name in ("max_unpool2d", "max_unpool3d", "index_reduce", "put")},
    "aten::nll_loss2d_forward": lambda input, target, weight, reduction, *_, **__: reduction != 0,
    "aten::histc": lambda input, *_, **__: input.is_floating_point(),
    "aten::bincount": lambda input, weights=None, *_, **__: weights is not None,
    "aten::median": lambda input, *dim, **__: bool(dim),
    "aten::nanmedian": lambda input, *dim, **__: bool(dim),
    "aten::scatter_reduce": lambda input, dim, index, source, reduce, **_: reduce == "prod",
    "aten::scatter": lambda input, dim, index, source, reduce=None, **_: (
        reduce == "multiply" and torch.is_tensor(source)
    ),
    # These two add with atomics, and give no alert.
    "aten::cudnn_grid_sampler_backward": _always,
    "aten::adaptive_max_pool3d_backward": lambda grad, input, *_, **__: any(
        side % bins for side, bins in zip(input.shape[-3:], grad.shape[-3:], strict=True) if bins
    ),
    "aten::_embedding_bag_backward": lambda *args, **_: args[8] == _MAX_MODE,
}

#: Those that are made of the ops here. In inference mode they are seen whole.
COMPOSITE = {f"aten::{name}" for name in ("pad", "_pad_enum", "cross_entropy_loss", "nll_loss_nd", "nll_loss2d")}

#: The functions that turn to slow Python code there, by module and name.
DECOMPOSING = {
    ("torch.nn.functional", "interpolate"),
    ("torch.nn.functional", "pad"),
    ("torchvision.ops.roi_align", "roi_align"),
}
#: The ops that they then call: on the CPU their native ones, and on CUDA an indexing.
DECOMPOSED = {
    "aten::upsample_bilinear2d",
    "aten::upsample_trilinear3d",
    "aten::replication_pad1d",
    "aten::replication_pad2d",
    "aten::replication_pad3d",
    "torchvision::roi_align",
    "aten::_unsafe_index",
    "aten::index",
}
