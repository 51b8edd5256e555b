"""Which of torchvision's functions and ops are patched, and with what."""

from collections.abc import Callable
from typing import Any

from .._override import Override
from .._swap import Swap
from . import iou, kernels, masks, pooling, targets

_POOLED = "input, boxes, output_size, spatial_scale"
_DEFORMED = (
    "input, weight, offset, mask, bias, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, groups, "
    "offset_groups, use_mask"
)

_SWAPS: list[tuple[str, str, str, Callable[..., Any]]] = [
    ("ops.roi_align", "roi_align", f"{_POOLED}, sampling_ratio, aligned", pooling.roi_align),
    ("ops.roi_pool", "roi_pool", _POOLED, pooling.roi_pool),
    ("ops.ps_roi_align", "ps_roi_align", f"{_POOLED}, sampling_ratio", pooling.ps_roi_align),
    (
        "ops.poolers",
        "_multiscale_roi_align",
        "x_filtered, boxes, output_size, sampling_ratio, scales, mapper",
        pooling.multiscale_roi_align,
    ),
    ("ops.boxes", "box_iou", "boxes1, boxes2, fmt", iou.box_iou),
    ("ops.boxes", "generalized_box_iou", "boxes1, boxes2", iou.generalized_box_iou),
    ("ops.boxes", "distance_box_iou", "boxes1, boxes2, eps", iou.distance_box_iou),
    ("ops.boxes", "complete_box_iou", "boxes1, boxes2, eps", iou.complete_box_iou),
    (
        "models.detection.roi_heads",
        "project_masks_on_boxes",
        "gt_masks, boxes, matched_idxs, M",
        masks.project_masks_on_boxes,
    ),
    (
        "models.detection.roi_heads",
        "paste_masks_in_image",
        "masks, boxes, img_shape, padding",
        masks.paste_masks_in_image,
    ),
    (
        "models.detection.transform",
        "_resize_image_and_masks",
        "image, self_min_size, self_max_size, target, fixed_size",
        masks.resize_image_and_masks,
    ),
    (
        "models.detection.rpn",
        "RegionProposalNetwork.assign_targets_to_anchors",
        "self, anchors, targets",
        targets.assign_targets_to_anchors,
    ),
    (
        "models.detection.roi_heads",
        "RoIHeads.assign_targets_to_proposals",
        "self, proposals, gt_boxes, gt_labels",
        targets.assign_targets_to_proposals,
    ),
    (
        "models.detection.retinanet",
        "RetinaNet.compute_loss",
        "self, targets, head_outputs, anchors",
        targets.compute_loss,
    ),
]

CHANGES: list[Swap | Override] = [
    *(Swap(f"torchvision.{module}", name, params, replacement) for module, name, params, replacement in _SWAPS),
    Override("torchvision::deform_conv2d", _DEFORMED, kernels.deform_conv2d),
    Override("torchvision::_deform_conv2d_backward", f"grad, {_DEFORMED}", kernels.deform_conv2d_backward),
    Override(
        "torchvision::_ps_roi_pool_backward",
        "grad, rois, channel_mapping, spatial_scale, pooled_height, pooled_width, batch_size, channels, height, width",
        kernels.ps_roi_pool_backward,
    ),
]
