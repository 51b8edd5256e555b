"""Mask R-CNN's handling of masks, while patched."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import roi_heads

from .. import ops
from .._eligible import FLOATS, REPLACED, are_boxes, needs_gradient, obstacle, odd_unless
from .._stock import left, unless
from .originals import ROI_ALIGN


def _are_bytes(masks: Tensor) -> bool:
    return masks.dim() == 3 and masks.dtype in (torch.uint8, torch.bool)


def project_masks_on_boxes(stock: Callable[..., Tensor], masks: Any, boxes: Any, matched: Any, side: Any) -> Tensor:
    reason = obstacle(masks, boxes, matched) if roi_heads.roi_align is ROI_ALIGN else REPLACED
    reason = reason or odd_unless(
        _are_bytes(masks) and are_boxes(boxes) and matched.dtype == torch.int64 and matched.shape == boxes.shape[:1]
    )
    return unless(reason, ops.mask_targets, stock)(masks, boxes, matched, side)


def paste_masks_in_image(stock: Callable[..., Tensor], masks: Any, boxes: Any, img_shape: Any, padding: Any) -> Tensor:
    reason = obstacle(masks, boxes) or odd_unless(
        are_boxes(boxes)
        and masks.dtype in FLOATS
        and masks.dim() == 4
        and masks.shape[:3] == (len(boxes), 1, masks.shape[3])
        and padding >= 0
    )
    if reason or needs_gradient(masks):
        return left(stock, reason or "the masks need a gradient")(masks, boxes, img_shape, padding)
    # CUDA's autocast resizes in float32, and stock's result takes that type.
    if masks.is_cuda and masks.element_size() < 4 and len(masks) and torch.is_autocast_enabled("cuda"):
        masks = masks.float()
    return ops.paste_masks_in_image(masks, boxes, img_shape, padding)


def resize_image_and_masks(
    stock: Callable[..., tuple[Tensor, Any]], image: Any, min_size: Any, max_size: Any, target: Any, fixed_size: Any
) -> tuple[Tensor, Any]:
    """Stock always resizes the image: one changed bit in it could change which proposals are sampled."""
    masks: Any = None if target is None else target.get("masks")
    if masks is None:
        return stock(image, min_size, max_size, target, fixed_size)
    if reason := obstacle(masks) or odd_unless(_are_bytes(masks) and masks.shape[1:] == image.shape[-2:]):
        return left(stock, reason)(image, min_size, max_size, target, fixed_size)
    image, _ = stock(image, min_size, max_size, None, fixed_size)
    target["masks"] = ops.resize_masks(masks, image.shape[-2:]).view(torch.uint8)
    return image, target
