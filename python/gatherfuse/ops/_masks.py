"""Instance masks: their training targets, their resizing, and pasting predictions into the image."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import as_pair, check_tensor
from .._registry import OPS

_mask_targets = OPS["mask_targets"].overload()
_paste_masks = OPS["paste_masks"].overload()
_paste_binary_masks = OPS["paste_binary_masks"].overload()
_paste_aligned_masks = OPS["paste_aligned_masks"].overload()
_resize_masks = OPS["resize_masks"].overload()


def mask_targets(
    masks: Tensor, boxes: Tensor, matched: Tensor, output_size: int | Sequence[int], aligned: bool = False
) -> Tensor:
    """Each box's part of its matched mask, as torchvision's `project_masks_on_boxes`, with no float copy of the masks.

    Args:
        masks: The ground truth of one image, `[G, H, W]`, usually uint8 or bool.
        boxes: `[K, 4]` floats, as (x1, y1, x2, y2).
        matched: The mask of each box, `[K]` in int64.
        output_size: The bins down and across a box, or one number for both.
        aligned: Whether pixel centres lie at half-integer coordinates, as in detectron2.

    Returns:
        `[K, *output_size]` of the boxes' type, with no gradient.
    """
    for name, value in (("masks", masks), ("boxes", boxes), ("matched", matched)):
        check_tensor(name, value)
    if masks.dim() != 3:
        raise ValueError(f"`masks` has shape {list(masks.shape)}, but must be [G, H, W]")
    targets: Tensor = _mask_targets(masks.unsqueeze(1), boxes, matched, as_pair(output_size), aligned)
    return targets.squeeze(1)


def paste_masks_in_image(
    masks: Tensor, boxes: Tensor, img_shape: Sequence[int], padding: int = 1, *, threshold: float | None = None
) -> Tensor:
    """Stretches each mask over its box in an image of zeros, as torchvision's function of this name does.

    Args:
        masks: `[K, 1, M, M]` probabilities.
        boxes: `[K, 4]`, as (x1, y1, x2, y2). One that is outside the image, or not finite, gives zeros. They get
            no gradient.
        img_shape: The image's height and width.
        padding: The zeros around each mask. Its box grows to match.
        threshold: If given, the result is whether each pixel is above it. The floats are then never stored.

    Returns:
        `[K, 1, *img_shape]`, of the masks' type or bool.
    """
    check_tensor("masks", masks)
    check_tensor("boxes", boxes)
    # A GPU would report this late.
    if padding < 0:
        raise ValueError(f"`padding` is {padding}, but may not be negative")
    args = (masks, boxes.detach(), as_pair(img_shape), padding)
    pasted: Tensor = _paste_masks(*args) if threshold is None else _paste_binary_masks(*args, threshold)
    return pasted


def paste_aligned_masks(
    masks: Tensor, boxes: Tensor, image_shape: Sequence[int], threshold: float = 0.5, *, crop: bool = False
) -> Tensor:
    """Samples each mask at the centre of each pixel of an image, as detectron2's `paste_masks_in_image` does.

    Args:
        masks: `[K, MH, MW]` probabilities. Each fades to zero around its box.
        boxes: `[K, 4]`, as (x1, y1, x2, y2).
        image_shape: The image's height and width.
        threshold: The probability that a pixel must reach.
        crop: Whether only the pixels under a box or next to it are sampled, as detectron2 does on the CPU.

    Returns:
        `[K, *image_shape]` in bool.
    """
    check_tensor("masks", masks)
    check_tensor("boxes", boxes)
    pasted: Tensor = _paste_aligned_masks(masks, boxes, as_pair(image_shape), threshold, crop)
    return pasted


def resize_masks(masks: Tensor, size: int | Sequence[int]) -> Tensor:
    """Resizes `[G, H, W]` uint8 or bool masks to their nearest pixels, with the bytes of torchvision's detectors.

    Returns:
        `[G, *size]`, of the masks' type.
    """
    check_tensor("masks", masks)
    is_bool = masks.dtype == torch.bool
    resized: Tensor = _resize_masks(masks.view(torch.uint8) if is_bool else masks, as_pair(size))
    # Any byte but 0 is true, and PIL stores 255.
    return resized.clamp_max_(1).view(torch.bool) if is_bool else resized
