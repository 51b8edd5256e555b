"""`grid_sample`, `roi_pool` and `ps_roi_align` while patched: stock's results, and all that stock can do."""

import re

import pytest
import torch
import torchvision
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.autograd import gradgradcheck
from torch.nn import functional
from torch.nn.functional import grid_sample as imported_early
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gatherfuse
from samples import SAMPLES, both_ways
from support import assert_near, counting, needs_torchscript, run_python, scene

WARPS = [name for name in SAMPLES if name.startswith("grid_sample")]
STOCK = dict.fromkeys(WARPS, imported_early) | {
    "roi_pool": torchvision.ops.roi_pool,
    "ps_roi_align": torchvision.ops.ps_roi_align,
}


class Warp(nn.Module):
    def forward(self, input, grid):
        return functional.grid_sample(input, grid, align_corners=True)


def warp():
    return SAMPLES["grid_sample"]()[1:3]


def runs_ours(function):
    with counting() as grown:
        both_ways(function, *warp())
    return grown["grid_sample"] == grown["grid_sample_backward"] == 1


def outcome(call):
    try:
        return call()
    except (RuntimeError, TypeError, ValueError) as error:
        return type(error)


def assert_same_outcome(call):
    expected = outcome(call)
    with gatherfuse.patch(grid_sample=True):
        result = outcome(call)
    if isinstance(expected, type):
        assert issubclass(result, expected)
    else:
        assert_close(result, expected)


@pytest.mark.parametrize("name", STOCK)
def test_our_kernels_give_stocks_results(name):
    _, *args = SAMPLES[name]()
    expected = both_ways(STOCK[name], *args)
    with gatherfuse.patch(grid_sample=True), counting() as grown:
        assert_near(both_ways(STOCK[name], *args), expected)
    assert grown[name] == grown[f"{name}_backward"] == 1


@pytest.mark.parametrize("wanted", [(True, False), (False, True)])
def test_one_gradient_under_checkpointing_and_a_change_in_place(wanted):
    args = [tensor.requires_grad_(flag) for tensor, flag in zip(warp(), wanted, strict=True)]
    assert_same_outcome(lambda: both_ways(lambda *args: checkpoint(Warp(), *args, use_reentrant=False).mul_(2), *args))


def test_grid_sample_is_patched_only_while_a_handle_asks_for_it():
    with gatherfuse.patch():
        assert not runs_ours(Warp())
        with gatherfuse.patch(grid_sample=True):
            gatherfuse.patch(grid_sample=True).undo()
            with torch.device("cpu"):
                assert runs_ours(Warp())
        assert not runs_ours(Warp())
        with counting() as grown:
            torchvision.ops.RoIPool(2, 1.0)(*scene())
        assert grown["roi_pool"] == 1


def test_grid_sample_needs_no_torchvision():
    program = """
import sys
sys.modules["torchvision"] = None
import torch, gatherfuse
gatherfuse.patch(grid_sample=True)
torch.nn.functional.grid_sample(torch.ones(1, 1, 2, 2), torch.zeros(1, 1, 1, 2))
print(gatherfuse.stats()["grid_sample"])
"""
    assert run_python("-c", program) == "1\n"


@pytest.mark.parametrize("name", STOCK)
def test_a_graph_of_the_backward_has_stocks_values(name):
    _, input, *rest = SAMPLES[name]()
    assert_same_outcome(lambda: torch.autograd.grad(STOCK[name](input, *rest).sin().sum(), input, create_graph=True))


@pytest.mark.parametrize("name", ["grid_sample", "grid_sample_bicubic", "grid_sample_3d"])
def test_second_derivatives_through_the_grid_are_ours(name):
    _, input, grid, *options = SAMPLES[name]()
    leaves = [leaf.detach().double().requires_grad_() for leaf in (input, grid)]
    with gatherfuse.patch(grid_sample=True), counting() as grown:
        assert gradgradcheck(lambda *leaves: imported_early(*leaves, *options).sin(), leaves, fast_mode=True)
    assert grown[f"{name}_backward_backward"] > 0


@pytest.mark.parametrize("name", ["grid_sample", "grid_sample_nearest", "ps_roi_align"])
def test_second_derivatives_of_the_linear_ops_are_ours(name):
    _, input, points, *options = SAMPLES[name]()
    input, points = input.detach().double().requires_grad_(), points.detach().double()
    with gatherfuse.patch(grid_sample=True):
        assert gradgradcheck(lambda input: STOCK[name](input, points, *options).square(), input, fast_mode=True)


@pytest.mark.parametrize("dtypes", [(torch.bfloat16, torch.float32), (torch.bfloat16,) * 2, (torch.float64,) * 2])
def test_autocast_gives_stocks_type(dtypes):
    input, grid = warp()
    with torch.autocast("cpu"):
        assert_same_outcome(lambda: Warp()(input.to(dtypes[0]), grid.to(dtypes[1])))


def test_a_gpus_autocast_gives_stocks_type():
    def dtypes():
        kinds = (torch.float16, torch.float32)
        input, grid = torch.empty(1, 2, 3, 4, device="cuda"), torch.empty(1, 3, 3, 2, device="cuda")
        pairs = [(input.to(first), grid.to(second)) for first in kinds for second in kinds]
        return [imported_early(*pair, align_corners=False).dtype for pair in pairs]

    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode():
            expected = dtypes()
            with gatherfuse.patch(grid_sample=True):
                assert dtypes() == expected
    finally:
        torch.set_autocast_enabled("cuda", False)


def test_what_stock_refuses_is_refused_as_before():
    input, grid = warp()
    for args in [(input, grid[:1]), (input, grid.double()), (input[:, :, :0], grid), (input, grid, "area"), (input, 3)]:
        assert_same_outcome(lambda args=args: imported_early(*args, align_corners=False))


def test_transforms_give_stocks_values():
    input, grid = warp()
    assert_same_outcome(lambda: torch.vmap(Warp())(input[:, None], grid[:, None]))
    assert_same_outcome(lambda: torch.func.grad(lambda grid: Warp()(input, grid).sum())(grid))


def test_a_compiled_model_follows_the_patch():
    compiled = torch.compile(Warp(), backend="aot_eager", fullgraph=True, dynamic=True)
    assert not runs_ours(compiled)
    with gatherfuse.patch(grid_sample=True):
        assert runs_ours(compiled)
    assert not runs_ours(compiled)


@pytest.mark.parametrize("how", ["export", "strict export", "fx", pytest.param("script", marks=needs_torchscript)])
def test_saved_graphs_hold_stock_ops(how):
    args = warp()
    with gatherfuse.patch(grid_sample=True):
        if how == "script":
            graph = torch.jit.script(Warp()).inlined_graph
        elif how == "fx":
            graph = torch.fx.symbolic_trace(Warp()).graph
        else:
            graph = torch.export.export(Warp(), args, strict=how != "export").graph
    assert "grid_sample" in str(graph) and not re.search("gatherfuse::|ops.gatherfuse", str(graph))
