"""Which of torch's own functions and ops are patched, and with what."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._override import Override
from .._swap import Swap, TracedSwap
from . import functional, kernels, unpooling

_RESIZED = "grad_output, output_size, input_size, align_corners"
_RESIZED_2D = f"{_RESIZED}, scales_h, scales_w"
_POOLED = "grad_output, self"
_WINDOW = f"{_POOLED}, kernel_size, stride, padding"
_FRACTIONAL = f"{_POOLED}, kernel_size, output_size, indices"
_UNPOOLED = "input, indices, kernel_size, stride, padding, output_size"
_SAMPLED = "grad_output, input, grid, interpolation_mode, padding_mode, align_corners, output_mask"

_OVERRIDES: list[tuple[str, str, Callable[..., Any]]] = [
    ("upsample_linear1d_backward", f"{_RESIZED}, scales", partial(kernels.interpolation_backward, "linear", False)),
    ("upsample_bilinear2d_backward", _RESIZED_2D, partial(kernels.interpolation_backward, "bilinear", False)),
    ("upsample_bicubic2d_backward", _RESIZED_2D, partial(kernels.interpolation_backward, "bicubic", False)),
    ("_upsample_bilinear2d_aa_backward", _RESIZED_2D, partial(kernels.interpolation_backward, "bilinear", True)),
    ("_upsample_bicubic2d_aa_backward", _RESIZED_2D, partial(kernels.interpolation_backward, "bicubic", True)),
    (
        "upsample_trilinear3d_backward",
        f"{_RESIZED}, scales_d, scales_h, scales_w",
        partial(kernels.interpolation_backward, "trilinear", False),
    ),
    ("_adaptive_avg_pool2d_backward", _POOLED, partial(kernels.adaptive_avg_pool_backward, 2)),
    ("_adaptive_avg_pool3d_backward", _POOLED, partial(kernels.adaptive_avg_pool_backward, 3)),
    ("avg_pool3d_backward", f"{_WINDOW}, ceil_mode, count_include_pad, divisor_override", kernels.avg_pool3d_backward),
    ("adaptive_max_pool2d_backward", f"{_POOLED}, indices", partial(kernels.max_pool_backward, 2)),
    ("adaptive_max_pool3d_backward", f"{_POOLED}, indices", partial(kernels.max_pool_backward, 3)),
    ("fractional_max_pool2d_backward", _FRACTIONAL, partial(kernels.max_pool_backward, 2)),
    ("fractional_max_pool3d_backward", _FRACTIONAL, partial(kernels.max_pool_backward, 3)),
    (
        "max_pool3d_with_indices_backward",
        f"{_WINDOW}, dilation, ceil_mode, indices",
        partial(kernels.max_pool_backward, 3),
    ),
    # Stock's backward of the two-dimensional reflection repeats.
    ("reflection_pad1d_backward", f"{_POOLED}, padding", partial(kernels.pad_backward, True)),
    ("reflection_pad3d_backward", f"{_POOLED}, padding", partial(kernels.pad_backward, True)),
    ("replication_pad1d_backward", f"{_POOLED}, padding", partial(kernels.pad_backward, False)),
    ("replication_pad2d_backward", f"{_POOLED}, padding", partial(kernels.pad_backward, False)),
    ("replication_pad3d_backward", f"{_POOLED}, padding", partial(kernels.pad_backward, False)),
    ("grid_sampler_2d_backward", _SAMPLED, kernels.grid_sampler_backward),
    ("grid_sampler_3d_backward", _SAMPLED, kernels.grid_sampler_backward),
    ("cudnn_grid_sampler_backward", "self, grid, grad_output", kernels.cudnn_grid_sampler_backward),
    ("max_unpool2d", "self, indices, output_size", partial(unpooling.kernel, 2)),
    ("max_unpool3d", "self, indices, output_size, stride, padding", partial(unpooling.kernel, 3)),
    ("nll_loss2d_forward", "self, target, weight, reduction, ignore_index", kernels.nll_loss2d),
]
_SWAPS: list[tuple[str, str, Callable[..., Any]]] = [
    (
        "interpolate",
        "input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias",
        functional.interpolate,
    ),
    ("pad", "input, pad, mode, value", functional.pad),
    (
        "max_pool3d_with_indices",
        "input, kernel_size, stride, padding, dilation, ceil_mode, return_indices",
        functional.max_pool3d_with_indices,
    ),
    *((f"max_unpool{rank}d", _UNPOOLED, partial(unpooling.function, rank)) for rank in (1, 2, 3)),
]

CHANGES: list[Swap | Override] = [
    *(Override(f"aten::{name}", params, replacement) for name, params, replacement in _OVERRIDES),
    *(TracedSwap("torch.nn.functional", *row) for row in _SWAPS),
]
