"""`grid_sample` and `ms_deform_attn` against PyTorch."""

from functools import partial
from itertools import product
from math import inf, nan

import pytest
import torch
from torch.autograd import gradgradcheck
from torch.nn import functional
from torch.testing import assert_close

from gatherfuse import ops
from gatherfuse._workloads import peers
from samples import attention
from support import assert_near, assert_repeats, gradients, signature

PADDINGS = ("zeros", "border", "reflection")
each_mode = pytest.mark.parametrize(
    ("mode", "rank"), [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3), ("nearest", 3)]
)


def warp(rank, channels=3, sizes=(5, 9, 7), points=(3, 6, 11)):
    """An input, and a grid that is partly outside it."""
    return [torch.randn(2, channels, *sizes[-rank:]), torch.randn(2, *points[-rank:], rank)]


def sampled(function, tensors, *options):
    return gradients(lambda tensors: function(*tensors, *options), tensors)


def attended(function, value, shapes, starts, *points):
    return gradients(lambda leaves: function(leaves[0], shapes, starts, *leaves[1:]), [value, *points])


def test_grid_sample_has_torchs_signature():
    assert signature(ops.grid_sample) == signature(functional.grid_sample)


@each_mode
@pytest.mark.parametrize("channels", [3, 37])
def test_every_mode_matches_torch(mode, rank, channels):
    for options in product([mode], PADDINGS, (False, True)):
        single = warp(rank, channels)
        double = [tensor.double() for tensor in single]
        exact = sampled(functional.grid_sample, double, *options)
        oracles = sampled(functional.grid_sample, single, *options)
        assert_near(sampled(ops.grid_sample, single, *options), oracles, exact)
        if channels == 3:
            assert_near(sampled(ops.grid_sample, double, *options), exact)


@each_mode
@pytest.mark.parametrize("sizes", [(2, 4, 8), (3, 5, 9), (1, 1, 1)])
def test_points_on_centres_edges_and_ties_match_torch(mode, rank, sizes):
    input, grid = warp(rank, sizes=sizes, points=(3, 12, 11))
    tensors = [input.double(), torch.randint(-28, 29, grid.shape).double() / 8]
    for options in product([mode], PADDINGS, (False, True)):
        oracles = sampled(functional.grid_sample, tensors, *options)
        assert_close(sampled(ops.grid_sample, tensors, *options), oracles, rtol=1e-12, atol=1e-12, msg=str(options))


@each_mode
def test_hostile_points_stay_in_range_and_change_no_other(mode, rank):
    input, grid = warp(rank)
    hostile = grid.clone()
    hostile[0] = torch.tensor([nan, inf, -inf, 3e38, -3e38, 1e19, -(2.0**31), 0.1])[torch.randint(8, grid[0].shape)]
    for options in product([mode], PADDINGS, (False, True)):
        results, calm = (sampled(ops.grid_sample, [input, points], *options) for points in (hostile, grid))
        assert_close([result[1] for result in results], [result[1] for result in calm], rtol=0, atol=0)
        samples, to_input = results[0][0].movedim(0, -1), results[1]
        gives_nan = mode == "bicubic" or options[:2] == ("bilinear", "zeros")
        is_nan = ~hostile[0].isfinite().all(-1) & gives_nan
        assert torch.equal(samples.isnan().all(-1), is_nan) and samples[~is_nan].isfinite().all(), options
        assert to_input.isfinite().all(), options
        assert all(torch.equal(to_grid[0].isnan().any(-1), is_nan) for to_grid in results[2:]), options
        if options[1] == "zeros":
            assert not samples[(hostile[0] != 0.1).any(-1) & ~is_nan].any()


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_nans_are_where_pytorch_has_them(mode):
    values = torch.tensor([nan, inf, -inf, 0.1])
    tensors = [torch.randn(1, 3, 5, 6), torch.cartesian_prod(values, values)[None, None]]
    ours, theirs = (
        sampled(sample, tensors, mode, "zeros", False) for sample in (ops.grid_sample, functional.grid_sample)
    )
    assert_close(ours[::2], theirs[::2], equal_nan=True)


@each_mode
def test_grid_sample_repeats_with_many_points_on_one_pixel(mode, rank):
    input, grid = warp(rank, 37, (6, 30, 40), (3, 50, 60))
    grid[0] = 0.3
    assert_repeats(lambda: sampled(ops.grid_sample, [input, grid], mode))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once_even_under_autocast(dtype):
    input, grid = warp(2)
    input, grad = input.to(dtype).requires_grad_(), torch.randn(2, 3, 6, 11).to(dtype)
    wide = input.detach().float().requires_grad_()
    with torch.autocast("cpu"):
        output, expected = ops.grid_sample(input, grid.requires_grad_()), ops.grid_sample(wide, grid)
    to_input, to_grid = torch.autograd.grad(expected, (wide, grid), grad.float())
    results = [output, *torch.autograd.grad(output, (input, grid), grad)]
    assert_close(results[:2], [expected.to(dtype), to_input.to(dtype)], rtol=torch.finfo(dtype).eps, atol=1e-7)
    assert_near(results[2:], [to_grid])


@pytest.mark.parametrize("rank", [2, 3])
def test_a_nearest_sample_gives_its_grid_zeros(rank):
    input, grid = warp(rank)
    ops.grid_sample(input, grid.requires_grad_(), "nearest").add_(1).sum().backward()
    assert torch.equal(grid.grad, torch.zeros_like(grid))


@pytest.mark.parametrize(
    "shapes", [((0, 3, 4, 5), (0, 2, 2, 2)), ((2, 0, 4, 5), (2, 2, 2, 2)), ((2, 3, 4, 5), (2, 0, 2, 2))]
)
def test_empty_tensors(shapes):
    tensors = [torch.randn(shape) for shape in shapes]
    results = sampled(ops.grid_sample, tensors)
    assert results[0].shape == (*shapes[0][:2], *shapes[1][1:3])
    assert_close(results[1:], [torch.zeros(shape) for shape in shapes])


@each_mode
def test_a_fixed_grid_has_second_derivatives(mode, rank):
    input, grid = (tensor.double() for tensor in warp(rank))
    assert gradgradcheck(lambda x: ops.grid_sample(x, grid, mode).square(), input.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mode": "area"}, ValueError, "`mode` is 'area'"),
        ({"padding_mode": "wrap"}, ValueError, "`padding_mode` is 'wrap'"),
        ({"input": torch.ones(2, 3, 4)}, ValueError, "`input` has shape"),
        ({"input": torch.ones(2, 3, 4, 4, 4), "mode": "bicubic"}, ValueError, "for 5 axes"),
        ({"input": torch.ones(2, 3, 4, 4, dtype=torch.uint8)}, ValueError, "`input`"),
        ({"grid": torch.ones(1, 3, 4, 2)}, ValueError, "`grid`"),
        ({"grid": torch.ones(2, 3, 4, 3)}, ValueError, "`grid`"),
        ({"grid": [0.0]}, TypeError, "`grid` must be a tensor"),
    ],
)
def test_grid_sample_names_a_wrong_argument(change, error, message):
    with pytest.raises(error, match=message):
        ops.grid_sample(**dict(zip(("input", "grid"), warp(2), strict=True)) | change)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [3, 32])
def test_attention_matches_the_grid_sample_formulation(dtype, channels):
    args = attention(((9, 7), (1, 4), (3, 1)), images=3, queries=40, channels=channels, dtype=dtype)
    assert_near(attended(partial(ops.ms_deform_attn, im2col_step=2), *args), attended(peers.ms_deform_attn, *args))


def test_attention_repeats():
    args = attention(((30, 40), (15, 20)), queries=900, heads=4, channels=32)
    assert_repeats(lambda: attended(ops.ms_deform_attn, *args))


def test_attention_of_bfloat16_values_at_float32_locations():
    value, shapes, starts, *points = attention(channels=32)
    value, grad = value.detach().bfloat16(), torch.randn(2, 7, 64).bfloat16()

    def results(value):
        output = ops.ms_deform_attn(value.requires_grad_(), shapes.int(), starts.int(), *points)
        return output, *torch.autograd.grad(output, (value, *points), grad.to(value.dtype))

    narrow, wide = results(value.clone()), results(value.float())
    assert_close(narrow[:2], [result.bfloat16() for result in wide[:2]], rtol=2**-7, atol=1e-7)
    assert_near(narrow[2:], wide[2:])


@pytest.mark.parametrize("coordinate", [nan, inf, -inf])
def test_a_point_or_weight_that_is_not_finite_reaches_the_output_of_attention(coordinate):
    value, shapes, starts, locations, weights = (tensor.detach().clone() for tensor in attention())
    locations[0, 0, 0, 0, 0, 1], weights[0, 1, 0, 0, 0] = coordinate, coordinate
    output = ops.ms_deform_attn(value, shapes, starts, locations, weights)
    assert (~output.isfinite()).flatten(2).any(2).nonzero().tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("coordinate", [3e38, -1e19])
def test_a_far_point_adds_nothing_to_attention(coordinate):
    value, shapes, starts, locations, weights = attention()
    hostile, outside = locations.detach().clone(), locations.detach().clone()
    hostile[:, ::2, :, :, 0, 1], outside[:, ::2, :, :, 0, 1] = coordinate, 9
    results = attended(ops.ms_deform_attn, value, shapes, starts, hostile, weights)
    assert_near(results, attended(peers.ms_deform_attn, value, shapes, starts, outside, weights))


def test_attention_names_a_wrong_argument():
    value, shapes, starts, locations, weights = attention()
    with pytest.raises(ValueError, match="level 1 has 2 x 3 pixels from position 21, but `value` has 26"):
        ops.ms_deform_attn(value, shapes, starts + 1, locations, weights)
    with pytest.raises(ValueError, match="`attention_weights`"):
        ops.ms_deform_attn(value, shapes, starts, locations, weights[:, 1:])
    with pytest.raises(TypeError, match="`spatial_shapes` must be a tensor"):
        ops.ms_deform_attn(value, shapes.tolist(), starts, locations, weights)
