"""Measures the steps of detectron2 that `patch()` takes, stock and patched, on an image of 800 x 1344."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import detectron2
import torch
from detectron2.config import get_cfg
from detectron2.layers import ShapeSpec, mask_ops
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator.rpn import RPN
from detectron2.modeling.roi_heads.mask_head import mask_rcnn_loss
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils.events import EventStorage
from torch import Tensor

import gatherfuse
from gatherfuse._check import devices
from gatherfuse._timer import median_ms
from gatherfuse._workloads import data
from gatherfuse._workloads.case import CPU, Call
from gatherfuse._workloads.data import IMAGE
from gatherfuse._workloads.measures import distance, peak_mib

from . import options

# A mask target within rounding of one half may fall on either side, and each moves the loss by about 1e-5.
TOLERANCE = 1e-4


def config(file: str, *settings: object) -> Any:
    """One of the configurations that come with detectron2."""
    cfg = get_cfg()
    cfg.merge_from_file(str(Path(detectron2.__file__).parent / "model_zoo/configs" / file))
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", *settings])
    return cfg


def _boxes(count: int) -> Tensor:
    return data.boxes(count, IMAGE, (32, 600))


def _label_anchors() -> Call:
    strides = {f"p{level}": 2**level for level in range(2, 7)}
    shapes = {name: ShapeSpec(channels=1, stride=stride) for name, stride in strides.items()}
    rpn = RPN(config("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"), shapes)
    anchors = rpn.anchor_generator([torch.empty([-(-side // stride) for side in IMAGE]) for stride in strides.values()])
    truth = [Instances(IMAGE, gt_boxes=Boxes(_boxes(200)))]

    def call() -> Sequence[Tensor]:
        torch.manual_seed(0)
        return [part for [part] in rpn.label_and_sample_anchors(anchors, truth)]

    return call


def _mask_loss() -> Call:
    boxes, logits = _boxes(100), torch.randn(100, 1, 28, 28)
    rows, columns = (torch.arange(side) + 0.5 for side in IMAGE)
    ellipses = [
        ((2 * rows[:, None] - y1 - y2) / (y2 - y1)) ** 2 + ((2 * columns - x1 - x2) / (x2 - x1)) ** 2 < 1
        for x1, y1, x2, y2 in boxes
    ]
    proposals = Boxes(boxes + 4 * torch.randn(100, 4))
    instances = [Instances(IMAGE, gt_masks=BitMasks(torch.stack(ellipses)), proposal_boxes=proposals)]

    def call() -> Sequence[Tensor]:
        with EventStorage():
            return [mask_rcnn_loss(logits, instances)]

    return call


def _paste() -> Call:
    masks, boxes = torch.rand(100, 28, 28), _boxes(100)
    return lambda: [mask_ops.paste_masks_in_image(masks, boxes, IMAGE)]


def _pool() -> Call:
    levels, boxes = data.pyramid(1)
    pooler = ROIPooler(7, [1 / stride for stride in data.FPN_STRIDES], 0, "ROIAlignV2")

    def call() -> Sequence[Tensor]:
        pooled = pooler(levels, list(map(Boxes, boxes)))
        return pooled.detach(), *torch.autograd.grad(pooled, levels, pooled.detach())

    return call


#: What makes each call, and the most MiB that it may take beyond its results.
STEPS: dict[str, tuple[Callable[[], Call], float]] = {
    "label_and_sample_anchors": (_label_anchors, 40),
    "mask_rcnn_loss": (_mask_loss, 30),
    "paste_masks_in_image": (_paste, 32),
    "ROIPooler": (_pool, 32),
}


def _difference(result: Tensor, oracle: Tensor) -> tuple[float, str]:
    if result.is_floating_point():
        return (error := distance(result, oracle)), f"{error:.0e}"
    count = int((result != oracle).sum())
    return count / max(int(oracle.count_nonzero()), 1), f"{count} differ"


def _measure(call: Call, repeats: int) -> tuple[Sequence[Tensor], tuple[float, float], float]:
    return call(), peak_mib(call, CPU), median_ms({0: call}, repeats)[0]


def main() -> int:
    repeats, are_right = options.parser("detectron2", __doc__).parse_args().repeats, True
    torch.set_num_threads(2)
    print(*devices.describe(CPU), "2 threads", sep=", ")
    print(f"{'':26}{'stock ms':>10}{'ours ms':>10}{'stock MiB':>11}{'ours MiB':>10}{'results':>9}  against stock")
    for name, (build, spare_mib) in STEPS.items():
        torch.manual_seed(0)
        call = build()
        oracles, (stock_mib, _), stock_ms = _measure(call, repeats)
        with gatherfuse.patch():
            results, (our_mib, results_mib), our_ms = _measure(call, repeats)
        errors, details = zip(*map(_difference, results, oracles), strict=True)
        are_right &= all(error <= TOLERANCE for error in errors)
        figures = f"{stock_ms:10.1f}{our_ms:10.1f}{stock_mib:11.0f}{our_mib:10.1f}{results_mib:9.1f}"
        excess = [f"over {spare_mib} MiB beyond its results"] * (our_mib > results_mib + spare_mib)
        print(f"{name:26}{figures}  {', '.join([*details, *excess])}")
    return 0 if are_right else 1
