"""Checks and conversions that the ops' Python signatures share."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ._op import DTYPES


def check_tensor(name: str, value: object) -> None:
    """Refuses what the dispatcher would refuse without naming the argument."""
    if not isinstance(value, Tensor):
        raise TypeError(f"`{name}` must be a tensor, not {type(value).__name__}")
    if value.layout != torch.strided or value.is_quantized or value.is_nested:
        raise TypeError(f"`{name}` must be a dense tensor: not sparse, nested or quantized")


def as_tensors(name: str, values: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(values, (list, tuple)):
        raise TypeError(f"`{name}` must be a list of tensors, not {type(values).__name__}")
    if not values:
        raise ValueError(f"`{name}` is empty, but must hold a tensor")
    for position, value in enumerate(values):
        check_tensor(f"{name}[{position}]", value)
    return list(values)


def of_one_type(**boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Two tensors of boxes, in a type that holds both and that kernels take."""
    for name, value in boxes.items():
        check_tensor(name, value)
    first, second = boxes.values()
    if first.dtype == second.dtype and first.dtype in DTYPES:
        return first, second
    dtype = torch.promote_types(torch.promote_types(first.dtype, torch.float32), second.dtype)
    return first.to(dtype), second.to(dtype)


def as_pair(size: int | Sequence[int]) -> tuple[int, ...]:
    if isinstance(size, (tuple, list)):
        return tuple(size)
    # Dynamo takes a NumPy number for an array with no axes.
    if isinstance(size, int) or not isinstance(size, Iterable) or getattr(size, "ndim", None) == 0:
        return size, size  # type: ignore[return-value]
    return tuple(size)


def as_rois(boxes: Tensor | Sequence[Tensor], numbers: int = 4) -> Tensor:
    """Boxes as rows of an image index and that many numbers. A wrong shape is an AssertionError, as in torchvision."""
    if isinstance(boxes, Tensor):
        check_tensor("boxes", boxes)
        shape = boxes.shape
        if len(shape) != 2 or shape[1] != numbers + 1:
            raise AssertionError(f"`boxes` has shape {list(shape)}, but must be Tensor[K, {numbers + 1}]")
        return boxes
    if not isinstance(boxes, (list, tuple)):
        forms = f"a Tensor[K, {numbers + 1}] or a List[Tensor[L, {numbers}]]"
        raise AssertionError(f"`boxes` must be {forms}, not {type(boxes).__name__}")
    if not boxes:
        raise ValueError(f"`boxes` is an empty list, but must have a Tensor[L, {numbers}] for each image")
    for part in boxes:
        check_tensor("boxes", part)
        if part.dim() != 2 or part.size(1) != numbers:
            raise AssertionError(f"`boxes` holds shape {list(part.shape)}, but must be List[Tensor[L, {numbers}]]")
        if part.device != boxes[0].device:
            raise ValueError(f"`boxes` holds tensors on both {boxes[0].device} and {part.device}")
    corners = torch.cat(list(boxes))
    # A narrower type cannot hold every image index.
    dtype = corners.dtype if corners.element_size() >= 4 else torch.float32
    images = [torch.full_like(part[:, :1], image, dtype=dtype) for image, part in enumerate(boxes)]
    return torch.cat([torch.cat(images), corners.to(dtype)], dim=1)
