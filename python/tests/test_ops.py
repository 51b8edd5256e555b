"""`gatherfuse.ops` beside torchvision."""

import itertools
import pickle
import weakref

import numpy as np
import pytest
import torch
import torchvision
from torch.testing import assert_close

from gatherfuse import _launch, _registry
from gatherfuse._workloads.measures import distance
from gatherfuse.ops import RoIAlign, roi_align
from support import counting, pooled_both_ways, scene, signature

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (roi_align, torchvision.ops.roi_align),
        (RoIAlign, torchvision.ops.RoIAlign),
        (RoIAlign.forward, torchvision.ops.RoIAlign.forward),
    ],
)
def test_signatures_are_torchvisions(ours, theirs):
    assert signature(ours) == signature(theirs)


@pytest.mark.parametrize("size", [3, (2, 4), [2, 4], np.int64(3), torch.Size([2, 4]), np.array([2, 4])])
@pytest.mark.parametrize("scale", [1, np.float32(0.5), torch.tensor(0.5)])
def test_takes_the_options_that_torchvision_takes(size, scale):
    input, rois = scene()
    assert_close(roi_align(input, rois, size, scale), torchvision.ops.roi_align(input, rois, size, scale))


@pytest.mark.parametrize("kind", [list, tuple])
def test_boxes_as_a_list(kind):
    input, rois = scene(shape=(3, 5, 12, 14))
    boxes = kind([rois[:2, 1:], rois[:0, 1:], rois[2:, 1:]])
    assert_close(roi_align(input, boxes, 3), torchvision.ops.roi_align(input, boxes, 3))


def test_bfloat16_boxes_in_a_list_reach_every_image():
    input = torch.arange(300.0).reshape(300, 1, 1, 1)
    assert torch.equal(roi_align(input, [torch.zeros(1, 4, dtype=torch.bfloat16)] * 300, 1), input)


def test_module_matches_prints_pickles_and_traces():
    args, options = scene(), ((2, 3), 0.5, 2, True)
    ours, theirs = RoIAlign(*options), torchvision.ops.RoIAlign(*options)
    assert repr(ours) == repr(theirs)
    for module in (ours, pickle.loads(pickle.dumps(ours)), torch.fx.symbolic_trace(ours)):
        assert_close(module(*args), theirs(*args))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x[:, 1::2, 2:, ::3],
        lambda x: x.transpose(2, 3),
        lambda x: x[:1].expand(2, -1, -1, -1),
        torch._neg_view,
    ],
)
def test_strides_do_not_change_the_bits(view):
    input, rois = scene()
    input = view(input)
    grad = torch.randn(1, input.shape[1], 3, 1).expand(len(rois), -1, -1, 2)
    strided = pooled_both_ways(roi_align, input, rois.T.contiguous().T, grad, 1.0)
    assert_close(strided, pooled_both_ways(roi_align, input.contiguous(), rois, grad.contiguous(), 1.0), rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "box_dtype"), list(itertools.product([torch.float32, torch.bfloat16], repeat=2)))
def test_autocast_gives_torchvisions_type_and_values(dtype, box_dtype):
    input, rois = scene()
    args = (input.to(dtype), rois.to(box_dtype), torch.randn(6, 5, 3, 3).to(dtype), 1.0)
    with torch.autocast("cpu"):
        assert_close(pooled_both_ways(roi_align, *args), pooled_both_ways(torchvision.ops.roi_align, *args))


def test_boxes_get_no_gradient():
    input, rois = scene()
    with counting() as grown:
        roi_align(input, rois.requires_grad_(), 2).sum().backward()
    assert rois.grad is None
    assert grown["roi_align_backward"] == 0


def test_the_graph_does_not_keep_the_features():
    leaf, rois = scene()
    features = leaf.requires_grad_() + 1
    storage, output = weakref.ref(features.untyped_storage()), roi_align(features, rois, 2)
    del features
    assert storage() is None
    output.relu_().sum().backward()
    assert leaf.grad.any()


def test_a_box_that_is_not_finite_gives_zeros():
    input, rois = scene()
    expected = roi_align(input, rois, 2)
    rois[1, 2], rois[4, 3], expected[[1, 4]] = torch.nan, -torch.inf, 0
    assert torch.equal(roi_align(input, rois, 2), expected)


def test_unfused_matches_within_its_budget_and_refuses_beyond_it():
    input, rois = scene()
    grad, args = torch.randn(6, 5, 3, 3), [input, rois, (3, 3), 1.0, -1, False]
    output, gradient = pooled_both_ways(roi_align, input, rois, grad, 1.0)
    assert_close(_launch.launch(_registry.OPS["roi_align"], args, budget=2**24), [output])
    assert_close(_launch.launch(_registry.OPS["roi_align_backward"], [grad, *args], budget=2**24), [gradient])
    with pytest.raises(MemoryError, match="the budget is 1000"):
        _launch.launch(_registry.OPS["roi_align"], args, budget=1000)


def test_compilations_stop_growing_over_200_shapes():
    torch.use_deterministic_algorithms(True)
    modes = [torch.enable_grad, torch.no_grad, torch.inference_mode]
    settings = list(itertools.product((7, 14), FLOATS, (False, True), modes))

    def step(number):
        bins, dtype, is_autocast, mode = settings[number % len(settings)]
        channels = (1, 3, 16, 64)[number // len(settings) % 4] if number < 192 else 100 + number
        input, rois = scene(number % 23, (1 + number % 3, channels, 5 + number % 17, 6 + number // 4), dtype)
        with mode(), torch.autocast("cpu", enabled=is_autocast):
            output = roi_align(input.requires_grad_(), rois, bins, 1.0, number % 3)
        if output.requires_grad:
            output.sum().backward()
            assert input.grad.isfinite().all()
        oracle = torchvision.ops.roi_align(input.detach().double(), rois.double(), bins, 1.0, number % 3)
        assert output.dtype == dtype
        assert not oracle.any() or distance(output.detach(), oracle) < max(torch.finfo(dtype).eps, 1e-4)

    with counting() as first:
        for number in range(200):
            step(number)
    print(f"{first['compilations']} compilations in 200 shapes")
    assert first["compilations"] <= 2 * len(FLOATS) * 4

    # Once each type has met a wide channel axis, with few boxes and with many, new sizes compile nothing.
    for dtype, boxes in itertools.product(FLOATS, (1, 22)):
        roi_align(*scene(boxes, (1, 64, 30, 30), dtype), 7, 1.0, 2)
    for number in range(200, 248):
        step(number)
    with counting() as later:
        for number in range(248, 344):
            step(number)
    assert (later["roi_align"], later["compilations"]) == (96, 0)
