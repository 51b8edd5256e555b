"""`patch()` reaches every caller, and leaves alone what has to stay stock."""

import inspect
import io
import pickle
import sys

import pytest
import torch
import torchvision
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torchvision.ops import roi_align as imported_early

import gatherfuse
from support import counting, needs_torchscript, scene

MODULE = sys.modules["torchvision.ops.roi_align"]


def runs_ours(pool=lambda *args: imported_early(*args, output_size=2)):
    with counting() as grown:
        pool(*scene())
    return grown["roi_align"] == 1


def layer():
    return torchvision.ops.RoIAlign((2, 3), 0.5, 2, True)


def test_reaches_earlier_imports_and_built_models():
    built, args = layer(), scene()
    expected = built(*args)
    with gatherfuse.patch():
        assert runs_ours()
        assert runs_ours(built)
        assert_close(built(*args), expected)
    assert not runs_ours()
    assert not runs_ours(built)


def test_stays_until_every_handle_is_undone():
    code, attributes = imported_early.__code__, dict(vars(imported_early))
    first, second = gatherfuse.patch(), gatherfuse.patch()
    first.undo()
    first.undo()
    assert runs_ours()
    with pytest.raises(KeyError), second:
        raise KeyError
    assert (imported_early.__code__, vars(imported_early)) == (code, attributes)


def test_pickles_and_introspection_are_unchanged():
    def describe():
        return pickle.dumps((imported_early, layer())), inspect.signature(imported_early), imported_early.__doc__

    before = describe()
    with gatherfuse.patch():
        assert describe() == before
        assert runs_ours(pickle.loads(before[0])[1])


def test_deterministic_cuda_no_longer_reaches_the_python_fallback(monkeypatch):
    class ReachedFallback(Exception):
        pass

    def fallback(*args):
        raise ReachedFallback

    monkeypatch.setattr(MODULE, "is_compile_supported", lambda device: True)
    monkeypatch.setattr(MODULE, "_roi_align", fallback)
    torch.use_deterministic_algorithms(True)
    with FakeTensorMode():
        input, rois = torch.empty(1, 256, 200, 304, device="cuda"), torch.empty(1000, 5, device="cuda")
        with pytest.raises(ReachedFallback):
            imported_early(input, rois, 7)
        with gatherfuse.patch():
            output = imported_early(input, rois, 7)
    assert (output.shape, output.device) == ((1000, 256, 7, 7), input.device)


@pytest.mark.parametrize("boxes", [[[0, 1, 1, 9, 12], [1, 4, 2, 4, 11], [1, 5, 5, 5, 5]], []], ids=["thin", "none"])
@pytest.mark.parametrize("size", [7, 14, 28])
def test_a_feature_cropper_under_autocast(patched, size, boxes):
    torch.use_deterministic_algorithms(True)
    model, hooked = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, 2), torch.nn.SiLU(), torch.nn.Conv2d(8, 4, 1)), []
    model[1].register_forward_hook(lambda module, inputs, output: hooked.append(output))
    with counting() as grown:
        with torch.autocast("cpu"):
            model(torch.rand(2, 3, 16, 16))
            crops = imported_early(hooked[0], torch.tensor(boxes).float().reshape(-1, 5), size, 0.5, aligned=True)
        crops.float().square().sum().backward()
    assert (crops.shape, crops.dtype) == ((len(boxes), 8, size, size), torch.bfloat16)
    assert (grown["roi_align"], grown["roi_align_backward"]) == (1, 1)
    assert model[0].weight.grad.isfinite().all()
    assert model[0].weight.grad.any() == bool(boxes)


def test_compiled_models_follow_the_patch():
    compiled = torch.compile(layer(), backend="aot_eager", fullgraph=True, dynamic=True)
    assert not runs_ours(compiled)
    with gatherfuse.patch():
        assert runs_ours(compiled)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert len(compiled(*scene(17))) == 17
    assert not runs_ours(compiled)


def test_fx_gives_the_same_graph():
    stock = torch.fx.symbolic_trace(layer())
    with gatherfuse.patch():
        traced = torch.fx.symbolic_trace(layer())
        assert traced.code == stock.code
        assert runs_ours(traced)


@pytest.mark.parametrize("strict", [False, True])
def test_exported_graphs_hold_stock_ops(patched, strict):
    args, model = scene(), layer()
    assert runs_ours(torch.compile(model, backend="eager", fullgraph=True))
    program = torch.export.export(model, args, strict=strict)
    calls = [node.target for node in program.graph.nodes if node.op == "call_function"]
    assert calls == [torch.ops.torchvision.roi_align.default]
    assert_close(program.module()(*args), model(*args))


def test_quantized_input_stays_with_stock():
    input, rois = scene(shape=(1, 3, 12, 14))
    args = [torch.quantize_per_tensor(tensor.abs(), 0.25, 0, torch.quint8) for tensor in (input, rois)]
    expected = layer()(*args)
    with gatherfuse.patch():
        assert torch.equal(layer()(*args), expected)


@needs_torchscript
@pytest.mark.parametrize("how", ["script", "trace"])
def test_torchscript_holds_stock_ops(patched, how):
    args = scene()
    module = torch.jit.script(layer()) if how == "script" else torch.jit.trace(layer(), args)
    assert "torchvision::roi_align" in str(module.inlined_graph)
    assert "gatherfuse::" not in str(module.inlined_graph)
    loaded = torch.jit.load(io.BytesIO(module.save_to_buffer()))
    assert_close(loaded(*args), layer()(*args))


@needs_torchscript
def test_a_pyramid_pooler_scripts(patched):
    pooler = torchvision.ops.MultiScaleRoIAlign(["a", "b"], 3, 2)
    args = ({"a": torch.randn(1, 2, 16, 16), "b": torch.randn(1, 2, 8, 8)}, [scene()[1][:, 1:]], [(64, 64)])
    assert_close(torch.jit.script(pooler)(*args), pooler(*args))
