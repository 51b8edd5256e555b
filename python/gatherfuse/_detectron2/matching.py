"""Matching with no IoU matrix, while patched.

The methods that match also sample and log, and differ between versions. So their own code runs, with a `pairwise_iou`
that only notes its boxes for the `Matcher`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any

import torch
from torch import Tensor

from .. import ops
from .._eligible import REPLACED, are_boxes, obstacle, odd_unless
from .._op import parts
from .._private import tree_map_only
from .._stock import left
from .._swap import with_globals
from .originals import is_matcher, is_pairwise_iou

_EMPTY = torch.empty(0, device="cpu")


class _LazyMatrix(Tensor):
    """The IoUs of two sets of boxes. They are computed if torch is asked anything about them."""

    boxes: tuple[Tensor, Tensor]
    compute: Callable[[], Tensor]
    computed: Tensor | None = None

    def force(self) -> Tensor:
        if self.computed is None:
            self.computed = self.compute()
        return self.computed

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, cls.force, (args, kwargs or {}))
        return func(*args, **kwargs)


def _lazy_iou(stock: Callable[..., Tensor], boxes1: Any, boxes2: Any) -> Tensor:
    gt, anchors = boxes1.tensor, boxes2.tensor
    # In half precision stock rounds at each step.
    if reason := obstacle(gt, anchors) or odd_unless(
        are_boxes(gt) and are_boxes(anchors) and gt.dtype == anchors.dtype and gt.element_size() >= 4
    ):
        return left(stock, reason)(boxes1, boxes2)
    matrix = _EMPTY.as_subclass(_LazyMatrix)
    matrix.boxes = gt, anchors
    matrix.compute = lambda: left(stock, "more than a matcher reads the matrix")(boxes1, boxes2)
    return matrix


@torch.compiler.disable  # type: ignore[untyped-decorator]
def without_matrices(attribute: str, stock: Callable[..., Any], owner: Any, *args: Any) -> Any:
    """`attribute` names the owner's matcher, or its list of them."""
    iou = stock.__globals__.get("pairwise_iou")
    if not (iou and is_pairwise_iou(iou) and all(map(is_matcher, parts(getattr(owner, attribute, None))))):
        return left(stock, REPLACED)(owner, *args)
    return with_globals(stock, stock.__globals__ | {"pairwise_iou": partial(_lazy_iou, iou)})(owner, *args)


def match(stock: Callable[..., tuple[Tensor, Tensor]], matcher: Any, matrix: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(matrix, _LazyMatrix):
        return stock(matcher, matrix)
    least, *thresholds, greatest = matcher.thresholds
    if matrix.computed is not None or not is_matcher(matcher) or (least, greatest) != (-inf, inf):
        return stock(matcher, matrix.force())
    return ops.label_boxes(*matrix.boxes, thresholds, matcher.labels, bool(matcher.allow_low_quality_matches))
