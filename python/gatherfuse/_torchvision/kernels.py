"""What runs under torchvision's own ops in deterministic mode.

Each function takes the op and its arguments, and gives the result or the reason to leave the call to stock.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import _chunked, _direct
from .._eligible import FLOATS, ODD_ARGUMENTS
from .._op import Shaped
from ..ops._deformable import misfit, no_mask


def _arguments(input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any) -> Any:
    """In our order, or the reason that there are none."""
    *numbers, groups, offset_groups, use_mask = options
    geometry = numbers[:2], numbers[2:4], numbers[4:]
    if problem := misfit(input, offset, weight, bias, mask if use_mask else None, *geometry):
        return problem
    mask = mask if use_mask else no_mask(offset)
    counts = input.shape[1] // weight.shape[1], offset.shape[1] // (2 * weight.shape[2] * weight.shape[3])
    tensors = [input, offset, weight, bias, mask]
    # The CPU's autocast leaves types that differ. CUDA's has made them all float32.
    is_mixed = len({tensor.dtype for tensor in tensors}) > 1
    allowed = FLOATS[:-1] if is_mixed else FLOATS
    if counts != (groups, offset_groups) or any(tensor.dtype not in allowed for tensor in tensors):
        return ODD_ARGUMENTS
    return *(tensor.float() if is_mixed else tensor for tensor in tensors), *geometry


def deform_conv2d(op: Any, *given: Any) -> Tensor | str:
    args = _arguments(*given)
    return args if isinstance(args, str) else _chunked.convolve(*args).to(given[0].dtype)


def deform_conv2d_backward(op: Any, grad: Tensor, *given: Any) -> Sequence[Tensor] | str:
    args, (_, _, _, mask, _, *_, use_mask) = _arguments(*given), given
    if isinstance(args, str):
        return args
    of_input, of_offset, of_weight, of_bias, of_mask = _chunked.gradients([True] * 5, grad, *args[:3], *args[4:])
    found = of_input, of_weight, of_offset, of_mask if use_mask else mask.new_zeros(mask.shape), of_bias
    return tuple(gradient.to(tensor.dtype) for gradient, tensor in zip(found, given, strict=False))


def ps_roi_pool_backward(op: Any, grad: Tensor, rois: Tensor, _: Tensor, scale: float, *sizes: int) -> Tensor | str:
    if not (grad.dtype == rois.dtype in FLOATS):
        return ODD_ARGUMENTS
    return _direct.backward("ps_roi_pool", grad, Shaped(sizes[2:], grad.dtype), rois, sizes[:2], scale, True)[0]
