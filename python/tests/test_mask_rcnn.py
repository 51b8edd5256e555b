"""Whole training steps, stock and patched. Two plain runs are compared in test_device_cases.py."""

import json
import math
import re

import pytest
import torch
from torch import nn

import gatherfuse
import mask_rcnn
from gatherfuse._workloads.measures import distance
from support import ROOT, counting, run_program

PYRAMID = ("multi_scale_roi_align", "multi_scale_roi_align_backward")


class SameGates:
    """A hook that records the values entering the heads' ReLUs in one run, and gives the next run the same signs.

    Of millions of float32 values, one is often within rounding of zero. Which side it falls on moves the backbone's
    gradient by up to 5e-4, also between torchvision's own float32 and float64 kernels.
    """

    def __init__(self):
        self.recorded, self.flips = {}, 0

    def watch(self, heads):
        for name, layer in heads.named_modules():
            if isinstance(layer, (nn.Linear, nn.Conv2d, nn.ConvTranspose2d)):
                layer.register_forward_hook(lambda layer, inputs, output, name=name: self.align(name, output))

    def align(self, name, output):
        change = self.recorded.setdefault(name, output.detach().clone()) - output.detach()
        is_flipped = (self.recorded[name] > 0) != (output > 0)
        assert (change[is_flipped].abs() < 1e-5 * output.abs().max()).all()
        self.flips += int(is_flipped.sum())
        return output + change * is_flipped


def test_the_first_step_matches_stock():
    torch.use_deterministic_algorithms(True)
    settings, gates = mask_rcnn.Settings(torch.device("cpu"), steps=1, size=128, proposals=16), SameGates()

    def step():
        model = mask_rcnn.build_model(settings)
        gates.watch(model.roi_heads)
        with counting() as grown:
            [losses] = mask_rcnn.train(model, settings)
        return losses, torch.cat([weights.grad.flatten() for weights in model.backbone.parameters()]), grown

    stock_losses, stock_gradient, stock_launches = step()
    with gatherfuse.patch():
        losses, gradient, launches = step()
    worst = max(abs(losses[name] - loss) for name, loss in stock_losses.items())
    print(f"losses within {worst:.1e}, gradient within {distance(gradient, stock_gradient):.1e}, {gates.flips} flips")
    assert losses == pytest.approx(stock_losses, rel=1e-5)
    assert distance(gradient, stock_gradient) <= 1e-4
    assert gates.flips <= 10
    assert not stock_launches
    launches.pop("compilations", None)
    # Each of two heads pools once, and both the RPN and the heads match each image.
    each_image = {
        "match_boxes": 2 * mask_rcnn.IMAGES,
        "mask_targets": mask_rcnn.IMAGES,
        "resize_masks": mask_rcnn.IMAGES,
    }
    assert launches == dict.fromkeys(PYRAMID, 2) | each_image


def test_two_distributed_runs_end_with_the_same_weights(tmp_path):
    printed = run_program("distributed.py", ROOT / "examples", tmp_path / "store", GLOO_SOCKET_IFNAME="lo")
    print(printed)
    first, second = map(json.loads, printed.splitlines())
    assert first["losses"] != second["losses"], "each process has its own images"
    assert all(map(math.isfinite, first["losses"] + second["losses"]))
    assert first["hashes"] + second["hashes"] == first["hashes"][:1] * 4
    assert first["stats"][PYRAMID[1]] == second["stats"][PYRAMID[1]] == 2 * 3 * 2


def test_the_example_reports_both_runs(run_main):
    printed = run_main(mask_rcnn.main, "--steps", 1, "--size", 32, "--proposals", 4)
    run = r"  step 1  [\d.]+ s  classifier .*\n  weights [0-9a-f]{16}  peak memory \d+ MiB\n  (\{.*)\n"
    stock, patched = re.fullmatch(f"stock\n{run}patched\n{run}", printed).groups()
    assert stock == "{}"
    assert "'multi_scale_roi_align': 2," in patched
