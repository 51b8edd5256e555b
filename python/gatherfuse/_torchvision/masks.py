"""Mask R-CNN's handling of masks, while patched."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import roi_heads

from .. import ops
from .._eligible import FLOATS, are_boxes, can_take, needs_gradient
from .originals import ROI_ALIGN


def _are_bytes(masks: Tensor) -> bool:
    return masks.dim() == 3 and masks.dtype in (torch.uint8, torch.bool)


def project_masks_on_boxes(stock: Callable[..., Tensor], masks: Any, boxes: Any, matched: Any, side: Any) -> Tensor:
    if (
        roi_heads.roi_align is ROI_ALIGN
        and can_take(masks, boxes, matched)
        and _are_bytes(masks)
        and are_boxes(boxes)
        and matched.dtype == torch.int64
        and matched.shape == boxes.shape[:1]
    ):
        return ops.mask_targets(masks, boxes, matched, side)
    return stock(masks, boxes, matched, side)


def paste_masks_in_image(stock: Callable[..., Tensor], masks: Any, boxes: Any, img_shape: Any, padding: Any) -> Tensor:
    is_ours = can_take(masks, boxes) and not needs_gradient(masks) and are_boxes(boxes) and masks.dtype in FLOATS
    if not (is_ours and masks.dim() == 4 and masks.shape[:3] == (len(boxes), 1, masks.shape[3]) and padding >= 0):
        return stock(masks, boxes, img_shape, padding)
    # CUDA's autocast resizes in float32, and stock's result takes that type.
    if masks.is_cuda and masks.element_size() < 4 and len(masks) and torch.is_autocast_enabled("cuda"):
        masks = masks.float()
    return ops.paste_masks_in_image(masks, boxes, img_shape, padding)


def resize_image_and_masks(
    stock: Callable[..., tuple[Tensor, Any]], image: Any, min_size: Any, max_size: Any, target: Any, fixed_size: Any
) -> tuple[Tensor, Any]:
    """Stock always resizes the image: one changed bit in it could change which proposals are sampled."""
    masks: Any = None if target is None else target.get("masks")
    if not (can_take(masks) and _are_bytes(masks) and masks.shape[1:] == image.shape[-2:]):
        return stock(image, min_size, max_size, target, fixed_size)
    image, _ = stock(image, min_size, max_size, None, fixed_size)
    target["masks"] = ops.resize_masks(masks, image.shape[-2:]).view(torch.uint8)
    return image, target
