"""The overlap of every pair of boxes."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from .._arguments import of_one_type
from .._registry import OPS

FORMATS = ("xyxy", "xywh", "cxcywh")


def _overloads(name: str) -> tuple[Any, Any]:
    return OPS[name].overload(), OPS[f"batched_{name}"].overload()


_PLAIN, _GENERALIZED = _overloads("box_iou"), _overloads("generalized_box_iou")
_DISTANCE, _COMPLETE = _overloads("distance_box_iou"), _overloads("complete_box_iou")


def _pairwise(overloads: tuple[Any, Any], boxes1: Tensor, boxes2: Tensor, *options: Any) -> Tensor:
    single, batched = overloads
    boxes1, boxes2 = of_one_type(boxes1=boxes1, boxes2=boxes2)
    for name, boxes in (("boxes1", boxes1), ("boxes2", boxes2)):
        if boxes.dim() < 2 or boxes.shape[-1] != 4:
            raise ValueError(f"`{name}` has shape {list(boxes.shape)}, but must be [..., N, 4]")
    if boxes1.dim() == boxes2.dim() == 2:
        return cast(Tensor, single(boxes1, boxes2, *options))
    # A trace may have sizes that cannot be compared.
    is_plain = boxes1.dim() == boxes2.dim() == 3 and not torch.compiler.is_compiling()
    if is_plain and (boxes1.shape[0] == boxes2.shape[0]) is True:
        return cast(Tensor, batched(boxes1, boxes2, *options))
    try:
        batch = torch.broadcast_shapes(boxes1.shape[:-2], boxes2.shape[:-2])
    except RuntimeError:
        shapes = f"{list(boxes1.shape)} and {list(boxes2.shape)}"
        raise ValueError(f"`boxes1` and `boxes2` have shapes {shapes}, whose batch axes do not broadcast") from None
    first, second = (
        boxes.expand(*batch, -1, -1).reshape(math.prod(batch), *boxes.shape[-2:]) for boxes in (boxes1, boxes2)
    )
    return cast(Tensor, batched(first, second, *options)).view(*batch, first.shape[1], second.shape[1])


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", *, plus_one: bool = False) -> Tensor:
    """The intersection over the union of every pair of boxes, with the bits of `torchvision.ops.box_iou`.

    Args:
        boxes1: `[..., N, 4]`, of floats or integers.
        boxes2: `[..., M, 4]`. The leading axes broadcast.
        fmt: "xyxy" for corners, "xywh" for a corner and the sides, or "cxcywh" for the centre and the sides.
        plus_one: Whether to add 1 to every side, as maskrcnn-benchmark does.

    Returns:
        `[..., N, M]`, in float64 if either argument is, and otherwise in float32. Two boxes with no area give NaN.
    """
    if fmt not in FORMATS:
        raise ValueError(f"`fmt` is {fmt!r}, but must be one of {FORMATS}")
    return _pairwise(_PLAIN, boxes1, boxes2, fmt == "xywh", fmt == "cxcywh", plus_one)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`torchvision.ops.generalized_box_iou` of (x1, y1, x2, y2) boxes, with the shapes and types of `box_iou`."""
    return _pairwise(_GENERALIZED, boxes1, boxes2)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`torchvision.ops.distance_box_iou` of (x1, y1, x2, y2) boxes, with the shapes and types of `box_iou`."""
    return _pairwise(_DISTANCE, boxes1, boxes2, eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`torchvision.ops.complete_box_iou` of (x1, y1, x2, y2) boxes, with the shapes and types of `box_iou`."""
    return _pairwise(_COMPLETE, boxes1, boxes2, eps)
