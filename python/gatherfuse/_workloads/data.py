"""The arguments of the detection workloads. Each maker takes the number to divide its sizes by, which is 1 in full."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .case import Arguments

#: A COCO training image, after resizing and padding.
IMAGE = (800, 1344)
PHOTO, RESIZED_PHOTO = (480, 640), (800, 1066)
FPN_STRIDES = (4, 8, 16, 32)


def smaller(shrink: int, *sizes: int) -> list[int]:
    """None goes below 8, so batches and the channels of a photo stay."""
    return [max(size // shrink, min(size, 8)) for size in sizes]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape).requires_grad_()


def boxes(count: int, image: Sequence[float], sides: Sequence[float], shrink: int = 1) -> Tensor:
    """Clipped to the image, with a uniform centre, a log-uniform side and an aspect ratio from 1:2 to 2:1."""
    side = torch.empty(count).uniform_(*(math.log(side / shrink) for side in sides)).exp()
    stretch, size = torch.empty(count).uniform_(-0.35, 0.35).exp(), torch.tensor([image[1], image[0]])
    centre, half = torch.rand(count, 2) * size, torch.stack([side * stretch, side / stretch], 1) / 2
    return torch.cat([(centre - half).clamp(min=0), (centre + half).minimum(size)], 1)


@dataclass(frozen=True)
class RoiAlign:
    shape: Sequence[int]
    count: int
    #: The least and the greatest side of a box, in image pixels.
    sides: tuple[int, int]
    output_size: tuple[int, int]
    spatial_scale: float
    sampling_ratio: int
    aligned: bool
    #: Rows to take in the place of random ones.
    rois: Sequence[Sequence[float]] | None = None

    def __call__(self, shrink: int = 1) -> Arguments:
        images, (count, channels, *plane) = self.shape[0], smaller(shrink, self.count, *self.shape[1:])
        drawn = boxes(count, [side / self.spatial_scale for side in plane], self.sides, shrink)
        rois = torch.cat([torch.randint(images, (count, 1)).sort(0).values, drawn], 1)
        options = self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        return normal(images, channels, *plane), torch.tensor(self.rois) if self.rois else rois, *options


BOX = RoiAlign((2, 256, 100, 168), 1024, (32, 448), (7, 7), 1 / 8, 2, False)
ROI_ALIGN = {
    "box": BOX,  # R-CNN box head
    "mask": replace(BOX, count=256, output_size=(14, 14)),  # mask head
    "adaptive": replace(BOX, sampling_ratio=0, aligned=True),  # detectron2, d2go
    "yolo": RoiAlign((16, 128, 80, 80), 128, (16, 400), (28, 28), 1 / 8, -1, True),  # crops of YOLO features
    "one_box": RoiAlign((1, 256, 48, 64), 1, (96, 128), (48, 64), 1 / 32, -1, True),  # one RoI, large output
    "mask_targets": RoiAlign((16, 1, *IMAGE), 128, (32, 600), (28, 28), 1.0, -1, False),  # one channel
}


def rotated(shrink: int) -> Arguments:
    input, rois, _, scale, ratio, _ = BOX(shrink)
    starts, ends, degrees = rois[:, 1:3], rois[:, 3:], torch.empty(len(rois), 1).uniform_(-180, 180)
    return input, torch.cat([rois[:, :1], (starts + ends) / 2, ends - starts, degrees], 1), 7, scale, ratio


def position_sensitive(shrink: int) -> Arguments:
    """Ten channels for each bin, as in Light-Head R-CNN."""
    input, *rest, _ = BOX(shrink)
    return normal(2, 49 * (10 // shrink), *input.shape[2:]), *rest


def wide_and_tall(shrink: int) -> Arguments:
    channels, count, *plane = smaller(shrink, 256, 512, 100, 168)
    planes = plane, plane[::-1]
    regions = [boxes(count, [8 * side for side in plane], BOX.sides, shrink) for plane in planes]
    return [normal(channels, *plane) for plane in planes], regions, 7, 1 / 8, 2


def pyramid(shrink: int) -> Arguments:
    """The levels and the boxes of two images. These stay whole, so that every level has boxes."""
    levels = [normal(2, 256 // shrink**2, IMAGE[0] // stride, IMAGE[1] // stride) for stride in FPN_STRIDES]
    return levels, [boxes(512 // shrink, IMAGE, (16, 600)) for _ in range(2)]


def assigned_pyramid(shrink: int) -> Arguments:
    levels, each = pyramid(shrink)
    rois = torch.cat([torch.nn.functional.pad(part, (1, 0), value=image) for image, part in enumerate(each)])
    assigned = ((rois[:, 3:] - rois[:, 1:3]).prod(1).sqrt() / 56).log2().long().clamp(0, 3)
    return levels, rois, 7, assigned, [1 / stride for stride in FPN_STRIDES], 2


def crowd(objects: int, shrink: int = 1) -> tuple[Tensor, Tensor]:
    """A crowded image's ground truth, and its RPN's anchors, of which there are 268,569."""
    image, anchors, root = smaller(shrink, *IMAGE), [], torch.tensor([0.5, 1, 2]).sqrt()
    for stride in (*FPN_STRIDES, 64):
        centres = torch.cartesian_prod(*(torch.arange(0, side, stride) for side in image)).flip(1)[:, None]
        half = (torch.stack([1 / root, root], 1) * stride * 4).round()
        anchors.append(torch.cat([centres - half, centres + half], 2).flatten(0, 1))
    return boxes(objects // shrink**2, image, (8, 200)), torch.cat(anchors)


def overlaps(objects: int, shrink: int) -> Arguments:
    """In full there is no gradient, for which stock would keep every intermediate matrix."""
    return tuple(part.requires_grad_(shrink > 1) for part in crowd(objects, shrink))


def pairs(batch: Sequence[int], counts: Sequence[int], shrink: int) -> Arguments:
    drawn = (boxes(math.prod(batch) * count, IMAGE, (16, 600)) for count in smaller(shrink, *counts))
    return tuple(part.view(*batch, -1, 4).requires_grad_() for part in drawn)


def byte_targets(shrink: int) -> Arguments:
    masks, count, *image = smaller(shrink, 100, 128, *IMAGE)
    drawn = torch.randint(2, (masks, *image), dtype=torch.uint8)
    return drawn, boxes(count, image, (32, 600), shrink), torch.randint(masks, (count,)), 28


def detections(shrink: int, *channels: int, has_gradient: bool = False) -> Arguments:
    count, *image = smaller(shrink, 100, *IMAGE)
    masks = torch.rand(count, *channels, 28, 28).requires_grad_(has_gradient)
    return masks, boxes(count, image, (32, 600), shrink), image


def photo_masks(shrink: int) -> Arguments:
    return torch.randint(2, smaller(shrink, 100, *PHOTO), dtype=torch.uint8), smaller(shrink, *RESIZED_PHOTO)


def photos(shrink: int) -> Arguments:
    """Two wide and two tall. In full they are bytes, and otherwise floats, which have a gradient."""
    before, after = (smaller(shrink, *size) for size in (PHOTO, RESIZED_PHOTO))
    images = [torch.randint(256, (3, *size), dtype=torch.uint8) for size in [before, before[::-1]] * 2]
    images = [image.float().requires_grad_() for image in images] if shrink > 1 else images
    return images, [after, after[::-1]] * 2, (123.675, 116.28, 103.53), (58.395, 57.12, 57.375), [1088 // shrink] * 2


def warp(shape: Sequence[int], mode: str, shrink: int) -> Arguments:
    """Features, and a noisy flow field."""
    images, channels, *sides = smaller(shrink, *shape)
    identity = torch.stack(torch.meshgrid([torch.linspace(-1, 1, side) for side in sides], indexing="ij")[::-1], -1)
    grid = identity + 0.05 * torch.randn(images, *identity.shape)
    return normal(images, channels, *sides), grid.requires_grad_(), mode, "zeros", False


def hot_pixel(shape: Sequence[int], shrink: int) -> Arguments:
    """The worst case of a scatter: every point is the same."""
    input, grid, *options = warp(shape, "bilinear", shrink)
    return input, torch.full_like(grid, 0.3, requires_grad=True), *options


def deformable(shrink: int) -> Arguments:
    """One Deformable DETR encoder layer on two images of 640 x 640. Every pixel of every level is a query."""
    sides = [side // shrink for side in (80, 40, 20, 10)]
    lines = [(torch.arange(side) + 0.5) / side for side in sides]
    centres = torch.cat([torch.cartesian_prod(line, line).flip(1) for line in lines])
    shapes, points = torch.tensor([[side] * 2 for side in sides]), (2, len(centres), 8, 4, 4)
    locations = centres[:, None, None, None] + 2 * torch.randn(*points, 2) / shapes[:, None]
    # Exponentials over their sum are uniform on the simplex.
    draws, pixels = torch.empty(points).exponential_(), shapes.prod(1)
    weights = draws / draws.sum((3, 4), keepdim=True)
    starts = pixels.cumsum(0) - pixels
    return normal(*points[:3], 32), shapes, starts, locations.requires_grad_(), weights.requires_grad_()
