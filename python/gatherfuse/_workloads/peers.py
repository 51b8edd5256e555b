"""What users run today, where torchvision has no one function for it. These are also the oracles."""

from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise
from math import inf
from operator import attrgetter

import torch
from torch import Tensor
from torch.nn import functional

from .case import Function


def vision(name: str) -> Function:
    """A function or class of torchvision, which is imported only when this is called."""
    find = attrgetter(name)
    return lambda *args: find(import_module("torchvision"))(*args)


def match_boxes(gt: Tensor, anchors: Tensor, high: float, low: float, allow_low_quality_matches: bool) -> Tensor:
    matcher = vision("models.detection._utils.Matcher")(high, low, allow_low_quality_matches)
    matches: Tensor = matcher(vision("ops.box_iou")(gt, anchors))
    return matches


def label_boxes(
    gt: Tensor, anchors: Tensor, thresholds: Sequence[float], labels: Sequence[int], allow_low_quality_matches: bool
) -> tuple[Tensor, Tensor]:
    """The steps of detectron2's `pairwise_iou` and `Matcher`."""
    shared, union = vision("ops.boxes._box_inter_union")(gt, anchors)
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
    return torch.cat([vision("ops.roi_align")(features.unsqueeze(0), [part], *options) for features, part in pairs])


def roi_align_assigned(
    levels: Sequence[Tensor], rois: Tensor, size: int, assigned: Tensor, scales: Sequence[float], ratio: int
) -> Tensor:
    """One call for each level, as in detectron2's `ROIPooler`."""
    pooled = levels[0].new_zeros(len(rois), levels[0].shape[1], size, size)
    for number, (level, scale) in enumerate(zip(levels, scales, strict=True)):
        [rows] = (assigned == number).nonzero(as_tuple=True)
        pooled[rows] = vision("ops.roi_align")(level, rois[rows], size, scale, ratio)
    return pooled


def paste_aligned_masks(masks: Tensor, boxes: Tensor, image: Sequence[int]) -> Tensor:
    """As detectron2 does it on a GPU."""
    rows, columns = (torch.arange(side, device=masks.device) + 0.5 for side in image)
    left, top, right, bottom = boxes.T[..., None, None]
    x, y = (columns - left) / (right - left) * 2 - 1, (rows[:, None] - top) / (bottom - top) * 2 - 1
    grid = torch.stack(torch.broadcast_tensors(x, y), 3)
    return functional.grid_sample(masks[:, None], grid, align_corners=False)[:, 0] >= 0.5


def ms_deform_attn(value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """The formulation that Deformable DETR and transformers fall back on: one `grid_sample` for each level."""
    (images, _, heads, channels), queries = value.shape, locations.shape[1]
    grids, samples = 2 * locations - 1, []
    for level, ((height, width), start) in enumerate(zip(shapes.tolist(), starts.tolist(), strict=True)):
        maps = value[:, start : start + height * width].permute(0, 2, 3, 1).reshape(-1, channels, height, width)
        grid = grids[:, :, :, level].transpose(1, 2).flatten(0, 1)
        samples.append(functional.grid_sample(maps, grid, align_corners=False))
    weights = weights.transpose(1, 2).reshape(images * heads, 1, queries, -1)
    output = (torch.stack(samples, -2).flatten(-2) * weights).sum(-1)
    return output.view(images, heads * channels, queries).transpose(1, 2).contiguous()


def roi_align_rotated(input: Tensor, rois: Tensor, size: int, scale: float, ratio: int) -> Tensor:
    """By `grid_sample`, one image at a time. `ratio` is positive, and `rois` are in the order of their images."""
    height, width = input.shape[2:]
    x, y, box_width, box_height = (rois[:, 1:5] * scale).T[..., None, None]
    angle = rois[:, 5, None, None].double().deg2rad()
    cosine, sine = angle.cos().to(rois.dtype), angle.sin().to(rois.dtype)
    steps = (torch.arange(size * ratio, dtype=rois.dtype, device=rois.device) + 0.5) / (size * ratio) - 0.5
    u, v = steps * box_width, steps[:, None] * box_height
    x, y = v * sine + u * cosine + x, v * cosine - u * sine + y
    is_inside = (x >= -0.5) & (x <= width + 0.5) & (y >= -0.5) & (y <= height + 0.5)
    grid, pooled = torch.stack([2 * x / width - 1, 2 * y / height - 1], -1), []
    for image, features in enumerate(input):
        rows = rois[:, 0] == image
        samples = functional.grid_sample(features[None], grid[rows].flatten(0, 1)[None], "bilinear", "border", False)
        samples = samples[0].unflatten(1, (-1, size * ratio)).transpose(0, 1) * is_inside[rows, None]
        pooled.append(functional.avg_pool2d(samples, ratio))
    return torch.cat(pooled)
