"""Sampling at points that a tensor gives."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import check_tensor
from .._registry import OPS

#: The kernel for each mode and number of axes.
KERNELS = {
    ("bilinear", 4): "grid_sample",
    ("nearest", 4): "grid_sample_nearest",
    ("bicubic", 4): "grid_sample_bicubic",
    ("bilinear", 5): "grid_sample_3d",
    ("nearest", 5): "grid_sample_3d_nearest",
}
#: The kernels' `border` and `reflection` for each padding mode.
PADDINGS = {"zeros": (False, False), "border": (True, False), "reflection": (False, True)}

_grid_samples: dict[tuple[str, int], Any] = {key: OPS[name].overload() for key, name in KERNELS.items()}
_ms_deform_attn = OPS["ms_deform_attn"].overload()
# As in PyTorch, the grid of a nearest sample gets zeros for its gradient.
OPS["grid_sample_nearest"].stepwise = OPS["grid_sample_3d_nearest"].stepwise = (1,)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Samples an image or a volume at each point of a grid, as `torch.nn.functional.grid_sample` does.

    Args:
        input: `[N, C, H, W]` or `[N, C, D, H, W]`, of any float type and with any strides.
        grid: `[N, OH, OW, 2]` points as (x, y), or `[N, OD, OH, OW, 3]` as (x, y, z), from -1 at the start of an axis
            to 1 at its end. Its float type need not be the input's.
        mode: "bilinear", which is trilinear for a volume; "nearest"; or, for an image, "bicubic".
        padding_mode: What lies outside: "zeros", "border" or "reflection".
        align_corners: Whether -1 and 1 are the centres of the outer pixels, and not their edges. None is false.

    Returns:
        A contiguous `[N, C, OH, OW]` or `[N, C, OD, OH, OW]` tensor of the input's type.
    """
    check_tensor("input", input)
    check_tensor("grid", grid)
    axes = input.dim()
    if axes not in (4, 5):
        raise ValueError(f"`input` has shape {list(input.shape)}, but must be [N, C, H, W] or [N, C, D, H, W]")
    if (mode, axes) not in KERNELS:
        modes = [name for name, rank in KERNELS if rank == axes]
        raise ValueError(f"`mode` is {mode!r}, but for {axes} axes must be one of {modes}")
    if padding_mode not in PADDINGS:
        raise ValueError(f"`padding_mode` is {padding_mode!r}, but must be one of {list(PADDINGS)}")
    sampled: Tensor = _grid_samples[mode, axes](input, grid, *PADDINGS[padding_mode], bool(align_corners))
    return sampled


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int | None = None,
) -> Tensor:
    """Multi-scale deformable attention, as in Deformable DETR: a weighted sum of bilinear samples of several levels.

    The three float tensors get gradients, and each may have a type of its own.

    Args:
        value: `[N, S, M, D]`: for each image, the pixels of all levels in a row, with D channels for each of M heads.
        spatial_shapes: `[L, 2]` integers, the (height, width) of each level.
        level_start_index: `[L]` integers, where each level starts among the pixels.
        sampling_locations: `[N, Q, M, L, P, 2]` points as (x, y), from 0 at one edge of a level to 1 at the other. A
            point that is not finite adds nothing.
        attention_weights: `[N, Q, M, L, P]`, the weight of each point.
        im2col_step: Ignored: any batch size works.

    Returns:
        A contiguous `[N, Q, M * D]` tensor of the value's type.
    """
    check_tensor("value", value)
    check_tensor("sampling_locations", sampling_locations)
    check_tensor("attention_weights", attention_weights)
    levels = _as_int64("spatial_shapes", spatial_shapes), _as_int64("level_start_index", level_start_index)
    heads: Tensor = _ms_deform_attn(value, *levels, sampling_locations, attention_weights)
    return heads.flatten(2)


def _as_int64(name: str, sizes: Tensor) -> Tensor:
    check_tensor(name, sizes)
    return sizes.long() if sizes.dtype == torch.int32 else sizes
