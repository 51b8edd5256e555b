"""What holds for every op: torch's checks of an op, compiling, tracing, meta tensors and the same bits."""

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from gatherfuse import _native, ops
from samples import SAMPLES, both_ways, recorded
from support import counting

each_op = pytest.mark.parametrize("name", SAMPLES)


def test_every_kernel_has_a_sample():
    assert set(SAMPLES) == {kernel.name for kernel in _native.library()}


@each_op
def test_opcheck(name):
    (forward, args, _), *backward = recorded(*SAMPLES[name]())
    assert forward.name() == f"gatherfuse::{name}"
    leaves = tree_map_only(Tensor, lambda arg: arg.detach().requires_grad_(arg.is_floating_point()), args)
    # Compiling is checked below, on the public function.
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    for op, op_args in [(forward, leaves), *(call[:2] for call in backward)]:
        assert torch.library.opcheck(op, op_args, test_utils=checks) == dict.fromkeys(checks, "SUCCESS")


@each_op
def test_compiles_whole_with_dynamic_shapes(name):
    function, *args = SAMPLES[name]()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    with counting() as grown:
        results = both_ways(compiled, *args)
    assert grown[name] == 1
    assert_close(results, both_ways(function, *args), rtol=0, atol=0)


@each_op
def test_meta_tensors_give_the_shapes_and_types(name):
    function, *args = SAMPLES[name]()
    on_meta = tree_map_only(Tensor, lambda arg: arg.detach().to("meta").requires_grad_(arg.requires_grad), args)
    real, meta = ([(t.shape, t.dtype) for t in both_ways(function, *given)] for given in (args, on_meta))
    assert meta == real


@each_op
def test_threads_and_strides_do_not_change_the_bits(name):
    def strided(arg):
        return torch.stack([arg.detach()] * 2, -1)[..., 1].requires_grad_(arg.requires_grad)

    function, *args = SAMPLES[name]()
    torch.set_num_threads(1)
    expected = both_ways(function, *args)
    torch.set_num_threads(3)
    assert_close(both_ways(function, *tree_map_only(Tensor, strided, args)), expected, rtol=0, atol=0)


def test_a_symbolic_trace_records_one_call():
    def model(gt, anchors):
        return ops.box_iou(gt, anchors), ops.match_boxes(gt, anchors, 0.7, 0.3)

    _, *args = SAMPLES["box_iou"]()
    traced = torch.fx.symbolic_trace(model)
    assert [node.op for node in traced.graph.nodes].count("call_function") == 2
    assert_close(traced(*args), model(*args))
