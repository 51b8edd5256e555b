"""Deformable convolution, called and patched, against torchvision's."""

from itertools import product
from math import inf, nan

import pytest
import torch
import torchvision
from torch.testing import assert_close

from gatherfuse import _chunked, ops
from gatherfuse._workloads.measures import peak_mib
from support import assert_near, assert_repeats, counting, deterministic, gradients
from test_opinfo import launches  # noqa: F401
from test_stand_in import replayed

GEOMETRY = ((2, 1), (1, 0), (2, 1))


def problem(images=3, groups=2, offset_groups=3, has_mask=True, channels=6, dtype=torch.float64):
    """The shapes of torchvision's own tests. The tensors are the input, offsets, filters, bias and perhaps a mask."""
    taps = offset_groups * 3 * 2
    shapes = [(images, channels, 5, 4), (images, 2 * taps, 2, 3), (2 * groups, channels // groups, 3, 2), (2 * groups,)]
    return [torch.randn(shape, dtype=dtype) for shape in shapes + [(images, taps, 2, 3)] * has_mask]


def both_ways(function, tensors, geometry=GEOMETRY):
    return gradients(lambda leaves: function(*leaves[:4], *geometry, *leaves[4:]), tensors)


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3), (3, 2), (6, 1), (1, 6), (2, 2)])
@pytest.mark.parametrize("room", [1, 1500, 10**6])
def test_any_groups_in_parts_of_any_size(groups, offset_groups, room, monkeypatch):
    monkeypatch.setattr(_chunked, "_CPU_BYTES", room)
    for images, has_mask in ((0, True), (1, False), (3, True)):
        tensors = problem(images, groups, offset_groups, has_mask)
        expected = both_ways(torchvision.ops.deform_conv2d, tensors)
        assert_near(both_ways(ops.deform_conv2d, tensors), expected)
        with deterministic(), counting() as grown:
            assert_near(both_ways(torchvision.ops.deform_conv2d, tensors), expected)
        assert bool(grown["deform_columns_backward"]) == bool(images)


def test_any_batch_and_layout():
    tensors = problem(33, dtype=torch.float32)
    expected = both_ways(torchvision.ops.deform_conv2d, tensors)
    laid = [tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() > 1 else tensor for tensor in tensors]
    assert_near(both_ways(ops.deform_conv2d, laid), expected)
    assert_repeats(lambda: both_ways(ops.deform_conv2d, problem_of_seed_0()))


def problem_of_seed_0():
    torch.manual_seed(0)
    return problem()


def test_offsets_of_zero_as_a_new_layer_has_them():
    """Points then lie exactly on pixels, and on the padding."""
    tensors = problem()
    tensors[1].zero_()
    assert_near(both_ways(ops.deform_conv2d, tensors), both_ways(torchvision.ops.deform_conv2d, tensors))


def test_offsets_that_are_not_finite():
    input, offset, weight, bias, mask = problem()
    offset[0, 0, 0, 0], offset[1, 1, 0, 0], offset[2, 2, 1, 1] = nan, inf, 1e30
    results = both_ways(ops.deform_conv2d, [input, offset, weight, bias, mask])
    expected = torchvision.ops.deform_conv2d(input, offset, weight, bias, *GEOMETRY, mask)
    assert_close(results[0], expected, equal_nan=True)
    assert results[0].isnan().any() and results[1].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(dtype):
    tensors = problem(dtype=dtype)
    with torch.autocast("cpu"):
        result = ops.deform_conv2d(*tensors[:4], *GEOMETRY, tensors[4])
    wide = [tensor.float() for tensor in tensors]
    assert torch.equal(result, ops.deform_conv2d(*wide[:4], *GEOMETRY, wide[4]).to(dtype))


def test_each_gradient_alone():
    tensors = problem()
    expected = both_ways(ops.deform_conv2d, tensors)
    for position, tensor in enumerate(tensors):

        def alone(leaves, position=position):
            given = [*tensors[:position], *leaves, *tensors[position + 1 :]]
            return ops.deform_conv2d(*given[:4], *GEOMETRY, given[4])

        assert_near(gradients(alone, [tensor])[1:], expected[1 + position :][:1])


def test_it_compiles_whole():
    tensors = problem()
    compiled = torch.compile(ops.deform_conv2d, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(both_ways(compiled, tensors), both_ways(ops.deform_conv2d, tensors), rtol=0, atol=0)


def test_through_interpreted_ptx(launches, tmp_path):  # noqa: F811
    for (groups, offset_groups), has_mask in product([(1, 1), (2, 3)], [False, True]):
        both_ways(ops.deform_conv2d, problem(2, groups, offset_groups, has_mask, dtype=torch.float32))
    # The columns' memory has since been used for their gradient.
    calls = [call for call in launches if "backward" in call[0].name()]
    assert_close(replayed(calls, tmp_path), [results for *_, results in calls])
    calls = [call for call in launches if "backward" not in call[0].name()]
    assert_close(replayed(calls, tmp_path), [[op(*args)] for op, args, _ in calls])


def test_the_columns_are_never_whole():
    """They would take 72 MiB."""
    tensors = [torch.randn(shape) for shape in ((2, 64, 128, 128), (2, 18, 128, 128), (8, 64, 3, 3), (8,))]
    torch.set_num_threads(2)
    both_ways(ops.deform_conv2d, tensors, (1, 1, 1))
    peak, results = peak_mib(lambda: both_ways(ops.deform_conv2d, tensors, (1, 1, 1)), torch.device("cpu"))
    assert peak < results + 32


@pytest.mark.parametrize(("position", "name"), list(enumerate(["input", "offset", "weight", "bias", "mask"])))
def test_a_wrong_shape_is_named(position, name):
    tensors = problem()
    tensors[position] = tensors[position][..., :-1] if name in ("offset", "bias", "mask") else tensors[position][0]
    with pytest.raises(ValueError, match=f"`{name}` has shape"):
        both_ways(ops.deform_conv2d, tensors)
