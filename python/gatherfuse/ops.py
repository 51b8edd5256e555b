"""Ops with torchvision's signatures, for CPU and CUDA tensors. Forward and backward give the same bits on every run."""

from collections.abc import Sequence

import torch
import torch.fx
from torch import Tensor

from . import _arguments, _registry

__all__ = ["RoIAlign", "roi_align"]

_roi_align = _registry.OPS["roi_align"].overload()


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Averages bilinear samples of each box over a grid of bins, as `torchvision.ops.roi_align` does.

    Args:
        input: The feature maps, `[N, C, H, W]`, of any float type and with any strides.
        boxes: `[K, 5]` rows of (image index, x1, y1, x2, y2), or a `[L, 4]` tensor for each image. They get no
            gradient. A box with a NaN or infinite coordinate gives zeros.
        output_size: The bins down and across a box, or one number for both.
        spatial_scale: From the boxes' coordinates to the feature maps'.
        sampling_ratio: The samples along each side of a bin; if not positive, one for each pixel that the side spans.
        aligned: Whether pixel centres lie at half-integer coordinates.

    Returns:
        A contiguous `[K, C, *output_size]` tensor of the input's type.
    """
    _arguments.check_tensor("input", input)
    rois, bins = _arguments.as_rois(boxes), _arguments.as_pair(output_size)
    pooled: Tensor = _roi_align(input, rois, bins, spatial_scale, sampling_ratio, aligned)
    return pooled


torch.fx.wrap("roi_align")


class RoIAlign(torch.nn.Module):
    """`roi_align` as a module."""

    def __init__(
        self, output_size: int | Sequence[int], spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
