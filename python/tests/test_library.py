"""The ops as `torch.library` ops: derivatives, fake tensors and torch.compile."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch._dynamo.convert_frame import input_codes
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor import config as inductor_config
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from gatherfuse.ops import roi_align
from support import counting, pooled_both_ways, scene

OPS = torch.ops.gatherfuse


@pytest.mark.parametrize("count", [0, 4])
def test_opcheck(count):
    input, rois = scene(count)
    grad, rest = torch.randn(count, 5, 2, 3, requires_grad=True), (rois, [2, 3], 0.5, -1, True)
    input.requires_grad_()
    reports = [
        torch.library.opcheck(OPS.roi_align.default, (input, *rest)),
        torch.library.opcheck(OPS.roi_align_backward.default, (grad, input.shape, *rest, input.dtype)),
        torch.library.opcheck(
            OPS.roi_align_backward_backward.default, (input, grad.shape, input.shape, *rest, grad.dtype, input.dtype)
        ),
    ]
    assert {verdict for report in reports for verdict in report.values()} == {"SUCCESS"}


@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True)])
def test_three_orders_of_derivatives(ratio, aligned):
    input, rois = scene(3, (2, 2, 4, 5), torch.float64)

    def pool(input):
        return roi_align(input, rois, 2, 0.9, ratio, aligned)

    def gradient(input):
        return torch.autograd.grad(pool(input).pow(3).sum(), input, create_graph=True)

    assert gradcheck(pool, input.requires_grad_())
    assert gradgradcheck(pool, input)
    assert gradgradcheck(gradient, input, fast_mode=True)


def test_the_double_backward_is_the_forward():
    input, rois = scene()
    grad, direction = torch.randn(6, 5, 3, 3, requires_grad=True), torch.randn_like(input)
    gradient = torch.autograd.grad(roi_align(input.requires_grad_(), rois, 3), input, grad, create_graph=True)
    assert_close(torch.autograd.grad(gradient, grad, direction)[0], roi_align(direction, rois, 3))


def test_meta_tensors():
    input, rois = (tensor.to("meta") for tensor in scene(dtype=torch.float16))
    output = roi_align(input, rois.float(), (2, 3))
    assert (output.shape, output.dtype, output.is_meta) == ((6, 5, 2, 3), torch.float16, True)
    with pytest.raises(ValueError, match="`input`"):
        roi_align(input[0], rois, 2)


# Inductor would first probe each vector instruction set, with a compiler run and a process that imports torch.
@inductor_config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False})
@pytest.mark.parametrize(("backend", "as_list"), [("inductor", False), ("aot_eager", True)])
def test_one_graph_serves_every_box_count(backend, as_list):
    def pool(input, rois, size):
        return 2 * roi_align(input, [rois[:, 1:], rois[:, 1:]] if as_list else rois, size, 0.5, 2, True)

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(pool, backend=counter, fullgraph=True, dynamic=True)
    for count in (7, 2, 5, 30):
        args = (*scene(count), torch.randn(count * (1 + as_list), 5, 3, 4))
        with counting() as grown:
            results = pooled_both_ways(lambda input, rois, size, _: compiled(input, rois, size), *args)
        assert (grown["roi_align"], grown["roi_align_backward"]) == (1, 1)
        assert_close(
            results, pooled_both_ways(lambda input, rois, size, _: pool(input, rois, size), *args), rtol=0, atol=0
        )
    assert counter.frame_count == 1


def test_a_box_count_that_depends_on_data():
    def pool(input, rois):
        return roi_align(input, rois[rois[:, 0] == 0], 3)

    args = scene()
    assert torch.equal(torch.compile(pool, backend="aot_eager", fullgraph=True)(*args), pool(*args))


def test_backward_inside_a_compiled_function():
    def step(input, rois):
        output = torch.compiler.disable(roi_align)(input, rois, 3)
        return torch.autograd.grad(output.sum(), input)

    input, rois = scene()
    assert_close(torch.compile(step, backend="eager")(input.requires_grad_(), rois), step(input, rois))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_dynamo_stays_out_of_a_kernel_that_a_skipped_frame_calls(mode):
    def skipped(input, rois):
        return torch.ops.gatherfuse.roi_align(input, rois, [3, 3], 1.0, -1, False)

    skipped = torch.compiler.disable(skipped, recursive=False)
    with mode():
        input, rois = scene()
        assert_close(torch.compile(lambda: skipped(input, rois), backend="eager")(), roi_align(input, rois, 3))
    traced = {Path(code().co_filename).name for code in input_codes.seen if code()}
    assert "test_library.py" in traced
    assert not traced & {"_autograd.py", "_registry.py", "_launch.py"}


@pytest.mark.parametrize("size", [np.int64(2), (np.int64(2), np.int32(2)), np.array([2, 2])], ids=repr)
def test_a_numpy_size_in_a_compiled_function(size):
    input, rois = scene()
    compiled = torch.compile(lambda input: roi_align(input, rois, size), backend="eager")
    assert torch.equal(compiled(input), roi_align(input, rois, 2))
