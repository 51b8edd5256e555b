"""Tells detectron2's own functions and objects from those that a user has put in their place."""

import sys
from typing import Any

import torch

from .._swap import is_own

_MATCHER, _ROI_ALIGN = "detectron2.modeling.matcher", "detectron2.layers.roi_align"


def is_pairwise_iou(function: object) -> bool:
    return is_own(function, "detectron2.structures.boxes", "pairwise_iou")


def is_matcher(matcher: Any) -> bool:
    kind = sys.modules[_MATCHER].Matcher
    return (
        type(matcher) is kind
        and "set_low_quality_matches_" not in vars(matcher)
        and all(
            is_own(getattr(kind, name), _MATCHER, f"Matcher.{name}")
            for name in ("__call__", "set_low_quality_matches_")
        )
    )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_roi_align(kind: Any) -> bool:
    """Whether this class is `ROIAlign`, and that still calls torchvision's function."""
    return is_own(getattr(kind, "forward", None), _ROI_ALIGN, "ROIAlign.forward") and is_own(
        sys.modules[_ROI_ALIGN].roi_align, "torchvision.ops.roi_align", "roi_align"
    )
