"""torchvision's detectors while patched: stock's results, with no IoU matrix."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision import tv_tensors
from torchvision.models import detection
from torchvision.models.detection._utils import Matcher, SSDMatcher
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign, generalized_box_iou
from torchvision.ops import boxes as box_ops

import gatherfuse
from support import counting, needs_torchscript, random_boxes

SIDE = 96
LEVELS = ["0", "1", "2"]


class Backbone(nn.Module):
    """A small pyramid with no ReLU, whose gates could tip on a rounding."""

    out_channels = 8

    def __init__(self):
        super().__init__()
        self.levels = nn.ModuleList(nn.Conv2d(3, 8, stride, stride) for stride in (4, 8, 16))

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        maps: dict[str, torch.Tensor] = {}
        for number, level in enumerate(self.levels):
            maps[str(number)] = level(images)
        return maps


def build(kind):
    def pool(size):
        return MultiScaleRoIAlign(LEVELS, size, 2, canonical_scale=48)

    torch.manual_seed(0)
    anchors = AnchorGenerator(((8,), (16,), (32,)), ((0.5, 1, 2),) * 3)
    common = {"min_size": 128, "max_size": 160}
    if kind == "retina":
        head = detection.retinanet.RetinaNetHead(8, 3, 3)
        return detection.RetinaNet(Backbone(), 3, anchor_generator=anchors, head=head, **common)
    common |= {"rpn_anchor_generator": anchors, "box_roi_pool": pool(3), "box_batch_size_per_image": 16}
    common |= {"box_detections_per_img": 5, "rpn_post_nms_top_n_train": 100, "rpn_post_nms_top_n_test": 20}
    if kind == "mask":
        return detection.MaskRCNN(Backbone(), 3, mask_roi_pool=pool(4), **common)
    if kind == "keypoint":
        head = detection.keypoint_rcnn.KeypointRCNNHeads(8, [512])
        return detection.KeypointRCNN(Backbone(), 3, keypoint_roi_pool=pool(4), keypoint_head=head, **common)
    return detection.FasterRCNN(Backbone(), 3, **common)


def scenes(*counts):
    """An image for each count of objects, and their targets."""
    torch.manual_seed(1)
    targets = []
    for count in counts:
        boxes = random_boxes(count, side=0.6 * SIDE).round()
        points = torch.cat([boxes[:, None, :2] + torch.rand(count, 17, 2), torch.ones(count, 17, 1)], 2)
        masks = torch.randint(2, (count, SIDE, SIDE + 9), dtype=torch.uint8)
        targets.append({"boxes": boxes, "labels": torch.randint(1, 3, (count,)), "masks": masks, "keypoints": points})
    return [torch.rand(3, SIDE, SIDE + 9) for _ in counts], targets


def step(model, images, targets):
    """The losses, the backbone's gradient, and our launches."""
    torch.manual_seed(2)
    with counting() as grown:
        losses = model(images, targets)
        gradient = torch.autograd.grad(sum(losses.values()), list(model.backbone.parameters()))
    grown.pop("compilations", None)
    return losses, gradient, grown


def compare(model, *scene):
    """Holds a patched step to a stock one, and gives its launches."""
    losses, gradient, stock_launches = step(model, *scene)
    with gatherfuse.patch():
        *results, launches = step(model, *scene)
    assert not stock_launches
    assert all(loss.isfinite() for loss in losses.values())
    assert_close(results[0], losses, rtol=1e-5, atol=1e-7)
    assert_close(results[1], gradient, rtol=1e-3, atol=1e-4)
    return launches


class Shapes(TorchDispatchMode):
    """The shape of every tensor that is made."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **(kwargs or {}))
        self.seen.update(tuple(result.shape) for result in tree_leaves(results) if isinstance(result, torch.Tensor))
        return results


@pytest.mark.parametrize("counts", [(1000,), (0,), (0, 5)], ids=["crowded", "empty", "mixed"])
def test_faster_rcnn_has_stocks_first_step(counts):
    launches = compare(build("faster"), *scenes(*counts))
    assert launches == {"match_boxes": 2 * len(counts), "resize_masks": len(counts)} | dict.fromkeys(
        ["multi_scale_roi_align", "multi_scale_roi_align_backward"], 1
    )


def test_the_real_faster_rcnn_has_stocks_losses():
    torch.manual_seed(0)
    options = {"min_size": 128, "max_size": 160, "box_batch_size_per_image": 32, "num_classes": 3}
    model = detection.fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, **options)

    @torch.no_grad()
    def losses(count):
        return model(*scenes(count))

    stock = [losses(count) for count in (1000, 0)]
    with gatherfuse.patch(), counting() as grown:
        assert_close([losses(count) for count in (1000, 0)], stock, rtol=1e-5, atol=0)
    assert grown["match_boxes"] == 4


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("mask", {"match_boxes": 4, "multi_scale_roi_align": 2, "mask_targets": 2}),
        ("keypoint", {"match_boxes": 4, "multi_scale_roi_align": 2}),
        ("retina", {"match_boxes": 2}),
    ],
)
def test_the_other_detectors_have_stocks_first_step(kind, expected):
    launches = compare(build(kind), *scenes(7, 0))
    assert {name: count for name, count in launches.items() if "backward" not in name} == expected | {"resize_masks": 2}


@pytest.mark.parametrize("kind", ["faster", "mask", "keypoint", "retina"])
def test_the_iou_matrix_is_never_built(kind):
    def matrices():
        with torch.no_grad(), Shapes() as shapes:
            model(*scene)
        return {shape for shape in shapes.seen if len(shape) == 2 and shape[0] == 211 and shape[1] > 211}

    model, scene = build(kind), scenes(211)
    assert len(matrices()) == (1 if kind == "retina" else 2)
    with gatherfuse.patch():
        assert not matrices()


@pytest.mark.parametrize("kind", ["faster", "retina"])
def test_autocast_gives_half_precision_anchors(kind):
    model, scene = build(kind), scenes(7, 0)
    with torch.autocast("cpu"):
        losses, *_ = step(model, *scene)
        with gatherfuse.patch():
            patched_losses, _, launches = step(model, *scene)
    assert_close(patched_losses, losses, rtol=2e-2, atol=1e-4)
    assert launches["match_boxes"] == (2 if kind == "retina" else 4)


def test_targets_from_the_v2_transforms():
    images, [target] = scenes(7)
    target["boxes"] = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=images[0].shape[1:])
    target["masks"] = tv_tensors.Mask(target["masks"].bool())
    assert compare(build("mask"), [tv_tensors.Image(images[0])], [target])["resize_masks"] == 1


def test_predictions():
    model, (images, _) = build("mask").eval(), scenes(0, 0)
    with torch.no_grad():
        expected = model(images)
        with gatherfuse.patch(), counting() as grown:
            assert_close(model(images), expected, rtol=1e-4, atol=1e-4)
    assert grown["paste_masks"] == 2
    assert expected[0]["masks"].any()


class Strict(Matcher):
    def __call__(self, quality):
        return super().__call__(quality / 2)


def customise(model, how, monkeypatch):
    rpn, heads = model.rpn, model.roi_heads
    match how:
        case "similarity":
            rpn.box_similarity = generalized_box_iou
        case "subclass":
            rpn.proposal_matcher = Strict(0.3, 0.1, True)
        case "ssd":
            heads.proposal_matcher = SSDMatcher(0.5)
        case "instance":
            rpn.proposal_matcher.set_low_quality_matches_ = lambda *args: None
        case "class":
            stock = Matcher.__call__
            monkeypatch.setattr(Matcher, "__call__", lambda self, quality: stock(self, quality / 2))
        case "module":
            monkeypatch.setattr(box_ops, "box_iou", box_ops.generalized_box_iou)
        case "thresholds":
            rpn.proposal_matcher.high_threshold, heads.proposal_matcher.low_threshold = 0.4, 0.1


@pytest.mark.parametrize(
    ("how", "fused"),
    [("similarity", 1), ("subclass", 1), ("ssd", 1), ("instance", 1), ("class", 0), ("module", 1), ("thresholds", 2)],
)
def test_a_models_own_matching_is_kept(how, fused, monkeypatch):
    model = build("faster")
    customise(model, how, monkeypatch)
    assert compare(model, *scenes(7))["match_boxes"] == fused


def test_a_model_pickles_as_stock_and_its_copy_is_patched():
    model, scene = build("mask"), scenes(7)
    with gatherfuse.patch():
        step(model, *scene)
        saved = pickle.dumps(model)
        assert step(copy.deepcopy(model), *scene)[2]["match_boxes"] == 2
    assert b"gatherfuse" not in saved
    assert compare(pickle.loads(saved), *scene)["match_boxes"] == 2


@needs_torchscript
@pytest.mark.parametrize("kind", ["mask", "retina"])
def test_a_detector_scripts_to_stock_ops(patched, kind):
    model, (images, _) = build(kind).eval(), scenes(0)
    scripted = torch.jit.script(model)
    assert "gatherfuse::" not in str(scripted.inlined_graph)
    with torch.no_grad():
        with counting() as grown:
            _, detections = scripted(images)
        assert not grown
        assert_close(detections, model(images), rtol=1e-4, atol=1e-4)


@needs_torchscript
def test_a_detector_traces_to_stock_ops(patched):
    model, (images, _) = build("mask").eval().requires_grad_(False), scenes(0)
    with counting() as grown:
        traced = torch.jit.trace(lambda image: model([image])[0]["masks"], images[0], check_trace=False)
    assert not grown
    assert "torchvision::roi_align" in str(traced.inlined_graph)


def test_a_compiled_detector_trains():
    model = build("mask")
    model.compile(backend="eager")
    scene = scenes(7)
    with gatherfuse.patch():
        losses, _, launches = step(model, *scene)
    assert_close(losses, step(build("mask"), *scene)[0], rtol=1e-5, atol=1e-7)
    assert (launches["match_boxes"], launches["multi_scale_roi_align"], launches["mask_targets"]) == (2, 2, 1)
