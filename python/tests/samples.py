"""A small call of each kernel that `gatherfuse.ops` reaches, for the tests that hold for all of them."""

from functools import partial
from math import nan

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gatherfuse import ops
from gatherfuse._registry import OPS
from gatherfuse._workloads import CASES
from support import IOU_FAMILY, random_boxes, scene, tied_boxes

FAR, NOT_A_BOX, INVERTED = (90.0, 90.0, 95.0, 95.0), (1.0, nan, 3.0, 3.0), (3.0, 1.0, 1.0, 3.0)


def _leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def _pairs(function, *batch):
    return function, *(random_boxes(*batch, count).requires_grad_() for count in (3, 5))


def _pyramid():
    levels, boxes = _leaves((2, 3, 16, 20), (2, 3, 8, 10), (2, 3, 4, 5)), [random_boxes(4, side=50)] * 2
    return partial(ops.multi_scale_roi_align, canonical_scale=32), levels, boxes, 2, [1 / 4, 1 / 8, 1 / 16], 2


def _assigned():
    _, levels, boxes, size, scales, ratio = _pyramid()
    assigned = torch.tensor([0, 2, 1, 3, 0, 0, 2, -1])
    return ops.multi_scale_roi_align_assigned, levels, boxes, size, assigned, scales, ratio, True


def _bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def _paste(**options):
    masks = torch.rand(3, 1, 4, 4, requires_grad=True)
    return partial(ops.paste_masks_in_image, **options), masks, random_boxes(3, side=12) - 2, (11, 13)


def _warp(mode, padding_mode, *sizes):
    input, grid = _leaves((2, 3, *sizes), (2, *[3, 2, 4][: len(sizes)], len(sizes)))
    return ops.grid_sample, input, grid, mode, padding_mode, False


def _resized(mode, *sizes, **options):
    return partial(ops.interpolate, mode=mode, **options), *_leaves((2, 3, *sizes)), (3, 7, 4)[-len(sizes) :]


def attention(shapes=((4, 5), (2, 3)), images=2, queries=7, heads=2, channels=3, dtype=torch.float32):
    """The arguments of `ms_deform_attn`, with some points outside."""
    shapes = torch.tensor(shapes)
    pixels, points = shapes.prod(1), (images, queries, heads, len(shapes), 3)
    value = torch.randn(images, int(pixels.sum()), heads, channels, dtype=dtype)
    locations, weights = torch.rand(*points, 2, dtype=dtype) * 1.4 - 0.2, torch.rand(points, dtype=dtype)
    return (
        value.requires_grad_(),
        shapes,
        pixels.cumsum(0) - pixels,
        locations.requires_grad_(),
        weights.requires_grad_(),
    )


def rotated(rois, degrees):
    """Upright boxes as (image, centre x, centre y, width, height, degrees)."""
    angles = torch.as_tensor(degrees, dtype=rois.dtype).expand(len(rois))[:, None]
    return torch.cat([rois[:, :1], (rois[:, 1:3] + rois[:, 3:]) / 2, rois[:, 3:] - rois[:, 1:3], angles], 1)


#: By the name of its kernel, what makes a function and its arguments.
SAMPLES = {
    "roi_align": lambda: (ops.roi_align, scene()[0].requires_grad_(), scene()[1], 2),
    "roi_align_list": lambda: (ops.roi_align, _leaves((3, 6, 14), (3, 12, 5)), scene()[1], (2, 3)),
    "multi_scale_roi_align": _pyramid,
    "multi_scale_roi_align_assigned": _assigned,
    "mask_targets": lambda: (ops.mask_targets, _bytes(3, 12, 14), random_boxes(4, side=10), torch.arange(4) % 3, 3),
    **{name: partial(_pairs, getattr(ops, name)) for name in IOU_FAMILY},
    **{f"batched_{name}": partial(_pairs, getattr(ops, name), 2) for name in IOU_FAMILY},
    "match_boxes": lambda: (ops.match_boxes, tied_boxes(5), tied_boxes(40), 0.7, 0.3, True),
    "label_boxes": lambda: (ops.label_boxes, tied_boxes(5), tied_boxes(40), [0.3, 0.7], [0, -1, 1], True),
    "paste_masks": _paste,
    "paste_binary_masks": partial(_paste, threshold=0.4),
    "paste_aligned_masks": lambda: (ops.paste_aligned_masks, torch.rand(3, 4, 5), random_boxes(3, side=12), (11, 13)),
    "resize_pad": lambda: (ops.resize_pad, _leaves((2, 4, 7), (2, 6, 3)), [(5, 9), (4, 2)], (1, 2), (3, 0.5), 4),
    "grid_sample": partial(_warp, "bilinear", "zeros", 5, 6),
    "grid_sample_nearest": partial(_warp, "nearest", "border", 5, 6),
    "grid_sample_bicubic": partial(_warp, "bicubic", "reflection", 5, 6),
    "grid_sample_3d": partial(_warp, "bilinear", "border", 4, 5, 6),
    "grid_sample_3d_nearest": partial(_warp, "nearest", "zeros", 4, 5, 6),
    "ms_deform_attn": lambda: (ops.ms_deform_attn, *attention()),
    "roi_align_rotated": lambda: (ops.roi_align_rotated, *_leaves((2, 5, 12, 14)), rotated(scene()[1], 25), 2, 1.0, 2),
    "roi_pool": lambda: (ops.roi_pool, *_leaves((2, 5, 12, 14)), scene()[1], (2, 3)),
    "ps_roi_align": lambda: (ops.ps_roi_align, *_leaves((2, 12, 12, 14)), scene()[1], (2, 3), 1.0, 2),
    "ps_roi_pool": lambda: (ops.ps_roi_pool, *_leaves((2, 12, 12, 14)), scene()[1], (2, 3)),
    "interpolate_bilinear": partial(_resized, "bilinear", 5, 6),
    "interpolate_bicubic": partial(_resized, "bicubic", 5, 6),
    "interpolate_trilinear": partial(_resized, "trilinear", 4, 5, 6),
    "interpolate_antialiased": partial(_resized, "bilinear", 5, 6, antialias=True),
    "adaptive_avg_pool2d": partial(_resized, "area", 5, 6),
    "adaptive_avg_pool3d": partial(_resized, "area", 4, 5, 6),
}


def _shrunk(case):
    return case.ours, *case.arguments(shrink=32)


# Any other op takes the workload of its name.
SAMPLES |= {
    name: partial(_shrunk, CASES[name]) for name in ops.__all__ if name in OPS and name in CASES and name not in SAMPLES
}


def tie_rich(seed):
    """Ground truth and anchors with duplicates and boxes of no area. By turns, also each kind of odd box."""
    torch.manual_seed(seed)
    odd_gt = [(), [FAR], [NOT_A_BOX], [INVERTED], (), [FAR, NOT_A_BOX, INVERTED], ()][seed % 7]
    odd_anchors = [(), [NOT_A_BOX], [INVERTED] * 3][seed % 3]
    gt, anchors = tied_boxes(1 + seed % 23, odd_gt), tied_boxes(1 + seed * 37 % 301, odd_anchors)
    # One with no area meets no anchor, which makes every anchor a match and hides all else.
    if seed % 4:
        gt[:, 2:] += 0.7
    return gt, anchors


class Recorder(TorchDispatchMode):
    """Keeps (op, arguments, results) for each call of one of our `torch.ops`."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **(kwargs or {}))
        if func.namespace == "gatherfuse":
            self.calls.append((func, args, results))
        return results


def both_ways(function, *args):
    """The results, then the gradient of each argument that asks for one, if a result has a gradient."""
    results = tree_leaves(function(*args))
    if not results[0].requires_grad:
        return results
    leaves = [arg for arg in tree_leaves(args) if isinstance(arg, Tensor) and arg.requires_grad]
    grad = torch.linspace(-1, 2, results[0].numel(), device=results[0].device).view(results[0].shape)
    return [*(result.detach() for result in results), *torch.autograd.grad(results[0], leaves, grad)]


def recorded(function, *args):
    with Recorder() as recorder:
        both_ways(function, *args)
    return recorder.calls
