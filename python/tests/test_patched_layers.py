"""Torch's own layers while patched, in deterministic mode: stock's forward, our backward, and all that stock can do."""

import re
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from torch._decomp import decompositions
from torch._inductor import config as inductor_config
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F
from torch.testing import assert_close

import gatherfuse
from layers import IMAGE, LAYERS, SIGNAL, VOLUME
from support import assert_near, counting, deterministic, gradients, needs_torchscript, run_python

each_layer = pytest.mark.parametrize("name", LAYERS)
# For the others, it is the forward that we supply.
STOCK_FORWARDS = LAYERS.keys() - {"cross_entropy", "deform_conv2d"}


def both_ways(function, input):
    return gradients(lambda leaves: function(*leaves), [input])


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


LAYOUTS = {"channels last": channels_last, "gaps": lambda tensor: torch.stack([tensor] * 2, -1)[..., 0]}


@each_layer
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stocks_results_in_any_layout(name, layout):
    kernel, shape, function = LAYERS[name]
    input = LAYOUTS[layout](torch.randn(shape))
    expected = both_ways(function, input)
    with deterministic(), counting() as grown:
        results = both_ways(function, input)
    assert grown[kernel] == 1
    assert_near(results, expected)
    assert name not in STOCK_FORWARDS or torch.equal(results[0], expected[0])


@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"fractional_max_pool3d"}))
def test_a_backward_has_the_strides_that_its_op_declares(name):
    def strides(device):
        input = channels_last(torch.zeros(shape, device=device)).requires_grad_()
        output = function(input)
        grad = torch.zeros_like(output)
        return torch.autograd.grad(output, input, channels_last(grad) if grad.dim() else grad)[0].stride()

    _, shape, function = LAYERS[name]
    expected = strides("meta")
    with deterministic():
        assert strides("cpu") == expected


@each_layer
def test_it_is_decided_at_each_call(name):
    kernel, shape, function = LAYERS[name]
    with counting() as grown:
        with gatherfuse.patch():
            for is_on in (False, True, False):
                torch.use_deterministic_algorithms(is_on)
                both_ways(function, torch.randn(shape))
        torch.use_deterministic_algorithms(True, warn_only=True)
        both_ways(function, torch.randn(shape))
    assert grown[kernel] == 1


# Stock has no forward for these in half precision on the CPU.
@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"antialiased", "avg_pool3d"}))
def test_half_precision_is_rounded_once(name):
    _, shape, function = LAYERS[name]
    input = torch.randn(shape).half().requires_grad_()
    with deterministic():
        output = function(input)
        grad = torch.randn_like(output)
        [result] = torch.autograd.grad(output, input, grad)
    wide = input.detach().float().requires_grad_()
    [expected] = torch.autograd.grad(function(wide), wide, grad.float())
    assert result.dtype == torch.float16
    # These have other arguments, which are rounded too.
    is_loose = name.startswith(("grid_sample", "cross_entropy", "deform"))
    assert_close(result.float(), expected, rtol=2**-10, atol=0.02 if is_loose else 1e-6)


# On the CPU, stock has no kernel in bfloat16 for the others.
@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"antialiased", "deform_conv2d", "ps_roi_pool"}))
def test_autocast_gives_stocks_results(name):
    _, shape, function = LAYERS[name]
    input = torch.randn(shape).bfloat16()
    with torch.autocast("cpu"):
        expected = both_ways(function, input)
        with deterministic():
            assert_close(both_ways(function, input), expected, rtol=0.03, atol=0.03)


def test_a_deformable_convolution_runs_under_the_cpus_autocast():
    def step():
        result = layer(input, offset)
        return result, *torch.autograd.grad(result.sum(), [input, layer.weight])

    layer, input = torchvision.ops.DeformConv2d(2, 2, 3, padding=1), torch.randn(1, 2, 4, 4, requires_grad=True)
    offset = torch.randn(1, 18, 4, 4).bfloat16().float()
    expected, offset = step(), offset.bfloat16()
    with deterministic(), torch.autocast("cpu"):
        assert_close(step(), expected)


def test_a_half_precision_mean_that_has_no_gradient_is_nan_as_in_stock():
    with deterministic():
        assert F.cross_entropy(torch.zeros(1, 2, 300, 300).half(), torch.zeros(1, 300, 300).long()).isnan()


def test_a_numpy_size_compiles_whole():
    def resize(input):
        return F.interpolate(input, (np.int64(3), np.int64(4)), mode="bilinear")

    input = torch.randn(IMAGE)
    with deterministic():
        assert_close(torch.compile(resize, fullgraph=True, backend="aot_eager")(input), resize(input))


@pytest.mark.parametrize("name", ["bicubic", "area", "max_pool3d", "replication_pad2d", "cross_entropy"])
def test_every_derivative_and_transform_of_stocks(name):
    def derivatives():
        def loss(input):
            return function(input).sin().sum()

        leaf = input.clone().requires_grad_()
        [first] = torch.autograd.grad(loss(leaf), leaf, create_graph=True)
        second = torch.autograd.grad(first, leaf, tangent)[0]
        each = torch.vmap(torch.func.grad(loss))(torch.stack([input, tangent]))
        return [second, each, *torch.func.jvp(torch.func.grad(loss), (input,), (tangent,))]

    kernel, shape, function = LAYERS[name]
    input, tangent = torch.randn(2, *shape, dtype=torch.float64)
    expected = derivatives()
    with deterministic(), counting() as grown:
        assert_near(derivatives(), expected)
    assert grown[kernel] >= 3


@pytest.mark.parametrize("mode", ["linear", "bilinear", "bicubic", "trilinear"])
@pytest.mark.parametrize("scales", [(1.05, 1.05, 1.05), (1.05, 1.05, 2.0)])
def test_a_scale_factor_that_leaves_a_size_as_it_is(mode, scales):
    """The gradient is that of stock's forward, as stock's own is not in some of these."""
    input = torch.randn({"linear": SIGNAL, "trilinear": VOLUME}.get(mode, IMAGE), dtype=torch.float64)
    for antialias in {False, input.dim() == 4}:
        options = {"scale_factor": scales[5 - input.dim() :], "mode": mode, "antialias": antialias}
        expected = both_ways(partial(gatherfuse.ops.interpolate, **options), input)
        with deterministic():
            assert_near(both_ways(partial(F.interpolate, **options), input), expected)


def test_cudnns_backward_of_grid_sample():
    """It has no kernel on the CPU but ours."""
    input, grid, grad = torch.randn(IMAGE), torch.randn(2, 3, 5, 2), torch.randn(2, 4, 3, 5)
    expected = torch.ops.aten.grid_sampler_2d_backward(grad, input, grid, 0, 0, True, [True, True])
    with deterministic():
        [change] = [change for change in gatherfuse._patch.held() if "cudnn" in change.name]
        assert not change.obstacle
        assert_near(change._replacement(None, input, grid, grad), expected)


def test_what_stock_refuses_is_refused_as_before():
    input, target = torch.randn(IMAGE), torch.zeros(2, 7, 9, dtype=torch.int64)
    calls = [
        lambda: F.interpolate(input, (3,), mode="bilinear"),
        lambda: F.interpolate(input, 3, 2.0, "bilinear"),
        lambda: F.interpolate(input, 3.5, mode="bicubic"),
        lambda: F.interpolate(input, 0, mode="bilinear"),
        lambda: F.interpolate(input, 3, mode="trilinear"),
        lambda: F.interpolate(input.long(), 3, mode="bilinear"),
        lambda: F.pad(input, [1] * 4, "replicate", 2.0),
        lambda: F.pad(input, [1] * 3, "replicate"),
        lambda: F.nll_loss(input, target + 4),
        lambda: F.nll_loss(input, target[:1]),
        lambda: F.nll_loss(input, target, torch.ones(3)),
        lambda: F.nll_loss(input, target.int()),
    ]
    for call in calls:
        with pytest.raises(Exception) as stock:
            call()
        with deterministic(), pytest.raises(stock.type, match=re.escape(str(stock.value))):
            call()


def test_a_loss_with_nothing_to_count():
    input, ignored = torch.randn(IMAGE), torch.full((2, 7, 9), -100)

    def losses():
        return [F.nll_loss(input[:n], ignored[:n], reduction=how) for n in (0, 2) for how in ("mean", "sum")]

    expected = losses()
    with deterministic():
        assert_close(losses(), expected, equal_nan=True)


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "trilinear", "replication_pad2d", "max_pool3d_with_indices"])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_cuda_reaches_no_decomposition(name, needs_gradient, monkeypatch):
    class Decomposed(Exception):
        pass

    def decomposition(*args):
        raise Decomposed

    # Which of these torch turns to depends on its version.
    for private in ("_upsample_linear_vec", "upsample_bicubic2d_vec", "_replication_pad", "max_pool3d_with_indices"):
        monkeypatch.setattr(decompositions, private, decomposition, raising=False)
    _, shape, function = LAYERS[name]
    expected = function(torch.empty(shape)).shape
    torch.use_deterministic_algorithms(True)
    with FakeTensorMode():
        input = torch.empty(shape, device="cuda", requires_grad=needs_gradient)
        if name in ("trilinear", "replication_pad2d"):
            with pytest.raises(Decomposed):
                function(input)
        with gatherfuse.patch():
            output = function(input)
    assert (output.shape, output.device, output.requires_grad) == (expected, input.device, needs_gradient)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_fake_and_compiled_unpooling_takes_stocks_options(rank):
    unpool, shape = getattr(F, f"max_unpool{rank}d"), [2, *[3] * rank]
    calls = [(2,), (3, 2, 1), ([2] * rank, None, 0, [7] * rank), (2, 2, 0, [1, 2, *[5] * rank])]
    expected = [unpool(torch.zeros(shape), torch.zeros(shape).long(), *options).shape for options in calls]
    with deterministic(), FakeTensorMode():
        args = torch.empty(shape, device="cuda"), torch.empty(shape, dtype=torch.int64, device="cuda")
        assert [unpool(*args, *options).shape for options in calls] == expected
        with pytest.raises(ValueError, match="invalid output_size"):
            unpool(*args, 2, output_size=[8] * rank)


def test_unpooling_keeps_stocks_layout_and_refuses_a_bad_index():
    input, unpool = channels_last(torch.randn(IMAGE)), LAYERS["max_unpool2d"][2]
    expected = unpool(input).stride()
    with deterministic():
        assert unpool(input).stride() == expected
        with pytest.raises(RuntimeError, match="Found an invalid max index: 4"):
            F.max_unpool1d(torch.ones(1, 2), torch.tensor([[0, 4]]), 2)


@each_layer
def test_a_compiled_model_follows_the_patch(name):
    kernel, shape, function = LAYERS[name]
    compiled, input = torch.compile(lambda x: function(x), backend="aot_eager", fullgraph=True), torch.randn(shape)
    expected = both_ways(function, input)
    with deterministic(), counting() as grown:
        assert_near(both_ways(compiled, input), expected)
    assert grown[kernel]
    torch.use_deterministic_algorithms(True, warn_only=True)
    with counting() as grown:
        both_ways(compiled, input)
    assert not grown[kernel]


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_one_graph_serves_every_size(patched, is_deterministic):
    def model(input):
        padded = F.pad(F.interpolate(input, scale_factor=1.5, mode="bicubic"), [1, 2, 3, 4], "replicate")
        return F.interpolate(padded, input.shape[-2:], mode="bilinear")

    torch.use_deterministic_algorithms(is_deterministic)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, size in (("default", 7), ("fail_on_recompile", 12)):
        input = torch.randn(2, 3, size, size + 2)
        with torch.compiler.set_stance(stance):
            assert_near(both_ways(compiled, input), both_ways(model, input))


@inductor_config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False})
def test_inductor_calls_our_backwards():
    """It may write its own for a pooling whose pixels each lie in few bins."""

    def model(input):
        return F.adaptive_avg_pool2d(F.interpolate(input, (3, 2), mode="bilinear"), 20)

    input = channels_last(torch.randn(IMAGE))
    expected = both_ways(model, input)
    with deterministic(), counting() as grown:
        assert_near(both_ways(torch.compile(model, fullgraph=True), input), expected)
    assert grown["interpolate_bilinear_backward"] == grown["adaptive_avg_pool2d_backward"] == 1


class Decoder(torch.nn.Module):
    def forward(self, input):
        return F.pad(F.interpolate(input, scale_factor=2.0, mode="bilinear"), [1, 1, 1, 1], "replicate")


@pytest.mark.parametrize("how", ["export", "strict export", "fx", pytest.param("script", marks=needs_torchscript)])
def test_saved_graphs_are_stocks(how):
    def graph():
        if how == "script":
            return re.findall(r"\w+::\w+", str(torch.jit.script(Decoder()).inlined_graph))
        if how == "fx":
            return torch.fx.symbolic_trace(Decoder()).code
        program = torch.export.export(Decoder(), (torch.randn(IMAGE),), strict=how != "export")
        return [node.target for node in program.graph.nodes if node.op == "call_function"]

    with deterministic():
        patched = graph()
    torch.use_deterministic_algorithms(True)
    assert patched == graph()


def test_patching_gives_no_warning_and_needs_no_torchvision():
    program = """
import sys, warnings
sys.modules["torchvision"] = None
import torch, gatherfuse
with warnings.catch_warnings(record=True) as caught:
    gatherfuse.patch()
torch.use_deterministic_algorithms(True)
torch.nn.AdaptiveAvgPool1d(2)(torch.ones(1, 1, 5, requires_grad=True)).sum().backward()
print(gatherfuse.stats()["adaptive_avg_pool2d_backward"], [w.message for w in caught if "kernel" in str(w.message)])
"""
    assert run_python("-c", program) == "1 []\n"
