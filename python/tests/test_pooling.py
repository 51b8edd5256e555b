"""Pooling from a feature pyramid and from a list of maps, beside torchvision."""

import pickle
import weakref
from math import nan

import pytest
import torch
import torchvision
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from gatherfuse._workloads import peers
from gatherfuse._workloads.measures import distance
from gatherfuse.ops import MultiScaleRoIAlign, multi_scale_roi_align, roi_align
from support import gradients, random_boxes, signature

IMAGE = (512, 640)
STRIDES = (4, 8, 16, 32)


def pyramid(strides=STRIDES, dtype=torch.float32, channels=3):
    return [torch.randn(2, channels, IMAGE[0] // stride, IMAGE[1] // stride, dtype=dtype) for stride in strides]


def proposals(dtype=torch.float32):
    """For two images: of every size, with some exactly between two levels, of no area, and inside out."""
    sides = torch.tensor([0, 1, 56, 111.99, 112, 223.99, 224, 447.99, 448, 896])
    squares = torch.stack([sides * 0, sides * 0, sides, sides], 1)
    odd = torch.tensor([(50, 9, 20, 300), (400, 300, 100, 20)])
    return [torch.cat([random_boxes(30, side=600) - 20, odd]).to(dtype), torch.cat([squares, squares + 8]).to(dtype)]


def through(kind, levels, boxes, *args, **options):
    maps = {"unused": levels[0][:1]} | {str(level): features for level, features in enumerate(levels)}
    return kind(list(maps)[1:], *args, **options)(maps, boxes, [(500, 640), (512, 300)])


def both(levels, boxes, *args, **options):
    kinds = (MultiScaleRoIAlign, torchvision.ops.MultiScaleRoIAlign)
    return [gradients(lambda x, kind=kind: through(kind, x, boxes, *args, **options), levels) for kind in kinds]


def test_the_module_has_torchvisions_signature_and_prints_and_pickles():
    theirs = torchvision.ops.MultiScaleRoIAlign
    assert signature(MultiScaleRoIAlign) == signature(theirs)
    assert signature(MultiScaleRoIAlign.forward) == signature(theirs.forward)
    assert repr(pickle.loads(pickle.dumps(MultiScaleRoIAlign(["a"], 7, 2)))) == repr(theirs(["a"], 7, 2))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("ratio", [2, -1])
@pytest.mark.parametrize("channels", [3, 40])
def test_a_pyramid_and_the_gradient_of_every_level(dtype, tolerance, ratio, channels):
    ours, theirs = both(pyramid(STRIDES, dtype, channels), proposals(dtype), (3, 4), ratio)
    assert max(distance(*pair) for pair in zip(ours, theirs, strict=True)) <= tolerance


@pytest.mark.parametrize("strides", [(8,), (8, 32), (16, 8), (8, 16, 16)], ids=["one", "gap", "reversed", "repeated"])
def test_odd_pyramids(strides):
    assert_close(*both(pyramid(strides, torch.float64), proposals(torch.float64), 2, 2))


def test_the_canonical_box():
    boxes = proposals(torch.float64)
    assert_close(*both(pyramid(dtype=torch.float64), boxes, 2, 2, canonical_scale=100, canonical_level=3))


@pytest.mark.parametrize("count", [0, 3])
def test_a_level_with_no_box_gets_a_zero_gradient(count):
    ours, theirs = both(pyramid(), [random_boxes(count, side=50), torch.empty(0, 4)], 2, 2)
    assert_close(ours, theirs)
    assert [bool(gradient.any()) for gradient in ours[1:]] == [count > 0, False, False, False]


def test_explicit_scales_and_aligned():
    def one_by_one(levels, rois, chosen):
        rows = zip(rois, chosen, strict=True)
        return torch.cat([roi_align(levels[at], roi[None], 3, 1 / STRIDES[at], 0, True) for roi, at in rows])

    sides = torch.tensor([500.0, 30, 250, 120, 60])
    rois = torch.stack([torch.arange(5) % 2, sides * 0 + 5, sides * 0 + 9, sides + 5, sides + 9], 1)
    levels, scales = pyramid(), [1 / stride for stride in STRIDES]
    ours = gradients(multi_scale_roi_align, levels, rois, 3, scales, 0, True)
    assert_close(ours, gradients(one_by_one, levels, rois, [3, 0, 2, 1, 0]))


def test_a_box_that_is_not_a_number_gives_zeros():
    pooled = multi_scale_roi_align(
        pyramid((4, 8)), torch.tensor([(0, 1, nan, 9, 9), (1, 1, 1, 9, 9)]), 2, [0.25, 0.125]
    )
    assert pooled.flatten(1).any(1).tolist() == [False, True]


def test_half_precision_features_with_float32_boxes():
    levels, boxes = pyramid(dtype=torch.bfloat16), proposals()
    with torch.autocast("cpu"):
        assert_close(*both(levels, boxes, 3, 2))


def test_only_some_levels_need_a_gradient_and_none_is_kept():
    frozen, leaf = pyramid((4, 8))
    features = leaf.requires_grad_() + 1
    storage = weakref.ref(features.untyped_storage())
    pooled = multi_scale_roi_align([frozen, features], proposals(), 2, [1 / 4, 1 / 8])
    del features
    assert storage() is None
    pooled.relu_().sum().backward()
    assert leaf.grad.any()


def test_second_derivatives_through_a_list():
    def pool(*levels):
        return multi_scale_roi_align(levels, [boxes], 2, [1 / 2, 1 / 4], canonical_scale=16)

    boxes = torch.tensor([(0, 1, 3, 4), (1, 0, 7, 6)], dtype=torch.float64)
    levels = [torch.randn(1, 2, side, side, dtype=torch.float64, requires_grad=True) for side in (4, 2)]
    assert gradcheck(pool, levels)
    assert gradgradcheck(lambda *levels: pool(*levels).square(), levels)


@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True)])
@pytest.mark.parametrize("channels", [1, 40])
def test_maps_of_different_sizes_need_no_padding(ratio, aligned, channels):
    maps = [torch.randn(channels, 9, 40), torch.randn(37, 11, channels).permute(2, 0, 1), torch.randn(channels, 1, 1)]
    args = ([random_boxes(count, side=60) - 5 for count in (20, 20, 3)], (3, 2), 0.5, ratio, aligned)
    ours = gradients(roi_align, maps, *args)
    assert max(map(distance, ours, gradients(peers.roi_align_each, maps, *args))) <= 1e-5
    assert torch.equal(roi_align(tuple(part[None] for part in maps), *args), ours[0])


def test_a_long_list_of_maps():
    maps = [torch.full((1, 1 + number % 5, 1 + number % 7), float(number)) for number in range(600)]
    assert roi_align(maps, [torch.zeros(1, 4)] * 600, 1).flatten().tolist() == list(range(600))
