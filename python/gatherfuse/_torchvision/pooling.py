"""The pooling of regions and of feature pyramids, while patched."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torchvision.ops import poolers

from .. import ops
from .._eligible import FLOATS, are_boxes, can_take, has_kernels, is_recording, needs_gradient
from ..ops._pooling import pool_pyramid
from .originals import MAP_LEVELS, ROI_ALIGN


def roi_align(stock: Callable[..., Tensor], input: Any, boxes: Any, *options: Any) -> Tensor:
    is_symbolic = isinstance(input, Proxy) or isinstance(boxes, Proxy)
    if is_recording() or is_symbolic or (isinstance(input, Tensor) and not has_kernels(input)):
        return stock(input, boxes, *options)
    return ops.roi_align(input, boxes, *options)


def _can_pool(input: Any, boxes: Any) -> bool:
    parts = boxes if isinstance(boxes, (list, tuple)) else [boxes]
    if not (can_take(input, *parts) and input.dim() == 4 and input.dtype in FLOATS):
        return False
    # On a GPU these backwards do far more work than stock's atomic ones, which only their determinism repays.
    return not (input.is_cuda and needs_gradient(input)) or torch.are_deterministic_algorithms_enabled()


def roi_pool(stock: Callable[..., Tensor], input: Any, boxes: Any, *options: Any) -> Tensor:
    return (ops.roi_pool if _can_pool(input, boxes) else stock)(input, boxes, *options)


def ps_roi_align(stock: Callable[..., Tensor], input: Any, boxes: Any, *options: Any) -> Tensor:
    return (ops.ps_roi_align if _can_pool(input, boxes) else stock)(input, boxes, *options)


def _is_inferred(mapper: Any, scales: Any) -> bool:
    """Whether a mapper is what `MultiScaleRoIAlign` makes for these scales, which is what the kernel computes."""
    return (
        type(mapper) is poolers.LevelMapper
        and poolers.LevelMapper.__call__ is MAP_LEVELS
        and mapper.eps == 1e-6
        and isinstance(mapper.lvl0, int)
        and (scales[0], scales[-1]) == (math.pow(2, -mapper.k_min), math.pow(2, -mapper.k_max))
    )


def _is_pyramid(levels: Any, boxes: Any, scales: Any) -> bool:
    if not all(isinstance(value, (list, tuple)) and value for value in (levels, boxes, scales)):
        return False
    return (
        len(scales) == len(levels)
        and can_take(*levels, *boxes)
        and all(are_boxes(part) for part in boxes)
        and levels[0].dtype in FLOATS
        and all(level.dim() == 4 for level in levels)
        and all(level.dtype == levels[0].dtype and level.shape[:2] == levels[0].shape[:2] for level in levels)
    )


def multiscale_roi_align(
    stock: Callable[..., Tensor], levels: Any, boxes: Any, output_size: Any, ratio: Any, scales: Any, mapper: Any
) -> Tensor:
    if poolers.roi_align is ROI_ALIGN and _is_pyramid(levels, boxes, scales) and _is_inferred(mapper, scales):
        return pool_pyramid(levels, boxes, output_size, scales, ratio, mapper.s0, mapper.lvl0)
    return stock(levels, boxes, output_size, ratio, scales, mapper)
