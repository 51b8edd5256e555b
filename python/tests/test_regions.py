"""`roi_pool` and `ps_roi_align` against torchvision, and `roi_align_rotated` against its formula."""

import math
from itertools import product
from math import inf, nan

import pytest
import torch
import torchvision
from torch.testing import assert_close

from gatherfuse import ops
from samples import rotated
from support import assert_near, assert_repeats, gradients, scene, signature

each_op = pytest.mark.parametrize("name", ["roi_pool", "ps_roi_align", "roi_align_rotated"])
each_float = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def pooled(function, input, *args):
    return gradients(lambda leaves: function(*leaves, *args), [input])


def problem(name, count=6, shape=(2, 12, 12, 14)):
    input, rois = scene(count, shape)
    return getattr(ops, name), input, rotated(rois, 33) if name == "roi_align_rotated" else rois


def rotated_by_formula(input, rois, size, scale, ratio):
    """One sample at a time, in float64."""
    height, width = input.shape[2:]
    weights = [[[[0.0] * width for _ in range(height)] for _ in range(size[0] * size[1])] for _ in rois]
    for (_, *box, degrees), bins in zip(rois.tolist(), weights, strict=True):
        centre_x, centre_y, across, down = (number * scale for number in box)
        rows, columns = (
            ratio if ratio > 0 else math.ceil(side / n) for side, n in zip((down, across), size, strict=True)
        )
        sine, cosine = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
        for p, q, i, j in product(*map(range, (*size, rows, columns))):
            v, u = ((p + (i + 0.5) / rows) / size[0] - 0.5) * down, ((q + (j + 0.5) / columns) / size[1] - 0.5) * across
            x, y = v * sine + u * cosine + centre_x - 0.5, v * cosine - u * sine + centre_y - 0.5
            if -1 <= x <= width and -1 <= y <= height:
                x, y = min(max(x, 0), width - 1), min(max(y, 0), height - 1)
                for row, column in product({math.floor(y), math.ceil(y)}, {math.floor(x), math.ceil(x)}):
                    bins[p * size[1] + q][row][column] += (1 - abs(y - row)) * (1 - abs(x - column)) / (rows * columns)
    weights = torch.tensor(weights, dtype=torch.float64)
    return torch.einsum("kbyx,kcyx->kcb", weights, input.double()[rois[:, 0].long()]).unflatten(2, size).to(input.dtype)


@pytest.mark.parametrize("name", ["roi_pool", "ps_roi_align"])
def test_torchvisions_signatures(name):
    assert signature(getattr(ops, name)) == signature(getattr(torchvision.ops, name))


@each_float
@pytest.mark.parametrize("channels", [3, 37])
def test_roi_pool_matches_torchvision_on_ties_halves_and_odd_boxes(dtype, channels):
    input, rois = scene(60, (2, channels, 12, 14), dtype)
    rois[:30] = (2 * rois[:30]).round() / 2
    rois[:5, 1:], rois[5, 1:] = rois[:5, [3, 4, 1, 2]], 90
    input[0], input[1, 0, ::2], input[1, 1, :6] = input[0].round(), nan, -inf
    for options in product([(2, 3), 7], (1.0, 0.6)):
        (output, gradient), oracles = (
            pooled(owner.roi_pool, input, rois, *options) for owner in (ops, torchvision.ops)
        )
        # torchvision starts its search at the lowest float32 in every type.
        assert torch.equal(output.clamp(min=torch.finfo(torch.float32).min), oracles[0])
        assert_near([gradient], oracles[1:])


@each_float
@pytest.mark.parametrize("ratio", [2, -1])
def test_ps_roi_align_matches_torchvision(dtype, ratio):
    for channels in (6, 6 * 37):
        input, rois = scene(30, (2, channels, 12, 14), dtype)
        boxes = [rois[rois[:, 0] == image, 1:] for image in range(2)]
        assert_near(*(pooled(owner.ps_roi_align, input, boxes, (2, 3), 0.7, ratio) for owner in (ops, torchvision.ops)))


@pytest.mark.parametrize("ratio", [2, -1])
def test_ps_roi_align_of_empty_and_reversed_boxes(ratio):
    input, rois = (
        torch.randn(1, 4, 9, 9),
        torch.tensor([[0.0, 2, 2, 2, 2], [0, 7, 1, 1, 6], [0, 8, 8, 1, 2], [0, 3, 3, 2, 8]]),
    )
    assert_close(
        *(pooled(owner.ps_roi_align, input, rois, 2, 1.0, ratio) for owner in (ops, torchvision.ops)), equal_nan=True
    )


@each_float
@pytest.mark.parametrize(("ratio", "channels"), [(2, 3), (-1, 37)])
def test_rotated_boxes_match_the_formula(dtype, ratio, channels):
    input, rois = scene(20, (2, channels, 12, 14), dtype)
    args = input, rotated(rois, torch.rand(20) * 900 - 450), (2, 3), 0.8, ratio
    assert_near(pooled(ops.roi_align_rotated, *args), pooled(rotated_by_formula, *args))


@pytest.mark.parametrize("ratio", [2, -1])
def test_boxes_at_0_and_90_degrees_are_upright_ones(ratio):
    def turned_back(input, boxes):
        return ops.roi_align_rotated(input, boxes, (3, 2), 0.8, ratio).rot90(1, (2, 3))

    input, rois = scene(20, dtype=torch.float64)
    upright = pooled(torchvision.ops.roi_align, input, rois, (2, 3), 0.8, ratio, True)
    assert_near(pooled(ops.roi_align_rotated, input, rotated(rois, 0), (2, 3), 0.8, ratio), upright)
    assert_near(pooled(turned_back, input, rotated(rois, 90)[:, [0, 1, 2, 4, 3, 5]]), upright)


def test_a_known_rotated_box_and_a_negative_one():
    ramp, boxes = torch.arange(8.0).expand(1, 1, 8, 8), torch.tensor([[4.0, 4, 4, 2, 90], [4, 4, -4, 2, 0]])
    assert_close(ops.roi_align_rotated(ramp, [boxes], 2)[:, 0], torch.tensor([[[3.0, 3], [4, 4]], [[0, 0], [0, 0]]]))


@each_op
def test_repeats(name):
    function, *args = problem(name, 200, (2, 72, 30, 40))
    assert_repeats(lambda: pooled(function, *args, 3))


@each_op
def test_a_box_that_is_not_finite_gives_zeros_and_no_gradient(name):
    function, input, rois = problem(name, 1)
    hostile = rois.repeat(3 * (rois.shape[1] - 1), 1)
    for row, (column, number) in zip(hostile, product(range(1, rois.shape[1]), (nan, inf, -inf)), strict=True):
        row[column] = number
    assert not any(result.any() for result in pooled(function, input, hostile, 2))
    assert torch.equal(function(input, torch.cat([hostile, rois]), 2)[-1:], function(input, rois, 2))


@each_op
def test_huge_boxes_and_none(name):
    function, input, rois = problem(name, 4)
    rois[:, 1:5] = torch.tensor([[-1e30, -1e30, 1e30, 1e30], [0, 0, 3e9, 3e9], [1e19, 2, 3, 4], [-3e38, 0, 3e38, 4]])
    options = () if name == "roi_pool" else (1.0, 2)
    assert all(result.isfinite().all() for result in pooled(function, input, rois, 2, *options))
    output, gradient = pooled(function, input, rois[:0], 2)
    assert len(output) == 0 and torch.equal(gradient, torch.zeros_like(input))


@each_op
def test_half_precision_is_rounded_once_even_under_autocast(name):
    function, input, rois = problem(name)
    with torch.autocast("cpu"):
        output = function(input.bfloat16(), rois, 2)
    assert_close(output, function(input.bfloat16().float(), rois, 2).bfloat16(), rtol=2**-7, atol=1e-7)


@each_op
def test_errors(name):
    function, input, rois = problem(name)
    with pytest.raises(AssertionError, match=rf"must be Tensor\[K, {rois.shape[1]}\]"):
        function(input, rois[:, 1:], 2)
    with pytest.raises(ValueError, match="`input`"):
        function(input[0], rois, 2)
    rois[3, 0] = 2
    with pytest.raises(ValueError, match="row 3 of `boxes` has image index 2"):
        function(input, rois, 2)


def test_ps_roi_align_needs_a_channel_for_each_bin():
    with pytest.raises(ValueError, match="`input` has 5 channels, which is no multiple of the 4 bins"):
        ops.ps_roi_align(*scene(), 2)
    with pytest.raises(ValueError, match="`output_size`"):
        ops.ps_roi_align(*scene(), (2, 2, 2))
