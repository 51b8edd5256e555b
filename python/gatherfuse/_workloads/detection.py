"""The workloads of the ops of detectors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from .. import ops
from . import data, peers
from .case import Case, Function
from .peers import vision

FEATURES, VOLUME = (4, 64, 128, 128), (4, 32, 32, 32, 32)
IOUS = {"iou": "box_iou", "giou": "generalized_box_iou", "diou": "distance_box_iou", "ciou": "complete_box_iou"}


def op(name: str, make: Function, tolerance: float = 1e-5) -> Case:
    """For an op that torchvision has."""
    return Case(getattr(ops, name), vision(f"ops.{name}"), make, tolerance)


def _pool_pyramid(module: Function, levels: Sequence[Tensor], boxes: Sequence[Tensor]) -> Any:
    names = [str(stride) for stride in data.FPN_STRIDES]
    return module(names, 7, 2)(dict(zip(names, levels, strict=True)), boxes, [data.IMAGE] * len(boxes))


def _resize_pad(images: Any, sizes: Any, mean: Any, std: Any, canvas: Any) -> Any:
    return ops.resize_pad(images, sizes, mean, std, pad_to=canvas)


def _match(objects: int) -> Case:
    return Case(ops.match_boxes, peers.match_boxes, lambda shrink: (*data.crowd(objects, shrink), 0.7, 0.3, True), 0)


def _warp(shape: Sequence[int], mode: str = "bilinear") -> Case:
    return Case(ops.grid_sample, functional.grid_sample, partial(data.warp, shape, mode))


_paste = vision("models.detection.roi_heads.paste_masks_in_image")

CASES = {
    **{name: op("roi_align", make) for name, make in data.ROI_ALIGN.items()},
    "byte_targets": Case(
        ops.mask_targets, vision("models.detection.roi_heads.project_masks_on_boxes"), data.byte_targets
    ),
    "wide_and_tall": Case(ops.roi_align, peers.roi_align_each, data.wide_and_tall),
    "fpn": Case(
        partial(_pool_pyramid, ops.MultiScaleRoIAlign),
        partial(_pool_pyramid, vision("ops.MultiScaleRoIAlign")),
        data.pyramid,
    ),
    "fpn_assigned": Case(ops.multi_scale_roi_align_assigned, peers.roi_align_assigned, data.assigned_pyramid),
    "rotated": Case(ops.roi_align_rotated, peers.roi_align_rotated, data.rotated),
    "roi_pool": op("roi_pool", lambda shrink: data.BOX(shrink)[:4]),
    "ps_roi_align": op("ps_roi_align", data.position_sensitive),
    "crowd": _match(500),
    "crowd_5000": _match(5000),
    "crowd_label": Case(
        ops.label_boxes, peers.label_boxes, lambda shrink: (*data.crowd(500, shrink), [0.3, 0.7], [0, -1, 1], True), 0
    ),
    "crowd_iou": op("box_iou", partial(data.crowd, 500), 0),
    **{short: op(name, partial(data.overlaps, 100)) for short, name in IOUS.items()},
    "giou_gradient": op("generalized_box_iou", partial(data.pairs, (), (1000, 4000))),
    **{f"queries_{short}": op(name, partial(data.pairs, (16,), (900, 100))) for short, name in IOUS.items()},
    # Masks are pasted at inference, so in full there is no gradient.
    "paste": Case(ops.paste_masks_in_image, _paste, lambda shrink: data.detections(shrink, 1, has_gradient=shrink > 1)),
    # A pixel within rounding of the threshold may fall on either side.
    "paste_binary": Case(
        partial(ops.paste_masks_in_image, threshold=0.5),
        lambda *args: _paste(*args) > 0.5,
        lambda shrink: data.detections(shrink, 1),
        3e-3,
    ),
    "paste_aligned": Case(ops.paste_aligned_masks, peers.paste_aligned_masks, data.detections, 3e-3),
    "resize_masks": Case(ops.resize_masks, peers.resize_masks, data.photo_masks, 0),
    "resize_pad": Case(_resize_pad, peers.resize_pad, data.photos),
    "deformable": Case(ops.ms_deform_attn, peers.ms_deform_attn, data.deformable),
    "warp": _warp(FEATURES),
    "warp_rgb": _warp((4, 3, 128, 128)),
    "warp_one_pixel": Case(ops.grid_sample, functional.grid_sample, partial(data.hot_pixel, FEATURES)),
    "warp_nearest": _warp(FEATURES, "nearest"),
    "warp_bicubic": _warp(FEATURES, "bicubic"),
    "volume": _warp(VOLUME),
    "volume_nearest": _warp(VOLUME, "nearest"),
}
