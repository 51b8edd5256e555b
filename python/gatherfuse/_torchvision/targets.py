"""The detectors' target assignment, while patched: each method as torchvision has it, but with no IoU matrix."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection._utils import Matcher
from torchvision.ops import boxes as box_ops

from .. import ops
from .._eligible import REPLACED, are_boxes, obstacle, odd_unless, widen_alike
from .._stock import left
from .originals import BOX_IOU, KEEP_LOW_QUALITY, MATCH

_BELOW, _BETWEEN = -1, -2

Targets = Sequence[dict[str, Tensor]]


def _is_plain(matcher: Any) -> bool:
    return (
        type(matcher) is Matcher
        and Matcher.__call__ is MATCH
        and Matcher.set_low_quality_matches_ is KEEP_LOW_QUALITY
        and "set_low_quality_matches_" not in vars(matcher)
        and (matcher.BELOW_LOW_THRESHOLD, matcher.BETWEEN_THRESHOLDS) == (_BELOW, _BETWEEN)
        and all(isinstance(value, (int, float)) for value in (matcher.low_threshold, matcher.high_threshold))
        and matcher.low_threshold <= matcher.high_threshold
    )


def _obstacle(gt: Any, anchors: Any) -> str | None:
    if reason := obstacle(anchors) or odd_unless(are_boxes(anchors) and len(anchors) and isinstance(gt, Tensor)):
        return reason
    return obstacle(gt, anchors) or odd_unless(are_boxes(gt) and widen_alike(gt, anchors)) if gt.numel() else None


def _matches(similarity: Any, matcher: Any, gts: Sequence[Any], anchors: Sequence[Any]) -> list[Tensor] | str:
    """The matcher's labels for each image, or why the model or its boxes are not what the kernel computes."""
    if similarity is not BOX_IOU or not _is_plain(matcher):
        return REPLACED
    pairs = list(zip(gts, anchors, strict=False))
    for pair in pairs:
        if reason := _obstacle(*pair):
            return reason
    options = (matcher.high_threshold, matcher.low_threshold, bool(matcher.allow_low_quality_matches))
    return [ops.match_boxes(gt if gt.numel() else boxes[:0], boxes, *options) for gt, boxes in pairs]


def _labels(positive: Tensor, matches: Tensor) -> Tensor:
    """0 for the background, and -1 for what is ignored."""
    return positive.masked_fill(matches == _BELOW, 0).masked_fill_(matches == _BETWEEN, -1)


def assign_targets_to_anchors(stock: Callable[..., Any], rpn: Any, anchors: Sequence[Tensor], targets: Targets) -> Any:
    gts = [target["boxes"] for target in targets]
    if isinstance(matches := _matches(rpn.box_similarity, rpn.proposal_matcher, gts, anchors), str):
        return left(stock, matches)(rpn, anchors, targets)
    labels = [_labels(torch.ones_like(match, dtype=torch.float32), match) for match in matches]
    boxes = [
        gt[match.clamp(min=0)] if gt.numel() else match.new_zeros((len(match), 4), dtype=torch.float32)
        for gt, match in zip(gts, matches, strict=False)
    ]
    return labels, boxes


def assign_targets_to_proposals(
    stock: Callable[..., Any], heads: Any, proposals: Sequence[Tensor], gts: Sequence[Tensor], classes: Sequence[Tensor]
) -> Any:
    if isinstance(matches := _matches(box_ops.box_iou, heads.proposal_matcher, gts, proposals), str):
        return left(stock, matches)(heads, proposals, gts, classes)
    rows = [match.clamp(min=0) for match in matches]
    labels = [
        _labels(image_classes[row].to(torch.int64), match) if gt.numel() else torch.zeros_like(match)
        for gt, image_classes, row, match in zip(gts, classes, rows, matches, strict=False)
    ]
    return rows, labels


def compute_loss(stock: Callable[..., Any], net: Any, targets: Targets, outputs: Any, anchors: Sequence[Tensor]) -> Any:
    gts = [target["boxes"] for target in targets]
    if isinstance(matches := _matches(box_ops.box_iou, net.proposal_matcher, gts, anchors), str):
        return left(stock, matches)(net, targets, outputs, anchors)
    return net.head.compute_loss(targets, outputs, anchors, matches)
