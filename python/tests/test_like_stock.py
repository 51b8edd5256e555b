"""Odd input and odd timing that stock takes in its stride."""

import os
import signal
import threading

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torchvision.models.detection import roi_heads
from torchvision.models.detection.transform import _resize_image_and_masks

import gatherfuse
from gatherfuse import _swap, ops
from samples import SAMPLES, both_ways
from support import counting, random_boxes, scene


def unaligned(tensor):
    """The same values, one byte past an aligned address, and one element into their storage."""
    buffer = bytearray(1 + tensor.element_size() + tensor.nbytes)
    moved = torch.frombuffer(buffer, dtype=tensor.dtype, offset=1)[1:].view(tensor.shape)
    assert moved.data_ptr() % 2 == 1 or tensor.element_size() == 1
    return moved.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_op_takes_unaligned_tensors(name):
    function, *args = SAMPLES[name]()
    moved = tree_map_only(Tensor, unaligned, args)
    assert_close(both_ways(function, *moved), both_ways(function, *args), rtol=0, atol=0, equal_nan=True)
    assert gatherfuse.plan(function, *moved).output_bytes == gatherfuse.plan(function, *args).output_bytes


def test_a_users_kernel_takes_unaligned_views_and_gradients():
    square = gatherfuse.compile("#[grad(x)] fn f(x: f64[N, M]) -> f64[N, M] { out[n, m] = x[n, m] * x[n, m]; }")
    x = unaligned(torch.arange(6.0).double())[1::2].expand(4, 3).requires_grad_()
    output = square(x)
    assert_close(output, x * x)
    assert_close(torch.autograd.grad(output, x, unaligned(torch.ones_like(output)))[0], 2 * x)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_plan_counts_the_copy_of_an_unaligned_tensor(device):
    input, rois = scene()
    plain, moved = (gatherfuse.plan(ops.roi_align, each, rois, 2, device=device) for each in (input, unaligned(input)))
    assert moved.workspace_bytes - plain.workspace_bytes == input.nbytes
    assert moved.backward == plain.backward, "the backward does not read the input"


def test_a_mistake_beside_an_unaligned_tensor_is_the_one_reported():
    input, rois = scene()
    rois[1, 0] = 7
    with pytest.raises(ValueError, match="row 1 of `boxes` has image index 7"):
        ops.roi_align(unaligned(input), rois, 2)


def pil_masks():
    masks = torch.from_numpy(np.array(Image.fromarray(np.eye(4, dtype=np.uint8) * 255).convert("1")))[None]
    assert (masks.dtype, masks.view(torch.uint8).max()) == (torch.bool, 255)
    return masks


@pytest.mark.parametrize("wrap", [lambda function: function, torch.compile(backend="aot_eager", fullgraph=True)])
def test_resized_bools_are_stored_as_0_and_1(wrap):
    resized = wrap(ops.resize_masks)(pil_masks(), 8)
    assert resized.dtype == torch.bool
    assert_close(resized.view(torch.uint8)[0], torch.eye(4).kron(torch.ones(2, 2)).byte())


def test_the_detectors_resize_bools_to_0_and_1():
    def resize():
        return _resize_image_and_masks(torch.ones(3, 4, 4), 8, 8, {"masks": pil_masks()}, None)[1]["masks"]

    expected = resize()
    with gatherfuse.patch(), counting() as grown:
        assert_close(resize(), expected)
    assert (grown["resize_masks"], expected.max()) == (1, 1)


def test_pasted_masks_need_no_gradient_for_their_boxes():
    args = torch.rand(3, 1, 4, 4), random_boxes(3, side=8).requires_grad_(), (16, 16)
    expected = roi_heads.paste_masks_in_image(*args)
    with gatherfuse.patch(), counting() as grown:
        assert_close(roi_heads.paste_masks_in_image(*args).numpy(), expected.numpy())
    assert grown["paste_masks"] == 1


@pytest.mark.parametrize("boxes", [torch.tensor([[0.0, 0, 3, 3]]), [torch.tensor([[0.0, 0, 3]])]])
def test_ps_roi_align_checks_its_boxes_before_its_channels(boxes, patched):
    with pytest.raises(AssertionError, match="`boxes`"):
        torchvision.ops.ps_roi_align(torch.ones(1, 1, 8, 8), boxes, (2, 2))


@pytest.mark.parametrize("step", ["apply", "undo"])
def test_a_child_that_is_forked_while_another_thread_patches_can_patch(step, monkeypatch):
    is_inside, has_forked, stock = threading.Event(), threading.Event(), getattr(_swap.Swap, step)

    def linger(swap):
        if not is_inside.is_set():
            is_inside.set()
            # A fork that does not wait for this thread happens now.
            has_forked.wait(0.2)
        stock(swap)

    monkeypatch.setattr(_swap.Swap, step, linger)
    thread = threading.Thread(target=lambda: gatherfuse.patch().undo())
    thread.start()
    is_inside.wait()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            with gatherfuse.patch(), counting() as grown:
                torch.set_num_threads(1)
                torchvision.ops.box_iou(random_boxes(2), random_boxes(2))
            os._exit(grown["box_iou"] - 1)
        finally:
            os._exit(1)
    has_forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
