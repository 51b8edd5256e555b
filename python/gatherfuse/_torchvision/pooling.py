"""The pooling of regions and of feature pyramids, while patched."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torchvision.ops import poolers

from .. import ops
from .._eligible import (
    FLOATS,
    RECORDING,
    REPLACED,
    device_obstacle,
    is_recording,
    obstacle,
    odd_unless,
    pyramid_obstacle,
)
from .._stock import left, unless
from ..ops._pooling import pool_pyramid
from .originals import MAP_LEVELS, ROI_ALIGN


def roi_align(stock: Callable[..., Tensor], input: Any, boxes: Any, *options: Any) -> Tensor:
    if is_recording() or isinstance(input, Proxy) or isinstance(boxes, Proxy):
        return left(stock, RECORDING)(input, boxes, *options)
    # Our own error for what is no dense tensor names the argument.
    reason = device_obstacle(input) if isinstance(input, Tensor) and input.layout == torch.strided else None
    return unless(reason, ops.roi_align, stock)(input, boxes, *options)


def _obstacle(input: Any, boxes: Any) -> str | None:
    parts = boxes if isinstance(boxes, (list, tuple)) else [boxes]
    return obstacle(input, *parts) or odd_unless(input.dim() == 4 and input.dtype in FLOATS)


def roi_pool(stock: Callable[..., Tensor], input: Any, boxes: Any, *options: Any) -> Tensor:
    return unless(_obstacle(input, boxes), ops.roi_pool, stock)(input, boxes, *options)


def ps_roi_align(stock: Callable[..., Tensor], input: Any, boxes: Any, *options: Any) -> Tensor:
    return unless(_obstacle(input, boxes), ops.ps_roi_align, stock)(input, boxes, *options)


def _is_inferred(mapper: Any, scales: Any) -> bool:
    """Whether a mapper is what `MultiScaleRoIAlign` makes for these scales, which is what the kernel computes."""
    return (
        type(mapper) is poolers.LevelMapper
        and poolers.LevelMapper.__call__ is MAP_LEVELS
        and mapper.eps == 1e-6
        and isinstance(mapper.lvl0, int)
        and (scales[0], scales[-1]) == (math.pow(2, -mapper.k_min), math.pow(2, -mapper.k_max))
    )


def multiscale_roi_align(
    stock: Callable[..., Tensor], levels: Any, boxes: Any, output_size: Any, ratio: Any, scales: Any, mapper: Any
) -> Tensor:
    reason = pyramid_obstacle(levels, boxes, scales)
    if reason or poolers.roi_align is not ROI_ALIGN or not _is_inferred(mapper, scales):
        return left(stock, reason or REPLACED)(levels, boxes, output_size, ratio, scales, mapper)
    return pool_pyramid(levels, boxes, output_size, scales, ratio, mapper.s0, mapper.lvl0)
