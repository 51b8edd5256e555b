"""A workload for each op besides roi_align, with its peer and its targets. The GPU check shares them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection import roi_heads

import patched
import peers
import workloads
from gatherfuse import ops
from measures import distance, have_same_bits
from workloads import IMAGE, ROI_ALIGN

Call = Callable[[], Sequence[Tensor]]
#: Ours, and the peer.
Calls = tuple[Call, Call]

PHOTO, RESIZED_PHOTO = (480, 640), (800, 1066)
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class Case:
    build: Callable[[torch.device], Calls]
    #: Of the relative error in the 2-norm. With 0 the bits must be the peer's. None if the peer does another job.
    tolerance: float | None = 1e-5
    #: The target, as a multiple of the peer's speed on 2 threads of a CPU.
    speedup: float | None = None
    #: The most memory that a call may take beyond its results.
    spare_mib: float = 16
    #: That limit on a GPU, where a scatter that sorts its taps has another.
    gpu_spare_mib: float | None = None
    #: The calls to time for each repeat that is asked for. Short ones need more.
    turns: int = 1

    def compare(self, results: Sequence[Tensor], oracles: Sequence[Tensor]) -> tuple[bool, str]:
        """Whether the results pass, and how near they are."""
        pairs = [pair for pair in zip(results, oracles, strict=True) if not have_same_bits(*pair)]
        if not pairs:
            return True, "identical bits"
        error = float(np.max([distance(*pair) for pair in pairs]))
        return bool(self.tolerance and error <= self.tolerance), f"error {error:.1e}"


def _tensors(device: torch.device, *arrays: np.ndarray) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays]


def _calls(ours: Callable[..., Any], peer: Callable[..., Any], *args: object) -> Calls:
    def call(function: Callable[..., Any]) -> Sequence[Tensor]:
        results = function(*args)
        return results if isinstance(results, tuple) else [results]

    return partial(call, ours), partial(call, peer)


def _both_ways(ours: Callable[..., Tensor], peer: Callable[..., Tensor], leaves: list[Tensor], *args: object) -> Calls:
    """Each function takes the leaves as a list. A call gives the output and their gradients."""
    with torch.no_grad():
        shape = ours(leaves, *args).shape
    [grad] = _tensors(leaves[0].device, np.random.default_rng(1).standard_normal(shape, np.float32))

    def call(function: Callable[..., Tensor], backward: Callable[..., Any] = torch.autograd.grad) -> Sequence[Tensor]:
        output = function([leaf.requires_grad_() for leaf in leaves], *args)
        return output.detach(), *backward(output, leaves, grad)

    return partial(call, ours), partial(call, peer)


def _match(device: torch.device, objects: int = 500) -> Calls:
    return _calls(ops.match_boxes, peers.match_boxes, *_tensors(device, *workloads.crowd(0, objects)), 0.7, 0.3, True)


def _label(device: torch.device) -> Calls:
    boxes = _tensors(device, *workloads.crowd())
    return _calls(ops.label_boxes, peers.label_boxes, *boxes, [0.3, 0.7], [0, -1, 1], True)


def _overlap(name: str, objects: int, device: torch.device) -> Calls:
    return _calls(getattr(ops, name), getattr(torchvision.ops, name), *_tensors(device, *workloads.crowd(0, objects)))


def _overlap_gradient(device: torch.device) -> Calls:
    rng = np.random.default_rng(0)
    boxes = _tensors(device, *(workloads.boxes(rng, count, IMAGE, (16, 600)) for count in (1000, 4000)))
    return _both_ways(
        lambda boxes: ops.generalized_box_iou(*boxes), lambda boxes: torchvision.ops.generalized_box_iou(*boxes), boxes
    )


def _pyramid(device: torch.device) -> Calls:
    levels, boxes = (_tensors(device, *arrays) for arrays in workloads.fpn())
    names = [str(stride) for stride in workloads.FPN_STRIDES]

    def pool(kind: Callable[..., Callable[..., Tensor]], levels: list[Tensor]) -> Tensor:
        return kind(names, 7, 2)(dict(zip(names, levels, strict=True)), boxes, [IMAGE] * len(boxes))

    return _both_ways(partial(pool, ops.MultiScaleRoIAlign), partial(pool, torchvision.ops.MultiScaleRoIAlign), levels)


def _wide_and_tall(device: torch.device) -> Calls:
    rng, images = np.random.default_rng(0), (IMAGE, IMAGE[::-1])
    maps = _tensors(device, *(rng.standard_normal((256, h // 8, w // 8), np.float32) for h, w in images))
    boxes = _tensors(device, *(workloads.boxes(rng, 512, image, (32, 448)) for image in images))
    return _both_ways(ops.roi_align, peers.roi_align_each, maps, boxes, 7, 1 / 8, 2)


def _byte_masks(rng: np.random.Generator, image: tuple[int, int]) -> np.ndarray:
    return rng.integers(0, 2, (100, *image), np.uint8)


def _byte_targets(device: torch.device) -> Calls:
    rng = np.random.default_rng(0)
    arrays = _byte_masks(rng, IMAGE), workloads.boxes(rng, 128, IMAGE, (32, 600)), rng.integers(0, 100, 128)
    return _calls(ops.mask_targets, roi_heads.project_masks_on_boxes, *_tensors(device, *arrays), 28)


def _paste(device: torch.device, threshold: float | None = None) -> Calls:
    def peer(*args: object) -> Any:
        pasted = roi_heads.paste_masks_in_image(*args)
        return pasted if threshold is None else pasted > threshold

    rng = np.random.default_rng(0)
    tensors = _tensors(device, rng.random((100, 1, 28, 28), np.float32), workloads.boxes(rng, 100, IMAGE, (32, 600)))
    return _calls(partial(ops.paste_masks_in_image, threshold=threshold), peer, *tensors, IMAGE)


def _resize_masks(device: torch.device) -> Calls:
    [masks] = _tensors(device, _byte_masks(np.random.default_rng(0), PHOTO))
    return _calls(ops.resize_masks, peers.resize_masks, masks, RESIZED_PHOTO)


def _resize_pad(device: torch.device) -> Calls:
    rng, canvas = np.random.default_rng(0), (1088, 1088)
    images = _tensors(device, *(rng.integers(0, 256, (3, *size), np.uint8) for size in [PHOTO, PHOTO[::-1]] * 2))
    sizes = [RESIZED_PHOTO, RESIZED_PHOTO[::-1]] * 2
    ours, peer = partial(ops.resize_pad, size_divisible=32), partial(peers.resize_pad, canvas=canvas)
    return _calls(ours, peer, images, sizes, MEAN, STD)


def _leaves_first(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda leaves, *args: function(*leaves, *args)


def _warp(channels: int, has_backward: bool, device: torch.device, mode: str = "bilinear") -> Calls:
    features, grid = workloads.warp()
    tensors = _tensors(device, np.ascontiguousarray(features[:, :channels]), grid)
    return _sample(tensors, has_backward, mode)


def _warp_one_pixel(device: torch.device) -> Calls:
    """The worst case of a scatter. On a GPU it should take at most three times as long as `warp`."""
    features, grid = workloads.warp()
    return _sample(_tensors(device, features, np.full_like(grid, 0.3)), True, "bilinear")


def _warp_volume(mode: str, device: torch.device) -> Calls:
    rng, line = np.random.default_rng(0), np.linspace(-1, 1, 32)
    grid = np.stack(np.meshgrid(line, line, line, indexing="ij")[::-1], -1) + rng.normal(0, 0.05, (2, 32, 32, 32, 3))
    volume = rng.standard_normal((2, 32, 32, 32, 32), np.float32)
    return _sample(_tensors(device, volume, grid.astype(np.float32)), True, mode)


def _sample(tensors: list[Tensor], has_backward: bool, mode: str) -> Calls:
    ours, peer, options = ops.grid_sample, functional.grid_sample, (mode, "zeros", False)
    if has_backward:
        return _both_ways(_leaves_first(ours), _leaves_first(peer), tensors, *options)
    return _calls(ours, peer, *tensors, *options)


def _deformable(device: torch.device) -> Calls:
    value, shapes, locations, weights = _tensors(device, *workloads.deformable())
    starts = shapes.prod(1).cumsum(0) - shapes.prod(1)

    def attend(function: Callable[..., Tensor], leaves: list[Tensor]) -> Tensor:
        return function(leaves[0], shapes, starts, *leaves[1:])

    ours, peer = partial(attend, ops.ms_deform_attn), partial(attend, peers.ms_deform_attn)
    return _both_ways(ours, peer, [value, locations, weights])


def _regions(name: str, channels: int, *options: object, device: torch.device) -> Calls:
    """The features and boxes of the `box` workload."""
    box = ROI_ALIGN["box"]
    features, rois, _ = replace(box, shape=(2, channels, 100, 168), output_size=(1, 1)).arrays()
    is_rotated = name == "roi_align_rotated"
    if is_rotated:
        degrees = np.random.default_rng(0).uniform(-180, 180, (len(rois), 1)).astype(np.float32)
        rois = np.hstack([rois[:, :1], (rois[:, 1:3] + rois[:, 3:]) / 2, rois[:, 3:] - rois[:, 1:3], degrees])
    ours, peer = (_leaves_first(getattr(owner, name)) for owner in (ops, peers if is_rotated else torchvision.ops))
    input, boxes = _tensors(device, features, rois)
    return _both_ways(ours, peer, [input], boxes, 7, box.spatial_scale, *options)


_scattering = partial(Case, spare_mib=32, gpu_spare_mib=128)

CASES = {
    # With its 2.05 MiB of labels, a match stays under 16 MiB.
    "crowd_match": Case(_match, 0, 25, 13.9),
    # torchvision would need 45 GiB, so the peer is our own crowd_match.
    "crowd_match_5000": Case(lambda device: (_match(device, 5000)[0], _match(device)[0]), None, 1 / 12, 13.9),
    "crowd_label": Case(_label, 0),
    "crowd_iou": Case(partial(_overlap, "box_iou", 500), 0, 15),
    "giou": Case(partial(_overlap, "generalized_box_iou", 100)),
    "diou": Case(partial(_overlap, "distance_box_iou", 100)),
    "ciou": Case(partial(_overlap, "complete_box_iou", 100)),
    "giou_gradient": Case(_overlap_gradient),
    "fpn": Case(_pyramid, speedup=10, spare_mib=32),
    "wide_and_tall": Case(_wide_and_tall, spare_mib=32),
    "byte_targets": Case(_byte_targets),
    "paste": Case(_paste, speedup=2),
    # A pixel within rounding of the threshold may fall on either side.
    "paste_binary": Case(partial(_paste, threshold=0.5), 3e-3),
    "resize_masks": Case(_resize_masks, 0),
    "resize_pad": Case(_resize_pad),
    "deformable": _scattering(_deformable, speedup=5),
    "warp_forward": Case(partial(_warp, 64, False), speedup=1.5, turns=3),
    "warp": _scattering(partial(_warp, 64, True), speedup=1.5, turns=3),
    "warp_rgb_forward": Case(partial(_warp, 3, False), speedup=1, turns=30),
    "warp_rgb": _scattering(partial(_warp, 3, True), speedup=1, turns=30),
    "warp_one_pixel": _scattering(_warp_one_pixel),
    "warp_nearest": _scattering(partial(_warp, 64, True, mode="nearest")),
    "warp_bicubic": _scattering(partial(_warp, 64, True, mode="bicubic")),
    "warp_3d": _scattering(partial(_warp_volume, "bilinear")),
    "warp_3d_nearest": _scattering(partial(_warp_volume, "nearest")),
    "rotated": _scattering(lambda device: _regions("roi_align_rotated", 256, 2, device=device)),
    # As torchvision does, it keeps the position of each maximum, which takes 49 MiB.
    "roi_pool": Case(
        lambda device: _regions("roi_pool", 256, device=device), spare_mib=49 + 32, gpu_spare_mib=49 + 128
    ),
    "ps_roi_align": _scattering(lambda device: _regions("ps_roi_align", 490, 2, device=device)),
    **{name: _scattering(build, speedup=1, turns=3) for name, build in patched.BACKWARDS.items()},
    **{name: _scattering(build, speedup=3) for name, build in patched.DEFORMABLE.items()},
    **{name: _scattering(build, turns=3) for name, build in patched.FORWARDS.items()},
}
