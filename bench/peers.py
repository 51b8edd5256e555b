"""What users run today, where torchvision has no one function for it. These are also the oracles."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf

import torch
import torchvision
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection._utils import Matcher


def match_boxes(gt: Tensor, anchors: Tensor, high: float, low: float, allow_low_quality_matches: bool) -> Tensor:
    matches: Tensor = Matcher(high, low, allow_low_quality_matches)(torchvision.ops.box_iou(gt, anchors))
    return matches


def label_boxes(
    gt: Tensor, anchors: Tensor, thresholds: Sequence[float], labels: Sequence[int], allow_low_quality_matches: bool
) -> tuple[Tensor, Tensor]:
    """The steps of detectron2's `pairwise_iou` and `Matcher`."""
    shared, union = torchvision.ops.boxes._box_inter_union(gt, anchors)
    quality = torch.where(shared > 0, shared / union, 0)
    values, matches = quality.max(0)
    found = torch.ones_like(matches, dtype=torch.int8)
    for label, (low, high) in zip(labels, pairwise([-inf, *thresholds, inf]), strict=True):
        found[(values >= low) & (values < high)] = label
    if allow_low_quality_matches:
        found[(quality == quality.amax(1, keepdim=True)).any(0)] = 1
    return matches, found


def resize_pad(
    images: Sequence[Tensor],
    sizes: Sequence[Sequence[int]],
    mean: Sequence[float],
    std: Sequence[float],
    canvas: Sequence[int],
) -> tuple[Tensor, Tensor]:
    dtype, device = torch.promote_types(images[0].dtype, torch.float32), images[0].device
    shift, scale = (torch.tensor(values, dtype=dtype, device=device)[:, None, None] for values in (mean, std))
    resized = [
        (functional.interpolate(image[None].to(dtype), size, mode="bilinear")[0] - shift) / scale
        for image, size in zip(images, sizes, strict=True)
    ]
    pads = [functional.pad(image, (0, canvas[1] - image.shape[2], 0, canvas[0] - image.shape[1])) for image in resized]
    mask = torch.ones(len(images), *canvas, dtype=torch.bool, device=device)
    for image_mask, (height, width) in zip(mask, sizes, strict=True):
        image_mask[:height, :width] = False
    return torch.stack(pads), mask


def resize_masks(masks: Tensor, size: Sequence[int]) -> Tensor:
    """As torchvision's `_resize_image_and_masks` does it."""
    resized: Tensor = functional.interpolate(masks[:, None].float(), size)[:, 0].byte()
    return resized


def roi_align_each(maps: Sequence[Tensor], boxes: Sequence[Tensor], *options: object) -> Tensor:
    """One call for each image."""
    pairs = zip(maps, boxes, strict=True)
    return torch.cat([torchvision.ops.roi_align(features.unsqueeze(0), [part], *options) for features, part in pairs])
