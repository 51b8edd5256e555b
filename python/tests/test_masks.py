"""Mask targets, pasting and resizing, beside torchvision."""

from math import inf, nan

import pytest
import torch
from torch.testing import assert_close
from torchvision.models.detection import roi_heads

from gatherfuse._workloads import peers
from gatherfuse._workloads.measures import distance
from gatherfuse.ops import mask_targets, paste_masks_in_image, resize_masks
from support import gradients, random_boxes, signature

IMAGE = (61, 83)
EDGE_BOXES = [(-20, -9, 30, 12), (70, 50, 120, 90), (-5, -5, 99, 99), (7, 7, 7, 7), (9, 9, 9.4, 30), (30, 20, 25, 40)]


def boxes_to_paste(dtype=torch.float32):
    return torch.cat([random_boxes(20, side=55), torch.tensor(EDGE_BOXES)]).to(dtype)


@pytest.mark.parametrize("mask_dtype", [torch.uint8, torch.bool, torch.float32])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_targets(mask_dtype, dtype, tolerance):
    masks, boxes = torch.randint(3, (4, *IMAGE)).to(mask_dtype), boxes_to_paste(dtype)
    args = (masks, boxes, torch.randint(4, (len(boxes),)), 7)
    ours, theirs = mask_targets(*args), roi_heads.project_masks_on_boxes(*args)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert distance(ours, theirs) <= tolerance


def test_targets_of_an_image_with_no_objects():
    masks = torch.empty(0, *IMAGE, dtype=torch.uint8)
    assert mask_targets(masks, torch.empty(0, 4), torch.empty(0, dtype=torch.int64), (3, 5)).shape == (0, 3, 5)


def test_the_signature_of_pasting_begins_as_torchvisions():
    assert signature(paste_masks_in_image)[:4] == signature(roi_heads.paste_masks_in_image)


@pytest.mark.parametrize("padding", [0, 1, 3])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_pasting_and_its_gradient(dtype, tolerance, padding):
    boxes = boxes_to_paste(dtype)
    masks = [torch.rand(len(boxes), 1, 9, 9, dtype=dtype)]
    ours, theirs = (
        gradients(lambda masks, paste=paste: paste(*masks, boxes, IMAGE, padding), masks)
        for paste in (paste_masks_in_image, roi_heads.paste_masks_in_image)
    )
    assert max(map(distance, ours, theirs)) <= tolerance


@pytest.mark.parametrize("box_dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_pasting_in_other_types(dtype, box_dtype):
    boxes = boxes_to_paste(box_dtype)
    masks = torch.rand(len(boxes), 1, 28, 28).to(dtype)
    ours, theirs = paste_masks_in_image(masks, boxes, IMAGE), roi_heads.paste_masks_in_image(masks, boxes, IMAGE)
    assert_close(ours, theirs, rtol=0, atol=max(2 * torch.finfo(dtype).eps, 1e-5))


@pytest.mark.parametrize("threshold", [0.5, 0.3, 0, -1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_threshold_is_a_comparison_of_the_pasted_floats(dtype, threshold):
    boxes = boxes_to_paste()
    args = (torch.rand(len(boxes), 1, 9, 9).to(dtype), boxes, IMAGE)
    assert_close(paste_masks_in_image(*args, threshold=threshold), paste_masks_in_image(*args) > threshold)


def test_pasting_boxes_that_are_outside_huge_or_not_finite():
    outside = [(200, 200, 300, 300), (-90, 5, -50, 20), (nan, 0, 9, 9), (0, 0, inf, 9), (1e30, 0, 2e30, 9)]
    pasted = paste_masks_in_image(torch.ones(6, 1, 4, 4), torch.tensor([*outside, (-1e9, -1e9, 1e9, 1e9)]), IMAGE)
    assert not pasted[:5].any()
    assert_close(pasted[5], torch.ones(1, *IMAGE))
    assert paste_masks_in_image(torch.ones(0, 1, 4, 4), torch.ones(0, 4), IMAGE).shape == (0, 1, *IMAGE)


def test_resizing_gives_torchvisions_bytes():
    sides = [1, 2, 3, 7, 14, 33, 46, 100, 427, 640, 1333]
    for old in sides:
        for new in [*sides, 2 * old, 82, 800, 1199]:
            masks = torch.randint(256, (2, old, 5), dtype=torch.uint8)
            assert torch.equal(resize_masks(masks, (new, 9)), peers.resize_masks(masks, (new, 9))), (old, new)
            assert torch.equal(resize_masks(masks.mT, (9, new)), peers.resize_masks(masks.mT, (9, new))), (old, new)


@pytest.mark.parametrize("count", [0, 3])
def test_resizing_keeps_booleans(count):
    masks = torch.rand(count, *IMAGE) > 0.5
    assert_close(resize_masks(masks, (40, 99)), peers.resize_masks(masks, (40, 99)).bool())
