"""Resizing of whole signals, images and volumes."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import check_tensor
from .._registry import OPS

AXES = {"linear": 3, "bilinear": 4, "bicubic": 4, "trilinear": 5}
NAMES = [f"interpolate_{name}" for name in ("bilinear", "bicubic", "trilinear", "antialiased")]
_overloads = {name: OPS[name].overload() for name in (*NAMES, "adaptive_avg_pool2d", "adaptive_avg_pool3d")}


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes signals, images or volumes, as `torch.nn.functional.interpolate` does.

    Args:
        input: `[N, C, W]`, `[N, C, H, W]` or `[N, C, D, H, W]`, of any float type and with any strides.
        size: The new sizes of the axes after `C`, or one number for all.
        scale_factor: What to multiply those axes by, in the place of `size`.
        mode: "linear", "bilinear" or "bicubic", or "trilinear", for those three shapes in turn; or "area" for any.
            "nearest" and "nearest-exact" are torch's own, which repeat.
        align_corners: Whether the centres of the outer pixels stay in place, and not their edges. None is false.
        recompute_scale_factor: Whether to place the pixels by the new sizes, and not by `scale_factor`.
        antialias: Whether to widen the filter as an image shrinks, in the bilinear and bicubic modes.

    Returns:
        A contiguous `[N, C, *size]` tensor of the input's type.
    """
    check_tensor("input", input)
    if mode in ("nearest", "nearest-exact"):
        options = (size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
        return torch.nn.functional.interpolate(input, *options).contiguous()
    axes = input.dim()
    if axes not in (3, 4, 5):
        raise ValueError(f"`input` has shape {list(input.shape)}, but must have 3, 4 or 5 axes")
    if mode != "area" and AXES.get(mode) != axes:
        modes = [*(name for name in AXES if AXES[name] == axes), "area", "nearest", "nearest-exact"]
        raise ValueError(f"`mode` is {mode!r}, but for {axes} axes must be one of {modes}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"`antialias` is for the bilinear and bicubic modes, but `mode` is {mode!r}")
    if mode == "area" and align_corners is not None:
        raise ValueError("`align_corners` must be None in the area mode")
    sizes, scales = output_size(input, size, scale_factor, recompute_scale_factor)
    if any(side <= 0 for side in (*input.shape[2:], *sizes)):
        raise ValueError(f"`input` is to go from {list(input.shape[2:])} to {sizes}, but sizes must be positive")

    if mode == "area":
        name, args = f"adaptive_avg_pool{max(axes - 2, 2)}d", [[1] * (axes == 3) + sizes]
    else:
        name, args = kernel_call(
            mode, antialias, input.shape[2:], sizes, scales, bool(align_corners), not input.is_cuda
        )
    resized: Tensor = _overloads[name](input.unsqueeze(2) if axes == 3 else input, *args)
    return resized.squeeze(2) if axes == 3 else resized


def output_size(input: Tensor, size: Any, scale_factor: Any, recompute: Any) -> tuple[list[Any], list[Any]]:
    """The new size of each spatial axis, and the scale factor that places its pixels or else None."""
    if (size is None) == (scale_factor is None):
        raise ValueError("exactly one of `size` and `scale_factor` must be given")
    if size is not None and recompute:
        raise ValueError("`recompute_scale_factor` has no meaning beside `size`")
    rank, given = input.dim() - 2, scale_factor if size is None else size
    each = list(given) if isinstance(given, (list, tuple)) else [given] * rank
    if len(each) != rank:
        raise ValueError(f"`{'scale_factor' if size is None else 'size'}` is {each}, but must have {rank} numbers")
    if size is not None:
        # Dynamo takes a NumPy integer for a tensor, which has no index.
        if not torch.compiler.is_compiling():
            each = [side if isinstance(side, torch.SymInt) else operator.index(side) for side in each]
        return each, [None] * rank
    scales = [float(scale) for scale in each]
    sizes = [torch.sym_int(side * scale) for side, scale in zip(input.shape[2:], scales, strict=True)]
    return sizes, [None] * rank if recompute else scales


def kernel_call(
    mode: str,
    antialias: bool,
    before: Sequence[int],
    after: Sequence[int],
    scales: Sequence[float | None],
    align_corners: bool,
    is_cpu: bool,
) -> tuple[str, list[Any]]:
    """The kernel's name, and its arguments after the input. A signal is an image of one row."""
    pitches = [1 / scale if scale and scale > 0 else 0.0 for scale in scales]
    if any(pitches):
        # Whatever the scale factor, torch's forwards may copy an axis whose size stays. Each device has its rule.
        kept = [old == new for old, new in zip(before, after, strict=True)]
        may_copy = (antialias or mode != "bicubic") if is_cpu else (all(kept) and not antialias)
        pitches = [0.0 if may_copy and is_kept else pitch for pitch, is_kept in zip(pitches, kept, strict=True)]
    if antialias:
        return "interpolate_antialiased", [list(after), align_corners, *pitches, mode == "bicubic"]
    if mode == "linear":
        return "interpolate_bilinear", [[1, *after], align_corners, 0.0, *pitches]
    return f"interpolate_{mode}", [list(after), align_corners, *pitches]
