"""Deformable convolution."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _chunked
from .._arguments import as_pair, check_tensor
from .._eligible import FLOATS
from .._private import is_in_forward_mode, is_in_torch_func
from .._registry import OPS

_whole = OPS["deform_conv2d"].overload()


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps move by given offsets, as `torchvision.ops.deform_conv2d` does.

    Tensors may have any strides. If their float types differ, as under autocast, they are read as the widest.

    Args:
        input: `[N, C, H, W]`.
        offset: `[N, 2 * G * KH * KW, OH, OW]`: how far each tap moves, as (y, x), for each of G groups of channels.
        weight: `[O, C / groups, KH, KW]`.
        bias: `[O]`.
        stride: From one output pixel to the next, down and across, or one number for both.
        padding: The zeros at both ends of each axis.
        dilation: From one tap to the next.
        mask: `[N, G * KH * KW, OH, OW]`, the factor of each sample.

    Returns:
        A contiguous `[N, O, OH, OW]` tensor of the input's type.
    """
    dtype = None
    for name, value in (("input", input), ("offset", offset), ("weight", weight), ("bias", bias), ("mask", mask)):
        if value is not None or name not in ("bias", "mask"):
            check_tensor(name, value)
            assert value is not None
            if value.dtype not in FLOATS:
                raise TypeError(f"`{name}` is {value.dtype}, but must hold floats")
            if value.device != input.device:
                raise ValueError(f"`{name}` is on {value.device}, but `input` is on {input.device}")
            dtype = torch.promote_types(dtype or value.dtype, value.dtype)
    geometry = [list(as_pair(pair)) for pair in (stride, padding, dilation)]
    if problem := misfit(input, offset, weight, bias, mask, *geometry):
        raise ValueError(problem)
    bias = weight.new_zeros(weight.shape[0]) if bias is None else bias
    tensors = [tensor.to(dtype) for tensor in (input, offset, weight, bias, no_mask(offset) if mask is None else mask)]
    result: Tensor = (_whole if is_in_forward_mode() or is_in_torch_func() else _in_parts)(*tensors, *geometry)
    return result.to(input.dtype)


def no_mask(offset: Tensor) -> Tensor:
    return offset.new_empty(offset.shape[0], 0, *offset.shape[2:])


def misfit(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None, *geometry: Sequence[int]
) -> str | None:
    """What is wrong with the shapes and the options, if anything is."""
    for name, pair, least in zip(("stride", "padding", "dilation"), geometry, (1, 0, 1), strict=True):
        if len(pair) != 2 or min(pair) < least:
            return f"`{name}` is {list(pair)}, but must be two numbers of at least {least}"
    for name, tensor in (("input", input), ("offset", offset), ("weight", weight)):
        if tensor.dim() != 4 or any(size == 0 for size in tensor.shape[1:]):
            return f"`{name}` has shape {list(tensor.shape)}, but must have 4 axes, and only the first may be empty"
    (images, channels), (filters, per_group, tall, wide) = input.shape[:2], weight.shape
    if channels % per_group or filters % (channels // per_group):
        return f"`weight` has shape {list(weight.shape)}, which makes no whole groups of {channels} channels"
    sides = [
        (side + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for side, taps, stride, padding, dilation in zip(input.shape[2:], (tall, wide), *geometry, strict=True)
    ]
    groups = offset.shape[1] // (2 * tall * wide)
    if not groups or channels % groups or list(offset.shape) != [images, groups * 2 * tall * wide, *sides]:
        expected = f"[{images}, {2 * tall * wide} * G, {sides[0]}, {sides[1]}], for a G that divides {channels}"
        return f"`offset` has shape {list(offset.shape)}, but must be {expected}"
    for name, given, shape in (("bias", bias, [filters]), ("mask", mask, [images, groups * tall * wide, *sides])):
        if given is not None and list(given.shape) != shape:
            return f"`{name}` has shape {list(given.shape)}, but must be {shape}"
    return None


# These are ops so that torch.compile does not unroll their loops.
@torch.library.custom_op("gatherfuse_chunked::deform_conv2d", mutates_args=())
def _in_parts(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    return _chunked.convolve(input, offset, weight, bias, mask, stride, padding, dilation)


@torch.library.custom_op("gatherfuse_chunked::deform_conv2d_backward", mutates_args=())
def _gradients_in_parts(
    wanted: Sequence[bool],
    grad: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[Tensor]:
    return _chunked.gradients(wanted, grad, input, offset, weight, mask, stride, padding, dilation)


@_in_parts.register_fake
def _fake_result(input: Tensor, offset: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return input.new_empty(input.shape[0], weight.shape[0], *offset.shape[2:])


@_gradients_in_parts.register_fake
def _fake_gradients(wanted: Sequence[bool], grad: Tensor, *args: Any) -> list[Tensor]:
    input, offset, weight, mask = args[:4]
    shapes = input.shape, offset.shape, weight.shape, weight.shape[:1], mask.shape
    return [input.new_empty(shape if wants else 0) for shape, wants in zip(shapes, wanted, strict=True)]


def _keep(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.geometry = inputs[5:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    tensors, wanted = ctx.saved_tensors, ctx.needs_input_grad[:5]
    if torch.is_grad_enabled():
        # The kernel that does it all is slower, but its gradients have derivatives of their own. A view keeps
        # the paths between the tensors out of them.
        tensors = [tensor.view_as(tensor) for tensor in tensors]
        asking = [tensor for tensor, wants in zip(tensors, wanted, strict=True) if wants]
        found = iter(torch.autograd.grad(_whole(*tensors, *ctx.geometry), asking, grad, create_graph=True))
        return *(next(found) if wants else None for wants in wanted), None, None, None
    results = _gradients_in_parts(wanted, grad, *tensors[:3], tensors[4], *ctx.geometry)
    return *(result if wants else None for result, wants in zip(results, wanted, strict=True)), None, None, None


_in_parts.register_autograd(_backward, setup_context=_keep)
