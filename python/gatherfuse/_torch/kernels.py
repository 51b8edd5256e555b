"""What runs under torch's own ops in deterministic mode: generated backwards, for stock's forwards.

Each function takes the op and its arguments, and gives the result or the reason to leave the call to stock.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from .. import _direct
from .._eligible import FLOATS, ODD_ARGUMENTS
from .._op import Shaped
from ..ops._interpolation import kernel_call
from ..ops._sampling import KERNELS, PADDINGS

# In the order in which ATen numbers them.
MODES, PADDING_MODES = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
_NO_REDUCTION, _MEAN = 0, 1
_FEW_CHANNELS = 32


def _gives_channels_last(op: Any, *args: Any) -> bool:
    """Whether the op declares such a result. Compiled code relies on what it declares."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if not any(tensor.dim() > 3 and 0 < tensor.stride(1) < max(tensor.stride()[2:]) for tensor in tensors):
        return False

    def on_meta(arg: Any) -> Any:
        is_tensor = isinstance(arg, Tensor)
        return torch.empty_strided(arg.shape, arg.stride(), dtype=arg.dtype, device="meta") if is_tensor else arg

    try:
        return not op(*map(on_meta, args)).is_contiguous()
    except NotImplementedError:
        # It declares nothing.
        return False


def _volume_shape(shape: Sequence[int], rank: int) -> list[int]:
    """`[N, C, D, H, W]`, for a shape with `rank` spatial axes that may have no batch."""
    return [*[1, *shape[:-rank]][-2:], *[1] * (3 - rank), *shape[-rank:]]


def _as_volume(tensor: Tensor, rank: int) -> Tensor:
    return tensor.view(_volume_shape(tensor.shape, rank))


def _are_alike(grad: Tensor, input: Tensor, rank: int) -> bool:
    """Whether these are the floats of one batch, or of one member of it."""
    return (
        grad.dtype == input.dtype in FLOATS
        and grad.dim() - rank in (1, 2)
        and grad.shape[:-rank] == input.shape[:-rank]
    )


def _plane_gradients(name: str, grad: Tensor, shape: Sequence[int], *args: Any, is_last: bool = False) -> Tensor:
    """For a kernel that treats each channel of an input of this shape by itself."""
    given = shape
    if shape[1] < _FEW_CHANNELS and not is_last and grad.is_contiguous():
        # The batch fills the vectors that the channels cannot. No bit changes.
        planes = shape[0] * shape[1]
        grad, given = grad.view(1, planes, *grad.shape[2:]), [1, planes, *shape[2:]]
    return _direct.backward(name, grad, Shaped(given, grad.dtype), *args, channels_last=is_last)[0].view(shape)


def _volume_gradient(name: str, rank: int, grad: Tensor, input: Tensor, *options: Any, is_last: bool) -> Tensor | str:
    """For a kernel that takes a volume, the sizes of its result, and options."""
    if not _are_alike(grad, input, rank):
        return ODD_ARGUMENTS
    grad, shape = _as_volume(grad, rank), _volume_shape(input.shape, rank)
    return _plane_gradients(name, grad, shape, list(grad.shape[2:]), *options, is_last=is_last).view(input.shape)


def interpolation_backward(mode: str, antialias: bool, op: Any, *args: Any) -> Tensor | str:
    grad, size, shape, align_corners, *scales = args
    if grad.dtype not in FLOATS or list(grad.shape) != [*shape[:2], *size]:
        return ODD_ARGUMENTS
    scales += [None] * (len(size) - len(scales))
    is_last = _gives_channels_last(op, *args)
    name, options = kernel_call(mode, antialias, shape[2:], size, scales, align_corners, grad.is_cpu)
    if mode == "linear":
        return _plane_gradients(name, grad.unsqueeze(2), [*shape[:2], 1, shape[2]], *options).squeeze(2)
    return _plane_gradients(name, grad, shape, *options, is_last=is_last)


def adaptive_avg_pool_backward(rank: int, op: Any, grad: Tensor, input: Tensor) -> Tensor | str:
    if not _are_alike(grad, input, rank):
        return ODD_ARGUMENTS
    is_last, batch = _gives_channels_last(op, grad, input), [1] * (rank + 2 - input.dim())
    args = grad.view(*batch, *grad.shape), [*batch, *input.shape], list(grad.shape[-rank:])
    return _plane_gradients(f"adaptive_avg_pool{rank}d", *args, is_last=is_last).view(input.shape)


def avg_pool3d_backward(op: Any, *args: Any) -> Tensor | str:
    grad, input, kernel_size, stride, padding, _, count_include_pad, divisor = args
    window = ([*sizes] * (3 // len(sizes)) for sizes in (kernel_size, stride or kernel_size, padding))
    options = (*window, count_include_pad, divisor or 0)
    return _volume_gradient("avg_pool", 3, grad, input, *options, is_last=_gives_channels_last(op, *args))


def max_pool_backward(rank: int, op: Any, *args: Any) -> Tensor | str:
    """For every kind, since they all end with the indices of the maxima."""
    grad, input, *_, indices = args
    if not (_are_alike(grad, input, rank) and indices.shape == grad.shape and indices.dtype == torch.int64):
        return ODD_ARGUMENTS
    # Each row is dense in the result, since clearing it takes most of the time.
    is_last, (images, channels, *sides) = _gives_channels_last(op, *args), _volume_shape(input.shape, rank)
    shape = images, channels, 1, prod(grad.shape[-rank:])
    grad, indices = grad.reshape(shape), indices.reshape(shape)
    if is_last:
        rows = Shaped([images, 1, prod(sides) * channels], input.dtype)
        [result] = _direct.backward("take_maxima", grad.movedim(1, 3), rows, indices.movedim(1, 3), True)
        return result.view(images, prod(sides), channels).mT.view(input.shape)
    rows = Shaped([images, channels, prod(sides)], input.dtype)
    return _direct.backward("take_maxima", grad, rows, indices, False)[0].view(input.shape)


def pad_backward(reflection: bool, op: Any, grad: Tensor, input: Tensor, padding: Sequence[int]) -> Tensor | str:
    if grad.is_complex() and grad.dtype == input.dtype:
        real, imaginary = (pad_backward(reflection, op, part, input.real, padding) for part in (grad.real, grad.imag))
        return real if isinstance(real, str) else torch.complex(real, imaginary)  # type: ignore[arg-type]
    rank, is_last = len(padding) // 2, _gives_channels_last(op, grad, input, padding)
    left, top, front = [*padding[::2], 0, 0][:3]
    return _volume_gradient("pad_edges", rank, grad, input, front, top, left, reflection, is_last=is_last)


def grid_sampler_backward(
    op: Any, grad: Tensor, input: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, mask: list[bool]
) -> tuple[Tensor | None, Tensor] | str:
    name = KERNELS.get((MODES[mode], input.dim()))
    if not (name and grad.dtype == input.dtype == grid.dtype in FLOATS):
        return ODD_ARGUMENTS
    wanted = tuple(position for position in range(1 if MODES[mode] == "nearest" else 2) if mask[position])
    args = (input, grid, *PADDINGS[PADDING_MODES[padding]], align_corners)
    found = dict(zip(wanted, _direct.backward(name, grad, *args, wanted=wanted) if wanted else (), strict=True))
    if 1 not in found:
        # Stock gives this one even if it is not asked for.
        found[1] = grid.new_zeros(grid.shape) if mask[1] else grid.new_zeros(()).expand(grid.shape)
    return found.get(0), found[1]


def cudnn_grid_sampler_backward(op: Any, input: Tensor, grid: Tensor, grad: Tensor) -> Any:
    """cuDNN takes the bilinear samples with zeros padding and aligned corners. Its backward gives no alert."""
    return grid_sampler_backward(op, grad, input, grid, 0, 0, True, [True, True])


def nll_loss2d(
    op: Any, input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, ...] | str:
    """Here it is the forward's sum that does not repeat. Stock's backward does."""
    if reduction == _NO_REDUCTION:
        return ""
    are_images = input.dim() == 4 and target.shape == (input.shape[0], *input.shape[2:])
    fits = weight is None or (weight.dtype == input.dtype and weight.shape == input.shape[1:2])
    if not (are_images and fits and input.dtype in FLOATS and target.dtype == torch.int64):
        return ODD_ARGUMENTS
    weight = input.new_empty(0) if weight is None else weight
    try:
        loss, total_weight = _direct.forward("nll_loss", input, target, weight, ignore_index, reduction == _MEAN)
    except ValueError as error:
        if not input.is_cpu:
            raise
        raise IndexError(*error.args) from None
    if input.dtype == torch.float16 and reduction == _MEAN:
        # Stock's backward divides by the total. Where that has overflowed, its gradient is 0 and its loss says so.
        loss = loss.masked_fill(total_weight.isinf(), torch.nan)
    return loss, total_weight
