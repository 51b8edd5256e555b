"""A backward computes only the gradients that are asked for, from no more than they need."""

from itertools import product

import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from gatherfuse import ops
from samples import SAMPLES, attention, both_ways, recorded
from support import scene


def asking(args, **wanted):
    names = ("value", "shapes", "starts", "locations", "weights")
    return [arg.detach().requires_grad_(wanted.get(name, False)) for name, arg in zip(names, args, strict=True)]


@pytest.mark.parametrize("wanted", list(product((False, True), repeat=3))[1:])
def test_each_subset_gives_its_own_gradients_and_no_other(wanted):
    args = attention()
    _, *every = both_ways(ops.ms_deform_attn, *args)
    some = asking(args, value=wanted[0], locations=wanted[1], weights=wanted[2])
    _, (backward, backward_args, results) = recorded(ops.ms_deform_attn, *some)
    assert_close(tree_leaves(results), [part for part, is_wanted in zip(every, wanted, strict=True) if is_wanted])
    torch.library.opcheck(backward, backward_args, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize(("wanted", "kept"), [((True, False), [1]), ((False, True), [0, 1]), ((True, True), [0, 1])])
def test_only_what_is_needed_is_saved(wanted, kept):
    tensors, saved = SAMPLES["grid_sample"]()[1:3], []
    with saved_tensors_hooks(lambda tensor: saved.append(tensor.shape), lambda _: None):
        ops.grid_sample(*(tensor.requires_grad_(flag) for tensor, flag in zip(tensors, wanted, strict=True)))
    assert saved == [tensors[position].shape for position in kept]


def test_a_compiled_function_asks_for_as_little():
    args = asking(attention(), weights=True)
    compiled = torch.compile(ops.ms_deform_attn, backend="aot_eager", fullgraph=True, dynamic=True)
    output = compiled(*args)
    with torch.profiler.profile() as profiler:
        output.sum().backward()
    names = {event.name for event in profiler.events() if event.name.startswith("gatherfuse::")}
    assert names == {"gatherfuse::ms_deform_attn_backward_of_4"}
    assert_close(both_ways(compiled, *args), both_ways(ops.ms_deform_attn, *args), rtol=0, atol=0)


def test_boxes_alone_get_none():
    input, rois = scene()
    assert torch.autograd.grad(ops.roi_align(input, rois.requires_grad_(), 2).sum(), rois, allow_unused=True) == (None,)


def test_a_backward_that_reads_nothing_can_run_twice():
    boxes = torch.tensor([[0, 1.0, 1.0, 3.0, 3.0]], requires_grad=True)
    total = ops.roi_align(torch.ones(1, 1, 4, 4), boxes, 2).sum()
    total.backward()
    total.backward()
    assert boxes.grad is None
