"""The `box_iou` family, while patched."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import ops
from .._eligible import can_take, widen_alike
from ..ops._iou import FORMATS


def _can_take(boxes1: Any, boxes2: Any) -> bool:
    if not can_take(boxes1, boxes2) or not widen_alike(boxes1, boxes2):
        return False
    batches = zip(boxes1.shape[:-2][::-1], boxes2.shape[:-2][::-1], strict=False)
    are_boxes = all(boxes.dim() >= 2 and boxes.shape[-1] == 4 for boxes in (boxes1, boxes2))
    return are_boxes and all(first == second or first == 1 or second == 1 for first, second in batches)


def box_iou(stock: Callable[..., Tensor], boxes1: Any, boxes2: Any, fmt: Any) -> Tensor:
    # In the other formats, each argument's corners are rounded to its own type.
    is_ours = _can_take(boxes1, boxes2) and fmt in FORMATS and (fmt == "xyxy" or boxes1.dtype == boxes2.dtype)
    return (ops.box_iou if is_ours else stock)(boxes1, boxes2, fmt)


def generalized_box_iou(stock: Callable[..., Tensor], boxes1: Any, boxes2: Any) -> Tensor:
    return (ops.generalized_box_iou if _can_take(boxes1, boxes2) else stock)(boxes1, boxes2)


def distance_box_iou(stock: Callable[..., Tensor], boxes1: Any, boxes2: Any, eps: Any) -> Tensor:
    is_ours = _can_take(boxes1, boxes2) and isinstance(eps, (int, float))
    return (ops.distance_box_iou if is_ours else stock)(boxes1, boxes2, eps)


def complete_box_iou(stock: Callable[..., Tensor], boxes1: Any, boxes2: Any, eps: Any) -> Tensor:
    is_ours = _can_take(boxes1, boxes2) and isinstance(eps, (int, float))
    return (ops.complete_box_iou if is_ours else stock)(boxes1, boxes2, eps)
