"""Assigns ground truth to anchors, without ever holding their IoU matrix."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .._arguments import of_one_type
from .._registry import OPS

_match_boxes = OPS["match_boxes"].overload()
_label_boxes = OPS["label_boxes"].overload()


def match_boxes(
    gt: Tensor, anchors: Tensor, high: float, low: float, allow_low_quality_matches: bool = False
) -> Tensor:
    """The labels that torchvision's `Matcher(high, low, ...)` gives for `box_iou(gt, anchors)`.

    Args:
        gt: The ground truth, `[M, 4]` as (x1, y1, x2, y2). It may be empty.
        anchors: The anchors or proposals, `[N, 4]`.
        high: The least IoU of a match.
        low: The IoU below which an anchor is background.
        allow_low_quality_matches: Whether the anchors that overlap a ground truth most keep their match, however poor.

    Returns:
        `[N]` in int64: the row of `gt` that each anchor overlaps most, or -1 below `low`, or -2 between the thresholds.
    """
    # A GPU would report this late.
    if not low <= high:
        raise ValueError(f"`low` is {low}, but may not be above `high`, which is {high}")
    matches: Tensor = _match_boxes(*of_one_type(gt=gt, anchors=anchors), high, low, allow_low_quality_matches)
    return matches


def label_boxes(
    gt: Tensor,
    anchors: Tensor,
    thresholds: Sequence[float],
    labels: Sequence[int],
    allow_low_quality_matches: bool = False,
) -> tuple[Tensor, Tensor]:
    """What detectron2's `Matcher(thresholds, labels, ...)` gives for `pairwise_iou(gt, anchors)`.

    Args:
        gt: The ground truth, `[M, 4]` as (x1, y1, x2, y2). It may be empty.
        anchors: The anchors or proposals, `[N, 4]`.
        thresholds: The IoUs at which the label changes, in rising order.
        labels: The label below the first threshold, and from each threshold on: -1, 0 or 1.
        allow_low_quality_matches: Whether the anchors that overlap a ground truth most get 1, however poor the match.

    Returns:
        The row of `gt` that each anchor overlaps most, as `[N]` in int64, and its label, as `[N]` in int8.
    """
    if not all(low <= high for low, high in pairwise(thresholds)):
        raise ValueError(f"`thresholds` is {list(thresholds)}, but must be in rising order")
    if len(labels) != len(thresholds) + 1 or any(label not in (-1, 0, 1) for label in labels):
        raise ValueError(f"`labels` is {list(labels)}, but must be {len(thresholds) + 1} values among -1, 0 and 1")
    boxes = of_one_type(gt=gt, anchors=anchors)
    matches, found = _label_boxes(*boxes, list(thresholds), list(labels), allow_low_quality_matches)
    return matches, found.to(torch.int8)
