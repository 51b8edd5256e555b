"""Which of torchvision's functions are patched, and with what."""

from collections.abc import Callable
from typing import Any

from .._swap import Swap
from . import iou, masks, pooling, targets
from .originals import original

_REPLACEMENTS: list[tuple[str, str, Callable[..., Any]]] = [
    ("ops.roi_align", "roi_align", pooling.roi_align),
    ("ops.roi_pool", "roi_pool", pooling.roi_pool),
    ("ops.ps_roi_align", "ps_roi_align", pooling.ps_roi_align),
    ("ops.poolers", "_multiscale_roi_align", pooling.multiscale_roi_align),
    ("ops.boxes", "box_iou", iou.box_iou),
    ("ops.boxes", "generalized_box_iou", iou.generalized_box_iou),
    ("ops.boxes", "distance_box_iou", iou.distance_box_iou),
    ("ops.boxes", "complete_box_iou", iou.complete_box_iou),
    ("models.detection.roi_heads", "project_masks_on_boxes", masks.project_masks_on_boxes),
    ("models.detection.roi_heads", "paste_masks_in_image", masks.paste_masks_in_image),
    ("models.detection.transform", "_resize_image_and_masks", masks.resize_image_and_masks),
    ("models.detection.rpn", "RegionProposalNetwork.assign_targets_to_anchors", targets.assign_targets_to_anchors),
    ("models.detection.roi_heads", "RoIHeads.assign_targets_to_proposals", targets.assign_targets_to_proposals),
    ("models.detection.retinanet", "RetinaNet.compute_loss", targets.compute_loss),
]

# A user's function in torchvision's place is left alone.
SWAPS = [
    Swap(function, replacement) for module, name, replacement in _REPLACEMENTS if (function := original(module, name))
]
