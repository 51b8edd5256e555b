"""Cropping and pasting of masks, while patched."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import ops
from .._eligible import FLOATS, REPLACED, are_boxes, obstacle, odd_unless
from .._stock import left
from .originals import is_roi_align


def crop_and_resize(stock: Callable[..., Tensor], bit_masks: Any, boxes: Any, side: Any) -> Tensor:
    masks = bit_masks.tensor
    reason = obstacle(masks) or obstacle(boxes) if is_roi_align(stock.__globals__.get("ROIAlign")) else REPLACED
    if reason := reason or odd_unless(masks.dtype == torch.bool and are_boxes(boxes) and len(boxes) == len(masks)):
        return left(stock, reason)(bit_masks, boxes, side)
    each = torch.arange(len(masks), device=masks.device)
    return ops.mask_targets(masks, boxes.to(masks.device, torch.float32), each, side, aligned=True) >= 0.5


def paste_masks_in_image(stock: Callable[..., Tensor], masks: Any, boxes: Any, shape: Any, threshold: Any) -> Tensor:
    corners: Any = getattr(boxes, "tensor", boxes)
    reason = obstacle(masks, corners) or odd_unless(
        are_boxes(corners)
        and masks.dim() == 3
        and masks.shape[:2] == (len(corners), masks.shape[2])
        and isinstance(threshold, (int, float))
        and threshold >= 0
    )
    if reason or not len(masks):
        return left(stock, reason or "")(masks, boxes, shape, threshold)
    if masks.is_cpu and masks.dtype in (torch.float16, torch.bfloat16):
        # There it pastes one box at a time, in little memory.
        return left(stock, "on the CPU stock rounds half precision at each step")(masks, boxes, shape, threshold)
    floats = masks if masks.dtype in FLOATS else masks.float()
    return ops.paste_aligned_masks(floats, corners, shape, threshold, crop=masks.is_cpu)
