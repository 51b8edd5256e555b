"""What holds for every op: torch's checks of an op, compiling, tracing, meta tensors and the same bits."""

import pytest
import torch
from torch import Tensor
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

from gatherfuse import ops
from samples import SAMPLES, both_ways, recorded
from support import counting, random_boxes

each_op = pytest.mark.parametrize("name", SAMPLES)


def test_every_function_has_a_sample():
    functions = [sample()[0] for sample in SAMPLES.values()]
    names = {getattr(function, "func", function).__name__ for function in functions}
    # It launches a kernel for each part of its columns, and has tests of its own.
    assert names | {"deform_conv2d"} == set(filter(str.islower, ops.__all__))


@each_op
def test_opcheck(name):
    (forward, args, _), *backward = recorded(*SAMPLES[name]())
    assert forward.name().removesuffix("_keeping") == f"gatherfuse::{name}"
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


def test_new_sizes_and_numbers_compile_only_for_a_new_class_of_sizes():
    def calls(size):
        gt, anchors, is_odd = random_boxes(size), random_boxes(7 * size), size % 2 == 1
        masks = torch.ones(size, 2 * size, 3 * size, dtype=torch.uint8)
        ops.box_iou(gt, anchors, "xywh" if is_odd else "xyxy", plus_one=is_odd)
        ops.match_boxes(gt, anchors, 0.7, 0.3 / size, is_odd)
        ops.label_boxes(gt, anchors, [0.5] * (1 + is_odd), [0] * (2 + is_odd), is_odd)
        ops.paste_masks_in_image(torch.ones(size, 1, size, size), gt, (size, 5 * size), size % 3)
        ops.resize_masks(masks, (size, 4 * size))
        ops.mask_targets(masks, gt, torch.arange(size), size)
        ops.resize_pad([masks[:3]] * size, [(size, 5)] * size, [0] * 3, [size] * 3)

    # Each setting of the bool options has a variant.
    calls(3)
    calls(4)
    with counting() as grown:
        for size in range(5, 41):
            calls(size)
    assert grown["match_boxes"] == 36
    assert grown["compilations"] <= 4


def test_one_graph_serves_every_count_and_size():
    def step(gt, anchors, images):
        sizes = [(2 * image.shape[1], image.shape[2] + 1) for image in images]
        batch = ops.resize_pad(images, sizes, [0.0], [1.0], 4)
        return ops.match_boxes(gt, anchors, 0.7, 0.3, True), ops.box_iou(gt, anchors), batch

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(step, backend=counter, fullgraph=True, dynamic=True)
    for size in (5, 9, 30):
        args = random_boxes(size), random_boxes(size + 20), [torch.rand(1, size + 1, 40), torch.rand(1, 17, size + 2)]
        assert_close(compiled(*args), step(*args), rtol=0, atol=0)
    assert counter.frame_count == 1


def test_a_batch_of_boxes_whose_size_depends_on_data_is_traced():
    def overlaps(boxes, keep, others):
        return ops.box_iou(boxes[keep], others[None])

    args = random_boxes(12).view(3, 4, 4), torch.tensor([True, False, True]), random_boxes(5)
    assert_close(torch.compile(overlaps, backend="aot_eager", fullgraph=True)(*args), overlaps(*args))


@pytest.mark.parametrize("name", ["roi_align_list", "multi_scale_roi_align", "resize_pad"])
def test_vmap_over_a_list_and_over_its_gradients(name):
    function, tensors, *rest = SAMPLES[name]()

    def forward(first):
        return tree_leaves(function([first, *tensors[1:]], *rest))[0]

    def backward(grad):
        return torch.autograd.grad(output, tensors, grad, retain_graph=True)

    output = forward(tensors[0])
    firsts, grads = torch.rand(3, *tensors[0].shape), torch.rand(3, *output.shape)
    assert torch.equal(torch.vmap(forward)(firsts), torch.stack([forward(first) for first in firsts]))
    for batched, *each in zip(torch.vmap(backward)(grads), *map(backward, grads), strict=True):
        assert torch.equal(batched, torch.stack(each))
