"""Which of detectron2's functions are patched, and with what. Nothing here imports it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._swap import Swap
from . import masks, matching, pooling

_SWAPS: list[tuple[str, str, str, Callable[..., Any]]] = [
    ("modeling.matcher", "Matcher.__call__", "self, match_quality_matrix", matching.match),
    (
        "modeling.proposal_generator.rpn",
        "RPN.label_and_sample_anchors",
        "self, anchors, gt_instances",
        partial(matching.without_matrices, "anchor_matcher"),
    ),
    (
        "modeling.meta_arch.retinanet",
        "RetinaNet.label_anchors",
        "self, anchors, gt_instances",
        partial(matching.without_matrices, "anchor_matcher"),
    ),
    (
        "modeling.roi_heads.roi_heads",
        "ROIHeads.label_and_sample_proposals",
        "self, proposals, targets",
        partial(matching.without_matrices, "proposal_matcher"),
    ),
    (
        "modeling.roi_heads.cascade_rcnn",
        "CascadeROIHeads._match_and_label_boxes",
        "self, proposals, stage, targets",
        partial(matching.without_matrices, "proposal_matchers"),
    ),
    ("structures.masks", "BitMasks.crop_and_resize", "self, boxes, mask_size", masks.crop_and_resize),
    ("layers.mask_ops", "paste_masks_in_image", "masks, boxes, image_shape, threshold", masks.paste_masks_in_image),
    ("modeling.poolers", "ROIPooler.forward", "self, x, box_lists", pooling.pool_levels),
    ("layers.roi_align_rotated", "ROIAlignRotated.forward", "self, input, rois", pooling.roi_align_rotated),
]

CHANGES = [Swap(f"detectron2.{module}", name, params, replacement) for module, name, params, replacement in _SWAPS]
