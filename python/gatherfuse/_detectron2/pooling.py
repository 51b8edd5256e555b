"""`ROIPooler` and `ROIAlignRotated`, while patched."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .. import ops
from .._arguments import as_rois
from .._eligible import FLOATS, ODD_ARGUMENTS, obstacle, odd_unless, pyramid_obstacle
from .._stock import left
from .originals import is_roi_align


def _options(align: Any) -> tuple[Any, ...]:
    return align.output_size, align.sampling_ratio, align.aligned


def _obstacle(aligns: Sequence[Any], levels: Any, box_lists: Any) -> str | None:
    if not all(is_roi_align(type(align)) and _options(align) == _options(aligns[0]) for align in aligns):
        return "its levels are not all of one kind of `ROIAlign`, so each is pooled by itself"
    if not (isinstance(levels, list) and isinstance(box_lists, list)):
        return ODD_ARGUMENTS
    boxes = [getattr(part, "tensor", None) for part in box_lists]
    return pyramid_obstacle(levels, boxes, aligns) or odd_unless(len(boxes) == len(levels[0]))


def pool_levels(stock: Callable[..., Tensor], pooler: Any, levels: Any, box_lists: Any) -> Tensor:
    aligns = list(pooler.level_poolers)
    if len(aligns) == 1:
        return stock(pooler, levels, box_lists)
    if reason := _obstacle(aligns, levels, box_lists):
        return left(stock, reason)(pooler, levels, box_lists)
    rule = pooler.min_level, pooler.max_level, pooler.canonical_box_size, pooler.canonical_level
    assigned = stock.__globals__["assign_boxes_to_levels"](box_lists, *rule)
    # `ROIAlign` rounds its boxes to the features' type.
    rois = as_rois([part.tensor.to(levels[0].dtype) for part in box_lists])
    (size, ratio, aligned), scales = _options(aligns[0]), [align.spatial_scale for align in aligns]
    return ops.multi_scale_roi_align_assigned(levels, rois, size, assigned, scales, ratio, aligned)


def roi_align_rotated(stock: Callable[..., Tensor], align: Any, input: Any, rois: Any) -> Tensor:
    if reason := obstacle(input, rois) or odd_unless(input.dim() == 4 and input.dtype in FLOATS):
        return left(stock, reason)(align, input, rois)
    return ops.roi_align_rotated(input, rois, align.output_size, align.spatial_scale, align.sampling_ratio)
