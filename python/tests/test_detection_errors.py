"""Bad input to the ops besides roi_align raises an ordinary exception that names the argument."""

from math import nan

import pytest
import torch

from gatherfuse import ops

BOXES, MAPS = torch.tensor([[0.0, 0, 4, 4], [1, 1, 3, 5]]), torch.ones(1, 2, 8, 8)
BYTES, IMAGE = torch.ones(2, 8, 8, dtype=torch.uint8), torch.ones(3, 4, 5)

GOOD = {
    ops.box_iou: {"boxes1": BOXES, "boxes2": BOXES.expand(2, 2, 4)},
    ops.match_boxes: {"gt": BOXES, "anchors": BOXES, "high": 0.7, "low": 0.3},
    ops.label_boxes: {"gt": BOXES, "anchors": BOXES, "thresholds": [0.3, 0.7], "labels": [0, -1, 1]},
    ops.multi_scale_roi_align: {"levels": [MAPS, MAPS], "boxes": [BOXES], "output_size": 2, "scales": [0.5, 0.25]},
    ops.roi_align: {"input": [MAPS], "boxes": [BOXES], "output_size": 2},
    ops.mask_targets: {"masks": BYTES, "boxes": BOXES, "matched": torch.tensor([1, 0]), "output_size": 2},
    ops.paste_masks_in_image: {"masks": torch.ones(2, 1, 3, 3), "boxes": BOXES, "img_shape": (8, 8)},
    ops.resize_masks: {"masks": BYTES, "size": (3, 4)},
    ops.resize_pad: {"images": [IMAGE, IMAGE], "sizes": [(4, 6), (7, 2)], "mean": [0] * 3, "std": [1] * 3},
}

BAD = [
    (ops.box_iou, "boxes1", BOXES.tolist(), TypeError),
    (ops.box_iou, "boxes1", BOXES[0], ValueError),
    (ops.box_iou, "boxes1", BOXES.cfloat(), TypeError),
    (ops.box_iou, "boxes1", BOXES.expand(3, 2, 4), ValueError),
    (ops.box_iou, "boxes2", BOXES[:, :3], ValueError),
    (ops.box_iou, "boxes2", BOXES.to("meta"), ValueError),
    (ops.box_iou, "fmt", "xywhr", ValueError),
    (ops.match_boxes, "gt", None, TypeError),
    (ops.match_boxes, "gt", torch.empty(0), ValueError),
    (ops.match_boxes, "anchors", BOXES[None], ValueError),
    (ops.match_boxes, "low", 0.8, ValueError),
    (ops.match_boxes, "high", nan, ValueError),
    (ops.label_boxes, "thresholds", [0.7, 0.3], ValueError),
    (ops.label_boxes, "labels", [0, 1], ValueError),
    (ops.label_boxes, "labels", [0, 300, 1], ValueError),
    (ops.multi_scale_roi_align, "levels", MAPS, TypeError),
    (ops.multi_scale_roi_align, "levels", [], ValueError),
    (ops.multi_scale_roi_align, "levels", [MAPS, None], TypeError),
    (ops.multi_scale_roi_align, "levels", [MAPS, MAPS[:, :1]], ValueError),
    (ops.multi_scale_roi_align, "levels", [MAPS, MAPS[0]], ValueError),
    (ops.multi_scale_roi_align, "levels", [MAPS, MAPS.double()], ValueError),
    (ops.multi_scale_roi_align, "levels", [MAPS, MAPS.to("meta")], ValueError),
    (ops.multi_scale_roi_align, "boxes", [BOXES, BOXES], ValueError),
    (ops.multi_scale_roi_align, "scales", [0.5], ValueError),
    (ops.multi_scale_roi_align, "scales", [0.5, 0.125], ValueError),
    (ops.multi_scale_roi_align, "scales", [0.6, 0.3], ValueError),
    (ops.multi_scale_roi_align, "scales", [0, 0], ValueError),
    (ops.roi_align, "input", [], ValueError),
    (ops.roi_align, "input", [MAPS.expand(2, -1, -1, -1)], ValueError),
    (ops.roi_align, "input", [MAPS, MAPS[:, :1]], ValueError),
    (ops.roi_align, "boxes", [BOXES, BOXES], ValueError),
    (ops.mask_targets, "masks", BYTES[0], ValueError),
    (ops.mask_targets, "boxes", BOXES.long(), ValueError),
    (ops.mask_targets, "matched", [1, 0], TypeError),
    (ops.mask_targets, "matched", torch.tensor([1, 2]), ValueError),
    (ops.mask_targets, "matched", torch.tensor([1, -1]), ValueError),
    (ops.mask_targets, "matched", torch.tensor([1]), ValueError),
    (ops.paste_masks_in_image, "masks", torch.ones(2, 1, 3, 4), ValueError),
    (ops.paste_masks_in_image, "masks", BYTES[:, None], ValueError),
    (ops.paste_masks_in_image, "boxes", BOXES[:1], ValueError),
    (ops.paste_masks_in_image, "img_shape", (3, 8, 8), ValueError),
    (ops.paste_masks_in_image, "padding", -1, ValueError),
    (ops.resize_masks, "masks", BYTES.float(), ValueError),
    (ops.resize_masks, "size", (3, -4), ValueError),
    (ops.resize_pad, "images", [], ValueError),
    (ops.resize_pad, "images", [IMAGE, IMAGE.byte()], ValueError),
    (ops.resize_pad, "images", [IMAGE, IMAGE[:1]], ValueError),
    (ops.resize_pad, "images", [IMAGE, IMAGE[:, :0]], ValueError),
    (ops.resize_pad, "sizes", [(4, 6)], ValueError),
    (ops.resize_pad, "sizes", (4, 6), ValueError),
    (ops.resize_pad, "sizes", [(4, 6), (0, 2)], ValueError),
    (ops.resize_pad, "mean", [0], ValueError),
    (ops.resize_pad, "size_divisible", 0, ValueError),
    (ops.resize_pad, "pad_to", (7, 5), ValueError),
]


@pytest.mark.parametrize(("function", "name", "value", "kind"), BAD)
def test_the_argument_is_named(function, name, value, kind):
    function(**GOOD[function])
    with pytest.raises(kind, match=rf"`{name}[`\[]"):
        function(**GOOD[function] | {name: value})


def test_a_pyramid_with_none_of_the_named_maps():
    with pytest.raises(ValueError, match=r"`x` has the maps \['a'\]"):
        ops.MultiScaleRoIAlign(["b"], 2, 2)({"a": MAPS}, [BOXES], [(8, 8)])
