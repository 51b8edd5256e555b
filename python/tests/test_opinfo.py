"""The patched ops on torch's own samples: against stock, and through interpreted PTX."""

from functools import cache
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from gatherfuse import _direct, ops
from support import assert_near, deterministic
from test_stand_in import replayed

RESIZING = [f"interpolate.{mode}" for mode in ("linear", "bilinear", "bicubic", "trilinear", "area")]
NAMES = [
    *RESIZING,
    *(f"adaptive_{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)),
    *(f"max_unpool{rank}d" for rank in (1, 2, 3)),
    *("avg_pool3d", "max_pool3d", "fractional_max_pool2d", "fractional_max_pool3d"),
    *("pad.reflect", "pad.replicate", "pad.replicate_negative"),
    *("grid_sample", "nll_loss", "cross_entropy", "_upsample_bilinear2d_aa"),
]
# Of each op's launches, so many are interpreted, if they have no more elements than this.
INTERPRETED, ELEMENTS = 6, 4000


@cache
def opinfos():
    # The import would forbid every later test to set the back ends' flags.
    with mock.patch("torch.backends.disable_global_flags"):
        from torch.testing._internal.common_methods_invocations import op_db
    return {info.full_name.removeprefix("nn.functional."): info for info in op_db}


def both_ways(function, sample):
    torch.manual_seed(0)
    output = tree_leaves(function(sample.input, *sample.args, **sample.kwargs))[0]
    leaves = [arg for arg in (sample.input, *sample.args) if isinstance(arg, Tensor) and arg.requires_grad]
    return output.detach(), *torch.autograd.grad(output, leaves, torch.randn(output.shape, dtype=output.dtype))


def samples(name, dtype):
    info = opinfos()[name]
    found = list(info.sample_inputs("cpu", dtype, requires_grad=True))
    if name.startswith(("interpolate", "_upsample")):
        found = list(info.reference_inputs("cpu", dtype, requires_grad=True))
    return [sample for sample in found if sample.input.requires_grad]


@pytest.fixture
def launches(monkeypatch):
    """The calls that the patch launches, as `replayed` takes them."""

    def launch(op, args, **options):
        results = real(op, args, **options)
        calls.append((op.overload(), op.to_dispatcher(args), results))
        return results

    calls, real = [], _direct.launch
    monkeypatch.setattr(_direct, "launch", launch)
    return calls


@pytest.mark.parametrize("name", NAMES)
def test_values_and_gradients_are_stocks(name, launches, tmp_path):
    info, given = opinfos()[name], samples(name, torch.float32)
    expected = [both_ways(info, sample) for sample in given]
    with deterministic():
        for sample, oracle in zip(given, expected, strict=True):
            assert_near(both_ways(info, sample), oracle)
    small = [call for call in launches if sum(result.numel() for result in call[2]) <= ELEMENTS]
    calls = small[:: -(-len(small) // INTERPRETED)]
    assert_close(replayed(calls, tmp_path), [results for *_, results in calls], equal_nan=True, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", RESIZING)
def test_our_own_forward_of_interpolate(name):
    for sample in samples(name, torch.float64):
        assert_close(both_ways(ops.interpolate, sample), both_ways(opinfos()[name], sample))


@pytest.mark.parametrize("name", ["pad.reflect", "pad.replicate"])
def test_complex_numbers_are_padded(name, launches):
    given = samples(name, torch.complex64)[::7]
    expected = [both_ways(opinfos()[name], sample) for sample in given]
    with deterministic():
        assert_close([both_ways(opinfos()[name], sample) for sample in given], expected)
    assert launches
