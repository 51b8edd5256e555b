"""The functions of `torch.nn.functional` that turn away from their native ops in deterministic mode, while patched."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from .._eligible import FLOATS, RECORDING, device_obstacle, is_recording, odd_unless
from .._op import Shaped
from .._registry import OPS, backward_for
from .._stock import left
from ..ops._interpolation import AXES, NAMES, kernel_call, output_size

_aten = torch.ops.aten
_UPSAMPLING = {
    "linear": _aten.upsample_linear1d.default,
    "bilinear": _aten.upsample_bilinear2d.default,
    "bicubic": _aten.upsample_bicubic2d.default,
    "trilinear": _aten.upsample_trilinear3d.default,
}
_BACKWARDS = {name: backward_for(OPS[name], (0,)) for name in NAMES}
_overloads = {name: op.overload() for name, op in _BACKWARDS.items()}


def is_concerned(input: Any) -> bool:
    """If a subclass or a mode has a say, stock asks it, and it calls the patched function again."""
    return torch.are_deterministic_algorithms_enabled() and not has_torch_function_unary(input)


def _obstacle(input: Any) -> str | None:
    return RECORDING if is_recording() else device_obstacle(input)


class _CompiledUpsampling(torch.autograd.Function):
    """torch.compile would decompose the op first, and then differentiate that."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, mode: str, size: Sequence[int], align_corners: bool, scales: Any) -> Any:
        ctx.shape, ctx.mode, ctx.options = input.shape, mode, (size, scales, align_corners)
        return _UPSAMPLING[mode](input, size, align_corners, *scales)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        size, scales, align_corners = ctx.options
        name, options = kernel_call(ctx.mode, False, ctx.shape[2:], size, scales, align_corners, grad.is_cpu)
        shape = [*ctx.shape[:2], 1, ctx.shape[2]] if ctx.mode == "linear" else ctx.shape
        args = [grad.unsqueeze(2) if ctx.mode == "linear" else grad, Shaped(shape, grad.dtype), *options]
        return _overloads[name](*_BACKWARDS[name].to_dispatcher(args)).view(ctx.shape), None, None, None, None


def interpolate(stock: Callable[..., Tensor], input: Any, *options: Any) -> Any:
    size, scale_factor, mode, align_corners, recompute_scale_factor, antialias = options
    if not is_concerned(input) or antialias or mode not in _UPSAMPLING:
        return stock(input, *options)
    if reason := _obstacle(input) or odd_unless(input.dim() == AXES[mode] and input.dtype in FLOATS):
        return left(stock, reason)(input, *options)
    try:
        size, scales = output_size(input, size, scale_factor, recompute_scale_factor)
    except (TypeError, ValueError) as error:
        return left(stock, str(error))(input, *options)
    if torch.compiler.is_compiling():
        return _CompiledUpsampling.apply(input, mode, size, bool(align_corners), scales)  # type: ignore[no-untyped-call]
    return _UPSAMPLING[mode](input, size, bool(align_corners), *scales)


def pad(stock: Callable[..., Tensor], input: Any, pad: Any, mode: Any, value: Any) -> Any:
    if not is_concerned(input) or mode != "replicate":
        return stock(input, pad, mode, value)
    if reason := _obstacle(input) or odd_unless(input.dtype != torch.bool and not value):
        return left(stock, reason)(input, pad, mode, value)
    return _aten.pad.default(input, pad, mode)


def max_pool3d_with_indices(stock: Callable[..., Any], input: Any, *options: Any) -> Any:
    """Torch 2.16 turns away here too."""
    if not is_concerned(input):
        return stock(input, *options)
    if reason := _obstacle(input) or odd_unless(input.dtype in FLOATS):
        return left(stock, reason)(input, *options)
    kernel_size, stride, padding, dilation, ceil_mode, _ = options
    return _aten.max_pool3d_with_indices.default(input, kernel_size, stride or [], padding, dilation, ceil_mode)
