"""The `box_iou` family, while patched."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import ops
from .._eligible import obstacle, odd_unless, widen_alike
from .._stock import unless
from ..ops._iou import FORMATS


def _obstacle(boxes1: Any, boxes2: Any, eps: Any = 0) -> str | None:
    if reason := obstacle(boxes1, boxes2) or odd_unless(widen_alike(boxes1, boxes2) and isinstance(eps, (int, float))):
        return reason
    batches = zip(boxes1.shape[:-2][::-1], boxes2.shape[:-2][::-1], strict=False)
    are_boxes = all(boxes.dim() >= 2 and boxes.shape[-1] == 4 for boxes in (boxes1, boxes2))
    return odd_unless(are_boxes and all(first == second or first == 1 or second == 1 for first, second in batches))


def box_iou(stock: Callable[..., Tensor], boxes1: Any, boxes2: Any, fmt: Any) -> Tensor:
    # In the other formats, each argument's corners are rounded to its own type.
    reason = _obstacle(boxes1, boxes2) or odd_unless(fmt in FORMATS and (fmt == "xyxy" or boxes1.dtype == boxes2.dtype))
    return unless(reason, ops.box_iou, stock)(boxes1, boxes2, fmt)


def generalized_box_iou(stock: Callable[..., Tensor], boxes1: Any, boxes2: Any) -> Tensor:
    return unless(_obstacle(boxes1, boxes2), ops.generalized_box_iou, stock)(boxes1, boxes2)


def distance_box_iou(stock: Callable[..., Tensor], boxes1: Any, boxes2: Any, eps: Any) -> Tensor:
    return unless(_obstacle(boxes1, boxes2, eps), ops.distance_box_iou, stock)(boxes1, boxes2, eps)


def complete_box_iou(stock: Callable[..., Tensor], boxes1: Any, boxes2: Any, eps: Any) -> Tensor:
    return unless(_obstacle(boxes1, boxes2, eps), ops.complete_box_iou, stock)(boxes1, boxes2, eps)
