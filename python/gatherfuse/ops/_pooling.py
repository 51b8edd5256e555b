"""Pooling of regions of interest, from a batch, a list of maps or a feature pyramid."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import torch
import torch.fx
from torch import Tensor

from .._arguments import as_pair, as_rois, as_tensors, check_tensor
from .._registry import OPS

_roi_align = OPS["roi_align"].overload()
_roi_align_list = OPS["roi_align_list"].overload()
_multi_scale_roi_align = OPS["multi_scale_roi_align"].overload()
_multi_scale_roi_align_assigned = OPS["multi_scale_roi_align_assigned"].overload()
_roi_align_rotated = OPS["roi_align_rotated"].overload()
_roi_pool = OPS["roi_pool"].overload()
_ps_roi_align = OPS["ps_roi_align"].overload()
_ps_roi_pool = OPS["ps_roi_pool"].overload()


def _pool(
    op: Any, input: Any, boxes: Any, size: int | Sequence[int], *options: Any, numbers: int = 4, is_list: bool = False
) -> Tensor:
    """The caller checks a list, whose name differs from op to op."""
    if not is_list:
        check_tensor("input", input)
    rois, bins = as_rois(boxes, numbers), as_pair(size)
    try:
        pooled: Tensor = op(input, rois, bins, *options)
    except (TypeError, ValueError) as error:
        # The kernels have other names for these arguments.
        error.args = (str(error).replace("`rois`", "`boxes`").replace("`inputs", "`input"),)
        raise
    return pooled


def roi_align(
    input: Tensor | Sequence[Tensor],
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Averages bilinear samples of each box over a grid of bins, as `torchvision.ops.roi_align` does.

    Args:
        input: The feature maps, `[N, C, H, W]`, of any float type and with any strides. Or a list with a
            `[C, H, W]` or `[1, C, H, W]` tensor for each image, whose heights and widths may differ.
        boxes: `[K, 5]` rows of (image index, x1, y1, x2, y2), or a `[L, 4]` tensor for each image. They get no
            gradient. A box with a NaN or infinite coordinate gives zeros.
        output_size: The bins down and across a box, or one number for both.
        spatial_scale: From the boxes' coordinates to the feature maps'.
        sampling_ratio: The samples along each side of a bin; if not positive, one for each pixel that the side spans.
        aligned: Whether pixel centres lie at half-integer coordinates.

    Returns:
        A contiguous `[K, C, *output_size]` tensor of the input's type.
    """
    if isinstance(input, (list, tuple)):
        maps = [part.squeeze(0) if part.dim() == 4 else part for part in as_tensors("input", input)]
        return _pool(_roi_align_list, maps, boxes, output_size, spatial_scale, sampling_ratio, aligned, is_list=True)
    return _pool(_roi_align, input, boxes, output_size, spatial_scale, sampling_ratio, aligned)


def roi_align_rotated(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """Aligned `roi_align` of rotated boxes, as detectron2's `ROIAlignRotated` does.

    `boxes` is `[K, 6]` rows of (image index, centre x, centre y, width, height, degrees counter-clockwise), or a
    `[L, 5]` tensor for each image. A box with a negative side gives zeros. The rest is as for `roi_align`.
    """
    return _pool(_roi_align_rotated, input, boxes, output_size, spatial_scale, sampling_ratio, numbers=5)


def roi_pool(
    input: Tensor, boxes: Tensor | Sequence[Tensor], output_size: int | Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    """The greatest pixel in each bin of each box, as `torchvision.ops.roi_pool` gives it.

    The arguments and the result are as for `roi_align`. The gradient goes to the first of equal pixels.
    """
    return _pool(_roi_pool, input, boxes, output_size, spatial_scale)


def ps_roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """Aligned `roi_align` in which each bin reads a channel of its own, as `torchvision.ops.ps_roi_align` does.

    The input's channels must be a multiple of the bins, and the result is `[K, C / bins, *output_size]`.
    """
    return _pool_by_position(_ps_roi_align, input, boxes, output_size, spatial_scale, sampling_ratio)


def ps_roi_pool(
    input: Tensor, boxes: Tensor | Sequence[Tensor], output_size: int | Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    """The mean of the pixels in each bin, from a channel of its own, as `torchvision.ops.ps_roi_pool` gives it.

    The arguments and the result are as for `ps_roi_align`. The last row and column of a map are never read.
    """
    return _pool_by_position(_ps_roi_pool, input, boxes, output_size, spatial_scale, False)


def _pool_by_position(op: Any, input: Any, boxes: Any, output_size: int | Sequence[int], *options: Any) -> Tensor:
    rois, sides = as_rois(boxes), as_pair(output_size)
    bins = math.prod(sides) if len(sides) == 2 else 0
    # A GPU would report this late.
    if isinstance(input, Tensor) and input.dim() == 4 and bins > 0 and input.size(1) % bins != 0:
        raise ValueError(f"`input` has {input.size(1)} channels, which is no multiple of the {bins} bins")
    return _pool(op, input, rois, output_size, *options)


def multi_scale_roi_align(
    levels: Sequence[Tensor],
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
) -> Tensor:
    """`roi_align` of each box on the level of a feature pyramid that suits its size, by torchvision's rule.

    Args:
        levels: The `[N, C, H, W]` feature maps of each level, finest first. Every level gets a gradient.
        boxes: As for `roi_align`. Among several levels, a box whose area is negative or NaN gives zeros.
        output_size: The bins down and across a box, or one number for both.
        scales: From the boxes' coordinates to each level's. Several must be powers of two, each half the one before.
        sampling_ratio: As for `roi_align`.
        aligned: As for `roi_align`.
        canonical_scale: The side of a box that goes to the canonical level.
        canonical_level: That level, as the base-2 logarithm of its stride.

    Returns:
        A contiguous `[K, C, *output_size]` tensor of the levels' type, in the order of the boxes.
    """
    if not _are_halving(scales):
        raise ValueError(f"`scales` is {list(scales)}, but must be powers of two, each half the one before")
    options = (list(scales), sampling_ratio, aligned, canonical_scale, canonical_level)
    return _pool(_multi_scale_roi_align, as_tensors("levels", levels), boxes, output_size, *options, is_list=True)


def multi_scale_roi_align_assigned(
    levels: Sequence[Tensor],
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    assigned: Tensor,
    scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """`multi_scale_roi_align` with a rule of your own for the levels, such as that of detectron2's `ROIPooler`.

    `assigned` is the position of each box's level in `levels`, as `[K]` in int64. A box whose level is not there gives
    zeros. The scales may be any finite numbers.
    """
    check_tensor("assigned", assigned)
    levels, options = as_tensors("levels", levels), (assigned, list(scales), sampling_ratio, aligned)
    return _pool(_multi_scale_roi_align_assigned, levels, boxes, output_size, *options, is_list=True)


def _are_halving(scales: Sequence[float]) -> bool:
    return all(
        0 < finer < math.inf and finer == 2 * coarser and finer == 2.0 ** round(math.log2(finer))
        for finer, coarser in pairwise(scales)
    )


def pool_pyramid(
    levels: Sequence[Tensor],
    boxes: Any,
    size: int | Sequence[int],
    scales: Sequence[float],
    ratio: int,
    canonical_scale: float,
    canonical_level: int,
) -> Tensor:
    """What torchvision's module computes from the scales that it infers, which may repeat or skip a level."""
    if _are_halving(scales):
        return multi_scale_roi_align(
            levels, boxes, size, scales, ratio, canonical_scale=canonical_scale, canonical_level=canonical_level
        )
    rois = as_rois(boxes, 4).detach()
    rois = rois.to(torch.promote_types(rois.dtype, torch.float32))
    finest, coarsest = (int(-math.log2(scale)) for scale in (scales[0], scales[-1]))
    side = ((rois[:, 3] - rois[:, 1]) * (rois[:, 4] - rois[:, 2])).sqrt()
    chosen = (canonical_level + (side / canonical_scale).log2() + 1e-6).floor().clamp(finest, coarsest) - finest
    # A box of NaNs gives zeros, so no level needs a list of its own boxes.
    pooled = (
        roi_align(level, rois.where(chosen[:, None] == number, math.nan), size, scale, ratio)
        for number, (level, scale) in enumerate(zip(levels, scales, strict=True))
    )
    return reduce(torch.add, pooled)


torch.fx.wrap("roi_align")


class RoIAlign(torch.nn.Module):
    """`roi_align` as a module."""

    def __init__(
        self, output_size: int | Sequence[int], spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor | Sequence[Tensor], rois: Tensor | Sequence[Tensor]) -> Tensor:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class MultiScaleRoIAlign(torch.nn.Module):
    """`torchvision.ops.MultiScaleRoIAlign`: it infers each level's scale, as a power of two, on its first call."""

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: int | Sequence[int],
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names = featmap_names
        self.output_size = as_pair(output_size)
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = canonical_scale
        self.canonical_level = canonical_level
        self.scales: list[float] | None = None

    def forward(
        self, x: Mapping[str, Tensor], boxes: Sequence[Tensor], image_shapes: Sequence[tuple[int, int]]
    ) -> Tensor:
        """Pools the `[L, 4]` boxes of each image from the named maps of `x`, whose order is finest first."""
        levels = [level for name, level in x.items() if name in self.featmap_names]
        if not levels:
            raise ValueError(f"`x` has the maps {list(x)}, and so none of {list(self.featmap_names)}")
        if self.scales is None:
            if not image_shapes:
                raise ValueError("`image_shapes` is empty, but must have the height and width of each image")
            height = max(shape[0] for shape in image_shapes)
            self.scales = [2.0 ** round(math.log2(level.shape[-2] / height)) for level in levels]
        options = (self.sampling_ratio, self.canonical_scale, self.canonical_level)
        return pool_pyramid(levels, boxes, self.output_size, self.scales, *options)

    def extra_repr(self) -> str:
        names = ("featmap_names", "output_size", "sampling_ratio")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
