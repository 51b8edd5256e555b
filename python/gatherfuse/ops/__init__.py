"""Ops for CPU and CUDA tensors, with torch's or torchvision's signatures if any. Every run gives the same bits."""

import torch.fx

from ._deformable import deform_conv2d
from ._images import resize_pad
from ._interpolation import interpolate
from ._iou import box_iou, complete_box_iou, distance_box_iou, generalized_box_iou
from ._masks import mask_targets, paste_aligned_masks, paste_masks_in_image, resize_masks
from ._matching import label_boxes, match_boxes
from ._pooling import (
    MultiScaleRoIAlign,
    RoIAlign,
    multi_scale_roi_align,
    multi_scale_roi_align_assigned,
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_align_rotated,
    roi_pool,
)
from ._sampling import grid_sample, ms_deform_attn

__all__ = [
    "MultiScaleRoIAlign",
    "RoIAlign",
    "box_iou",
    "complete_box_iou",
    "deform_conv2d",
    "distance_box_iou",
    "generalized_box_iou",
    "grid_sample",
    "interpolate",
    "label_boxes",
    "mask_targets",
    "match_boxes",
    "ms_deform_attn",
    "multi_scale_roi_align",
    "multi_scale_roi_align_assigned",
    "paste_aligned_masks",
    "paste_masks_in_image",
    "ps_roi_align",
    "ps_roi_pool",
    "resize_masks",
    "resize_pad",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
]

# A symbolic trace records each function as one call.
for _name in filter(str.islower, __all__):
    torch.fx.wrap(_name)
