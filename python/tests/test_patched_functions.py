"""The patched functions besides roi_align: which calls are ours, and that the others work as before."""

from functools import partial

import pytest
import torch
import torchvision
from torch.autograd import forward_ad
from torch.testing import assert_close
from torchvision.models.detection import roi_heads
from torchvision.models.detection.transform import _resize_image_and_masks
from torchvision.ops import box_iou, poolers

import gatherfuse
from support import IOU_FAMILY, counting, needs_torchscript, random_boxes, run_python

BOXES, OTHERS = random_boxes(5), random_boxes(7)


def launches(call, **tolerances):
    """Holds a patched call to a stock one, and names the kernels that it ran."""
    expected = call()
    with gatherfuse.patch(), counting() as grown:
        assert_close(call(), expected, **tolerances)
    return set(grown) - {"compilations"}


@pytest.mark.parametrize("name", IOU_FAMILY)
def test_the_iou_family(name):
    function = getattr(torchvision.ops, name)
    assert launches(lambda: function(BOXES, boxes2=OTHERS.half())) == {name}
    assert launches(lambda: function(BOXES.expand(3, 5, 4), OTHERS)) == {f"batched_{name}"}
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    assert launches(lambda: compiled(BOXES, OTHERS)) == {name}


def second_derivative():
    boxes = BOXES.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(box_iou(boxes, OTHERS).sum(), boxes, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), boxes)


def tangent():
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(box_iou(forward_ad.make_dual(BOXES, BOXES), OTHERS)).tangent


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.func.vmap(box_iou)(BOXES[None], OTHERS[None]),
        lambda: torch.func.grad(lambda boxes: box_iou(boxes, OTHERS).sum())(BOXES),
        second_derivative,
        tangent,
    ],
)
def test_transforms_and_derivatives_are_ours(call):
    assert "box_iou" in launches(call)


class Overlap(torch.nn.Module):
    def forward(self, first, second):
        return box_iou(first, second)


@pytest.mark.parametrize(
    "call",
    [
        lambda: box_iou(BOXES.long(), OTHERS.long()),
        lambda: box_iou(BOXES.double(), OTHERS),
        lambda: box_iou(BOXES.half(), OTHERS, "xywh"),
        lambda: box_iou(BOXES[0], OTHERS),
        lambda: box_iou(BOXES.to("meta"), OTHERS.to("meta")).shape,
        lambda: torch.export.export(Overlap(), (BOXES, OTHERS)).module()(BOXES, OTHERS),
    ],
)
def test_stock_keeps_what_the_kernels_would_not_serve_alike(call):
    assert not launches(call, rtol=0, atol=0)


@needs_torchscript
@pytest.mark.parametrize(
    "record", [lambda *args: torch.jit.script(box_iou), lambda args: torch.jit.trace(box_iou, args, check_trace=False)]
)
def test_torchscript_of_box_iou_is_stock(record):
    assert not launches(lambda: record((BOXES, OTHERS))(BOXES, OTHERS))


def test_an_eps_that_is_a_tensor_is_left_to_stock_which_calls_box_iou():
    assert launches(lambda: torchvision.ops.distance_box_iou(BOXES, OTHERS, torch.tensor(0.1))) == {"box_iou"}


def test_bad_input_raises_stocks_errors(patched):
    with pytest.raises(ValueError, match="Unsupported"):
        box_iou(BOXES, OTHERS, "yxyx")
    with pytest.raises(RuntimeError, match="must match the size"):
        box_iou(BOXES.expand(2, 5, 4), OTHERS.expand(3, 7, 4))


def test_pasting_is_stock_when_it_needs_a_gradient():
    masks = torch.rand(5, 1, 6, 6, requires_grad=True)
    paste = partial(roi_heads.paste_masks_in_image, masks, BOXES, (160, 170))
    assert not launches(paste)
    assert launches(torch.no_grad()(paste)) == {"paste_masks"}


@pytest.mark.parametrize(("dtype", "kernel"), [(torch.uint8, "mask_targets"), (torch.float32, "roi_align")])
def test_mask_targets(dtype, kernel):
    masks = torch.randint(2, (3, 120, 130), dtype=dtype)
    assert launches(lambda: roi_heads.project_masks_on_boxes(masks, BOXES, torch.arange(5) % 3, 4)) == {kernel}


@pytest.mark.parametrize("fixed_size", [None, (50, 31)])
@pytest.mark.parametrize(
    ("masks", "is_ours"),
    [
        (torch.randint(256, (2, 43, 64), dtype=torch.uint8), True),
        (torch.rand(2, 43, 64) > 0.5, True),
        (torch.rand(2, 43, 64) * 3, False),
        (torch.ones(2, 20, 30, dtype=torch.uint8), False),
        (None, False),
    ],
)
def test_resizing_changes_no_bit_of_images_or_masks(masks, is_ours, fixed_size):
    def resize():
        return _resize_image_and_masks(image, 80, 133, None if masks is None else {"masks": masks}, fixed_size)

    image = torch.rand(3, 43, 64)
    assert launches(resize, rtol=0, atol=0) == ({"resize_masks"} if is_ours else set())


@pytest.mark.parametrize("change", [None, "eps", "k_max", "mapper", "dtype"])
def test_a_pooler_that_was_changed_keeps_its_levels(change):
    maps = {name: torch.randn(1, 2, side, side, dtype=torch.float64) for name, side in (("a", 40), ("b", 20))}
    pooler = poolers.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=64)
    pool = partial(pooler, maps, [BOXES.double()], [(160, 160)])
    pool()
    match change:
        case "eps" | "k_max":
            setattr(pooler.map_levels, change, 2)
        case "mapper":
            pooler.map_levels = lambda boxes: torch.arange(5) % 2
        case "dtype":
            maps["b"] = maps["b"].float()
            pool = torch.autocast("cpu")(partial(pooler, maps | {"a": maps["a"].bfloat16()}, [BOXES], [(160, 160)]))
    assert launches(pool) == {"roi_align" if change else "multi_scale_roi_align"}


def test_functions_that_a_user_replaced_before_patching():
    program = """
import functools, torch, torchvision, gatherfuse
from torchvision.models.detection import RetinaNet
from torchvision.ops import boxes

def own_loss(self):
    return "own"

stock = boxes.box_iou
boxes.box_iou = functools.wraps(stock)(lambda *args: 2 * stock(*args))
RetinaNet.compute_loss = own_loss
gatherfuse.patch()
box = torch.tensor([[0.0, 0, 1, 1]])
print(RetinaNet.compute_loss(None), boxes.box_iou(box, box).item(), gatherfuse.stats()["box_iou"])
"""
    assert run_python("-c", program) == "own 2.0 1\n"
