"""The checks that are no one workload's."""

import re
from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor, nn

from .._launch import check
from .._patch import patch
from .._registry import stats
from .._workloads.case import CPU, Side, detached, deterministic
from .._workloads.data import RoiAlign, boxes
from .._workloads.measures import are_identical, compare
from .._workloads.peers import vision
from ..ops import roi_align
from .report import Row

# So many channels take the widest schedules, and leave a remainder.
SMALL = RoiAlign((2, 136, 25, 31), 37, (8, 200), (7, 5), 1 / 8, 2, False)
TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-12, torch.float16: 2**-10, torch.bfloat16: 2**-7}


def types(device: torch.device, row: Row) -> None:
    """`roi_align` in every type, both layouts and each way of sampling."""
    features, rois, size, scale, *_ = SMALL()
    layouts = (torch.contiguous_format, torch.channels_last)
    for dtype, layout, ratio, aligned in product(TOLERANCES, layouts, (2, -1), (False, True)):
        input, wide = features.to(dtype, memory_format=layout), torch.promote_types(dtype, torch.float32)
        rest, label = (rois.to(wide), size, scale, ratio, aligned), f"{dtype}, {layout}, sampling_ratio {ratio}"
        ours = Side(roi_align, detached((input, *rest), device))
        results = ours.results()
        row.faults += [f"the bits differ from run to run in {label}"] * (not are_identical(ours.results(), results))
        oracles = [Side(roi_align, (input.to(wide), *rest)).results()]
        with row.needing_torchvision("not compared with stock"):
            oracles.append(Side(vision("ops.roi_align"), (input.to(wide), *rest)).results())
        for oracle in oracles:
            is_right, error = compare([result.to(CPU, wide) for result in results], oracle, TOLERANCES[dtype])
            row.faults += [f"off by {error:.1e} in {label}"] * (not is_right or results[0].dtype != dtype)


def bad_row(device: torch.device, row: Row) -> None:
    """The CPU raises at once. A GPU gives zeros for the row, and raises once, later."""
    input, rois, *options = detached(SMALL(), device)
    expected, message = roi_align(input, rois, *options).detach(), ""
    rois[3, 0], expected[3] = 9, 0
    try:
        if not torch.equal(roi_align(input, rois, *options), expected):
            row.faults.append("the bad row is not zeros, or has changed another")
        check(device)
    except ValueError as error:
        message = str(error)
    if not re.search("row 3 of `(boxes|rois)` has image index 9", message):
        row.faults.append(f"the report is {message!r}")


def _trained_weights(device: torch.device) -> list[Tensor]:
    """Of a narrow Mask R-CNN, after three steps on noise."""
    torch.manual_seed(0)
    from torchvision.models.detection import MaskRCNN, backbone_utils, mask_rcnn

    stages = [nn.Sequential(nn.Conv2d(*sizes), nn.ReLU()) for sizes in [(3, 16, 4, 4), *[(16, 16, 2, 2)] * 3]]
    body, names = nn.Sequential(*stages), {name: name for name in "0123"}
    size, proposals = (512, 256) if device.type == "cuda" else (64, 8)
    options = {"min_size": size, "max_size": size, "box_batch_size_per_image": proposals}
    backbone, head = backbone_utils.BackboneWithFPN(body, names, [16] * 4, 16), mask_rcnn.MaskRCNNHeads(16, [256], 1)
    model = MaskRCNN(backbone, 4, mask_head=head, **options).to(device).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    for _ in range(3):
        masks = torch.randint(2, (3, size, size), dtype=torch.uint8)
        target = {"boxes": boxes(3, (size, size), (size / 5, size / 2)), "labels": torch.arange(1, 4), "masks": masks}
        losses = model(*detached((list(torch.rand(2, 3, size, size)), [target] * 2), device))
        optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        optimizer.step()
    return [weights.detach() for weights in model.parameters()]


def training(device: torch.device, row: Row) -> None:
    before = stats()["multi_scale_roi_align_backward"]
    with deterministic(), patch():
        first, second = _trained_weights(device), _trained_weights(device)
    row.faults += ["our kernels did not run"] * (stats()["multi_scale_roi_align_backward"] == before)
    row.faults += ["the weights are not finite"] * (not all(weights.isfinite().all() for weights in first))
    row.faults += ["two runs end with different weights"] * (not are_identical(first, second))


SCENARIOS: dict[str, Callable[[torch.device, Row], None]] = {each.__name__: each for each in (types, bad_row, training)}
