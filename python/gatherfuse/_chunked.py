"""Deformable convolution as matrix products of `deform_columns`, a bounded part of the columns at a time.

Arguments are those of the `deform_conv2d` kernel, and have been checked. Products are taken in place, which autocast
leaves alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import _direct

# The most that one part's columns take. A GPU needs larger ones to be kept busy.
_CPU_BYTES, _GPU_BYTES = 3 << 20, 48 << 20


@dataclass(frozen=True)
class _Part:
    """Some channels, for some rows of the result in some images. Its methods give views of that share of a tensor."""

    images: slice
    channels: slice
    rows: slice
    # The groups of offsets and of filters that the channels lie in, and where they lie in the latter.
    offset_groups: slice
    groups: slice
    in_group: slice
    # Of the whole call: its number of groups, and the sides of a filter.
    group_count: int
    taps: Sequence[int]

    def of_input(self, input: Tensor) -> Tensor:
        return torch.unflatten(
            input[self.images, self.channels], 1, (self.offset_groups.stop - self.offset_groups.start, -1)
        )

    def of_taps(self, tensor: Tensor, *inner: int) -> Tensor:
        """For the offsets, with an `inner` axis of 2, and the mask."""
        each = tensor[self.images, :, self.rows]
        groups = tensor.shape[1] // (self.taps[0] * self.taps[1] * (inner or (1,))[0])
        return torch.unflatten(each, 1, (groups, *self.taps, *inner))[:, self.offset_groups]

    def of_weight(self, weight: Tensor) -> Tensor:
        """`[groups, filters, channels * taps]`"""
        return torch.unflatten(weight, 0, (self.group_count, -1))[self.groups, :, self.in_group].flatten(2)

    def of_result(self, result: Tensor) -> Tensor:
        """`[images, groups, filters, pixels]`. It is a copy if the rows cannot be joined."""
        return torch.unflatten(result[self.images, :, self.rows], 1, (self.group_count, -1))[:, self.groups].flatten(3)

    def as_matrices(self, columns: Tensor) -> Tensor:
        """`[images, groups, channels * taps, pixels]`"""
        return columns.view(
            len(columns), self.groups.stop - self.groups.start, -1, columns.shape[-2] * columns.shape[-1]
        )


def _spans(count: int, most: int) -> Iterator[slice]:
    step = -(-count // -(-count // max(most, 1)))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _parts(input: Tensor, offset: Tensor, weight: Tensor) -> Iterator[_Part]:
    (images, channels, height, width), (rows, row), (filters, per_group, *taps) = (
        input.shape,
        offset.shape[2:],
        weight.shape,
    )
    if not (images and filters and rows and row):
        return
    room, area = (_CPU_BYTES if input.is_cpu else _GPU_BYTES) // input.element_size(), taps[0] * taps[1]
    per_offset_group = channels // (offset.shape[1] // (2 * area))

    def suits(count: int) -> bool:
        """Each part gives a gradient for whole planes, so those must be no larger than its columns can be."""
        is_whole = all(size % count == 0 or count % size == 0 for size in (per_group, per_offset_group))
        return channels % count == 0 and is_whole and count * max(height * width, area * row) <= room

    count = max(filter(suits, range(1, channels + 1)), default=1)
    # A pixel has its columns, or the gradients of its offsets and mask if those are more.
    pixel = area * max(count, 3 * -(-count // per_offset_group))
    for some_images in _spans(images, room // (max(pixel * rows * row, count * height * width))):
        for some_rows in _spans(rows, room // (pixel * row)):
            for first in range(0, channels, count):
                last, start = first + count - 1, first % per_group
                offset_groups, groups = (slice(first // n, last // n + 1) for n in (per_offset_group, per_group))
                in_group = slice(start, start + min(count, per_group))
                some_channels = slice(first, last + 1)
                yield _Part(
                    some_images, some_channels, some_rows, offset_groups, groups, in_group, channels // per_group, taps
                )


def _arguments(
    part: _Part, input: Tensor, offset: Tensor, mask: Tensor, geometry: Sequence[Sequence[int]]
) -> list[Any]:
    stride, padding, dilation = geometry
    tensors = part.of_input(input), part.of_taps(offset, 2), part.of_taps(mask)
    return [*tensors, stride, dilation, part.rows.start * stride[0] - padding[0], -padding[1]]


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [tensor.float() if tensor.element_size() < 4 else tensor for tensor in tensors]


def convolve(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, *geometry: Sequence[int]
) -> Tensor:
    dtype = input.dtype
    input, offset, weight, bias, mask = _widened(input, offset, weight.contiguous(), bias, mask)
    result = bias[:, None, None].expand(len(input), -1, *offset.shape[2:]).clone(memory_format=torch.contiguous_format)
    for part in _parts(input, offset, weight):
        [columns] = _direct.forward("deform_columns", *_arguments(part, input, offset, mask, geometry))
        for target, matrices in zip(part.of_result(result), part.as_matrices(columns), strict=True):
            _add_products(target, part.of_weight(weight), matrices)
        del columns, matrices
    return result.to(dtype)


def gradients(
    wanted: Sequence[bool],
    grad: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor,
    *geometry: Sequence[int],
) -> list[Tensor]:
    """Those of the input, the offsets, the filters, the bias and the mask. One that is not wanted is empty."""
    dtype = input.dtype
    grad, input, offset, weight, mask = _widened(grad, input, offset, weight.contiguous(), mask)
    shapes = input.shape, offset.shape, weight.shape, weight.shape[:1], mask.shape
    results = [input.new_zeros(shape if wants else 0) for shape, wants in zip(shapes, wanted, strict=True)]
    of_input, of_offset, of_weight, of_bias, of_mask = results
    sampled = tuple(position for position, total in enumerate((of_input, of_offset, of_mask)) if total.numel())
    if wanted[3]:
        torch.sum(grad, (0, 2, 3), out=of_bias)

    def add(part: _Part) -> None:
        args, grads = _arguments(part, input, offset, mask, geometry), part.of_result(grad)
        if wanted[2]:
            [columns] = _direct.forward("deform_columns", *args)
            for each, matrices in zip(grads, part.as_matrices(columns), strict=True):
                _add_products(part.of_weight(of_weight), each, matrices.mT)
        else:
            columns = input.new_empty(*args[0].shape[:3], *part.taps, *args[1].shape[-2:])
        if sampled:
            # The columns' memory now holds their gradient.
            for each, matrices in zip(grads, part.as_matrices(columns), strict=True):
                _add_products(matrices, part.of_weight(weight).mT, each, beta=0)
            found = _direct.backward("deform_columns", columns, *args, wanted=sampled)
            for position, term in zip(sampled, found, strict=True):
                if position == 0:
                    part.of_input(of_input).add_(term)
                else:
                    (part.of_taps(of_offset, 2) if position == 1 else part.of_taps(of_mask)).add_(term)

    for part in _parts(input, offset, weight):
        add(part)
    return [result.to(dtype) for result in results]


def _add_products(targets: Tensor, lefts: Tensor, rights: Tensor, beta: int = 1) -> None:
    if len(targets) == 1:
        targets[0].addmm_(lefts[0], rights[0], beta=beta)
    else:
        targets.baddbmm_(lefts, rights, beta=beta)
