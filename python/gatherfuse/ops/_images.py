"""From a list of images to a padded batch."""

from collections.abc import Sequence, Sized
from functools import reduce

import torch
from torch import Tensor

from .._arguments import as_pair, as_tensors
from .._registry import OPS

_resize_pad = OPS["resize_pad"].overload()


def resize_pad(
    images: Sequence[Tensor],
    sizes: Sequence[Sequence[int] | Tensor],
    mean: Sequence[float],
    std: Sequence[float],
    size_divisible: int = 1,
    pad_to: int | Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """Resizes each image, normalises it, and puts it in the top left corner of a batch of zeros, in one pass.

    The resizing is `interpolate(mode="bilinear", align_corners=False)`, without antialiasing.

    Args:
        images: A `[C, H, W]` tensor for each image, of any sizes and one type. Floats get a gradient.
        sizes: The new (height, width) of each image.
        mean: What to subtract from each channel, in the images' own units: bytes are not divided by 255.
        std: What to then divide each channel by, in the same units.
        size_divisible: The batch's height and width are rounded up to a multiple of this.
        pad_to: The batch's (height, width) before that rounding, in place of the least that holds every image.

    Returns:
        The `[B, C, height, width]` batch, in float32 unless the images are float64, and DETR's `[B, height, width]`
        mask, which is true on the padding.
    """
    images = as_tensors("images", images)
    # A GPU would report this and the sizes' mistakes late.
    if any(image.dim() == 3 and 0 in image.shape[1:] for image in images):
        raise ValueError("`images` holds an image with no pixels")
    sizes = [size.tolist() if isinstance(size, Tensor) else size for size in sizes]
    if len(sizes) != len(images) or not all(isinstance(size, Sized) and len(size) == 2 for size in sizes):
        raise ValueError(f"`sizes` is {sizes}, but must be a (height, width) for each of {len(images)} images")
    if any(side < 1 for size in sizes for side in size):
        raise ValueError(f"`sizes` is {sizes}, but every side must be at least 1")
    if size_divisible < 1:
        raise ValueError(f"`size_divisible` is {size_divisible}, but must be at least 1")
    heights, widths = [size[0] for size in sizes], [size[1] for size in sizes]
    least = (reduce(torch.sym_max, heights), reduce(torch.sym_max, widths))
    canvas = least if pad_to is None else as_pair(pad_to)
    if len(canvas) != 2 or canvas[0] < least[0] or canvas[1] < least[1]:
        raise ValueError(f"`pad_to` is {pad_to}, but must be a (height, width) of at least {least}")
    rounded = [(side + size_divisible - 1) // size_divisible * size_divisible for side in canvas]
    batch, mask = _resize_pad(images, heights, widths, list(mean), list(std), rounded)
    return batch, mask
