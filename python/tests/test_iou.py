"""The `box_iou` family beside torchvision."""

from math import inf

import pytest
import torch
import torchvision
from torch.testing import assert_close

from gatherfuse import ops
from gatherfuse._workloads.measures import distance, have_same_bits
from samples import INVERTED, NOT_A_BOX
from support import IOU_FAMILY, gradients, random_boxes, signature, tied_boxes

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
ODD = [NOT_A_BOX, INVERTED, (0.0, 0.0, inf, 2.0), (-inf, -inf, inf, inf), (0.0, 0.0, -0.0, 1.0), (0, 0, 1e-30, 1e-12)]
each_function = pytest.mark.parametrize("name", IOU_FAMILY)


def pair(name):
    return getattr(ops, name), getattr(torchvision.ops, name)


def mixed_boxes(count, dtype):
    return torch.cat([random_boxes(count, side=5, dtype=dtype), tied_boxes(count, ODD).to(dtype)])


@each_function
def test_signatures_begin_as_torchvisions(name):
    ours, theirs = map(signature, pair(name))
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_box_iou_has_torchvisions_bits(dtype, fmt):
    boxes = mixed_boxes(40, dtype), mixed_boxes(151, dtype)
    assert have_same_bits(ops.box_iou(*boxes, fmt), torchvision.ops.box_iou(*boxes, fmt))


@pytest.mark.parametrize("name", IOU_FAMILY[1:])
@pytest.mark.parametrize("dtype", FLOATS)
def test_values(name, dtype):
    boxes, (ours, theirs) = (mixed_boxes(40, dtype), mixed_boxes(151, dtype)), pair(name)
    tolerance = 1e-12 if dtype == torch.float64 else 1e-6
    assert_close(ours(*boxes), theirs(*boxes), rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("name", IOU_FAMILY[2:])
def test_eps(name):
    boxes, (ours, theirs) = (random_boxes(4, side=2), random_boxes(5, side=2)), pair(name)
    assert_close(ours(*boxes, eps=0.5), theirs(*boxes, eps=0.5))


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.int64, torch.int64),
        (torch.int32, torch.int32),
        (torch.int16, torch.int16),
        (torch.int32, torch.int64),
        (torch.int64, torch.float32),
        (torch.float32, torch.float16),
        (torch.float16, torch.bfloat16),
        (torch.float32, torch.float64),
    ],
)
def test_integers_and_mixed_types(dtypes):
    boxes = [random_boxes(30).round().to(dtype) for dtype in dtypes]
    assert have_same_bits(ops.box_iou(*boxes), torchvision.ops.box_iou(*boxes))
    for ours, theirs in map(pair, IOU_FAMILY[1:]):
        assert_close(ours(*boxes), theirs(*boxes), rtol=1e-6, atol=1e-6)


@each_function
@pytest.mark.parametrize(
    "counts", [((2, 3), (2, 5)), ((2, 1, 3), (4, 5)), ((3,), (2, 5)), ((0, 3), (0, 5)), ((0,), (5,)), ((2, 3), (2, 0))]
)
def test_batches_broadcast_and_may_be_empty(name, counts):
    boxes = [random_boxes(*count, dtype=torch.float64) for count in counts]
    assert_close(*(gradients(lambda boxes, f=function: f(*boxes), boxes) for function in pair(name)))


@each_function
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_gradients_with_ties(name, dtype, tolerance):
    grown = torch.tensor([0, 0, 1, 1])
    boxes = [torch.cat([random_boxes(count, side=5), tied_boxes(count) + grown]).to(dtype) for count in (20, 45)]
    ours, theirs = (gradients(lambda boxes, f=function: f(*boxes), boxes) for function in pair(name))
    assert max(map(distance, ours, theirs)) <= tolerance


@pytest.mark.parametrize("fmt", ["xywh", "cxcywh"])
def test_gradients_in_other_formats(fmt):
    boxes = [random_boxes(count, dtype=torch.float64) for count in (7, 9)]
    assert_close(*(gradients(lambda boxes, f=function: f(*boxes, fmt), boxes) for function in pair("box_iou")))


def test_one_argument_alone_may_need_a_gradient():
    predicted, truth = random_boxes(7).requires_grad_(), random_boxes(9).half()
    ours, theirs = (torch.autograd.grad(f(truth, predicted).sum(), predicted) for f in pair("generalized_box_iou"))
    assert_close(ours, theirs)


def test_plus_one_counts_the_last_pixel():
    boxes = random_boxes(7).round(), random_boxes(9).round()
    grown = (part + torch.tensor([0, 0, 1, 1]) for part in boxes)
    assert torch.equal(ops.box_iou(*boxes, plus_one=True), torchvision.ops.box_iou(*grown))
