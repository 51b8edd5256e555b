"""`plan()` tells what a call then takes."""

import pickle
from itertools import accumulate

import pytest
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.profiler import profile
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_leaves, tree_map_only

from gatherfuse import ops, plan
from samples import SAMPLES, both_ways
from support import counting, random_boxes, scene

MIB = 2**20


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def peak_bytes(call):
    """Of torch's allocator, which gives a call all its memory but a little bookkeeping."""
    with profile(profile_memory=True) as profiler:
        call()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_plan_bounds_the_call_and_runs_nothing(name):
    function, *args = SAMPLES[name]()
    with counting() as grown:
        planned = plan(function, *args)
    assert grown.keys() <= {"compilations"}

    outputs = tree_leaves(function(*args))
    gradients = both_ways(function, *args)[len(outputs) :]
    assert planned.output_bytes == sum(output.nbytes for output in outputs)
    assert (planned.backward.output_bytes if planned.backward else 0) == sum(part.nbytes for part in gradients)
    total = planned.output_bytes + planned.kept_bytes + planned.workspace_bytes
    assert 0 <= total - peak_bytes(lambda: function(*args)) < MIB / 8

    from_shapes = plan(function, *tree_map_only(Tensor, lambda arg: arg.to("meta"), args))
    assert (from_shapes.output_bytes, from_shapes.workspace_bytes) == (planned.output_bytes, planned.workspace_bytes)
    with FakeTensorMode() as mode:
        assert plan(function, *tree_map_only(Tensor, mode.from_tensor, args)) == from_shapes
    assert plan(function, *args, device="cuda").output_bytes == planned.output_bytes


def test_the_backward_of_a_module():
    levels = {name: torch.randn(1, 64, side, side, requires_grad=True) for name, side in (("a", 64), ("b", 32))}
    pool, args = ops.MultiScaleRoIAlign(["a", "b"], 7, 2), (levels, [random_boxes(100, side=200)], [(256, 256)])
    planned, pooled = plan(pool, *args).backward, pool(*args)
    grad = torch.ones_like(pooled)
    peak = peak_bytes(lambda: torch.autograd.grad(pooled, list(levels.values()), grad))
    assert 0 <= planned.output_bytes + planned.workspace_bytes - peak < MIB / 8
    assert planned.backward is None


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_crowd_too_large_to_hold_unfused(device):
    planned = plan(ops.match_boxes, meta(5000, 4), meta(268569, 4), 0.7, 0.3, True, device=device)
    assert planned.output_bytes == 8 * 268569
    assert planned.output_bytes + planned.workspace_bytes < 16 * MIB
    assert planned.unfused_bytes >= 4 * 5000 * 268569
    assert planned.backward is None


def test_the_unfused_size_of_adaptive_sampling_needs_the_boxes():
    input, rois = scene()
    from_shapes = plan(ops.roi_align, input.to("meta"), rois.to("meta"), 2)
    assert (from_shapes.unfused_bytes, from_shapes.backward.unfused_bytes) == (None, None)
    assert plan(ops.roi_align, input.to("meta"), rois.to("meta"), 2, sampling_ratio=2).unfused_bytes > 0
    small, large = (plan(ops.roi_align, input, rois, 2, spatial_scale=scale) for scale in (1, 100))
    assert large.unfused_bytes > 10 * small.unfused_bytes
    assert large.backward.unfused_bytes > 10 * small.backward.unfused_bytes
    assert large.workspace_bytes == small.workspace_bytes


def test_integers_have_no_backward():
    assert plan(ops.box_iou, meta(3, 4, dtype=torch.int64), meta(5, 4, dtype=torch.int64)).backward is None
    assert plan(ops.box_iou, meta(3, 4), meta(5, 4)).backward.output_bytes == 4 * 4 * 8


def test_what_cannot_be_planned():
    with pytest.raises(ValueError, match="`op` launches 0 kernels"):
        plan(torch.relu, meta(3))
    with pytest.raises(ValueError, match="`anchors`"):
        plan(ops.match_boxes, meta(3, 4), meta(3, 5), 0.7, 0.3)
    with pytest.raises(ValueError, match="`device`"):
        plan(ops.box_iou, meta(3, 4), meta(3, 4), device="mps")


def test_a_wrapper_subclass_is_planned_from_its_shape():
    input, rois = scene()
    from_shapes = plan(ops.roi_align, input.to("meta"), rois.to("meta"), 2)
    assert plan(ops.roi_align, input, TwoTensor(rois, rois), 2) == from_shapes


def test_an_explanation_outlives_the_arguments_and_a_pickle():
    planned = plan(ops.box_iou, random_boxes(3), random_boxes(5))
    copy = pickle.loads(pickle.dumps(planned))
    assert (copy, copy.explanation) == (planned, planned.explanation)
    assert "launch 1" in planned.explanation
