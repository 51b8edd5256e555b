"""The real detectron2 while patched, against itself. Its compiled module is not installed."""

import pickle

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

pytest.importorskip("detectron2", reason="needs detectron2: run `scripts/install detectron2`")

from detectron2.layers import ROIAlign, ROIAlignRotated, mask_ops, paste_masks_in_image
from detectron2.modeling import build_model, poolers
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator import rpn
from detectron2.structures import BitMasks, Boxes, Instances, RotatedBoxes
from detectron2.utils.events import EventStorage

import gatherfuse
from bench import detectron
from gatherfuse import _detectron2
from gatherfuse._workloads import peers
from gatherfuse._workloads.measures import peak_mib
from samples import FAR, INVERTED, NOT_A_BOX, Recorder, rotated, tie_rich
from support import assert_near, counting, gradients, needs_torchscript, random_boxes, run_python, scene

SIDE = 64
SMALL = [
    *("MODEL.RESNETS.STEM_OUT_CHANNELS", 4, "MODEL.RESNETS.RES2_OUT_CHANNELS", 8, "MODEL.RESNETS.WIDTH_PER_GROUP", 2),
    *("MODEL.RESNETS.NORM", "BN", "MODEL.FPN.OUT_CHANNELS", 8, "MODEL.RPN.POST_NMS_TOPK_TRAIN", 40),
    *("MODEL.ROI_HEADS.NUM_CLASSES", 3, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 16, "MODEL.RETINANET.NUM_CLASSES", 3),
    *("MODEL.ROI_BOX_HEAD.FC_DIM", 16, "MODEL.ROI_MASK_HEAD.CONV_DIM", 4, "TEST.DETECTIONS_PER_IMAGE", 6),
]
MASK_RCNN = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"
POOLED = "multi_scale_roi_align_assigned"


def small_model(file=MASK_RCNN):
    return build_model(detectron.config(file, *SMALL))


def example(objects):
    boxes, masks = Boxes(random_boxes(objects, side=40)), BitMasks(torch.rand(objects, SIDE, SIDE) > 0.4)
    truth = Instances((SIDE, SIDE), gt_boxes=boxes, gt_classes=torch.arange(objects) % 3, gt_masks=masks)
    return {"image": torch.rand(3, SIDE, SIDE) * 255, "instances": truth}


def stock_and_patched(call):
    """Both results from one seed, and our launches."""
    torch.manual_seed(1)
    expected = call()
    with gatherfuse.patch(), counting() as grown:
        torch.manual_seed(1)
        results = call()
    del grown["compilations"]
    return expected, results, grown


def reasons(call):
    with gatherfuse.patch(), gatherfuse.audit(quiet=True) as report:
        call()
    return [finding.reason for finding in report.findings if finding.kind == "stock"]


@pytest.mark.parametrize(
    ("file", "launches"),
    [
        (MASK_RCNN, {"label_boxes": 6, "mask_targets": 2, POOLED: 2, f"{POOLED}_backward": 2}),
        (
            "Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml",
            {"label_boxes": 12, "mask_targets": 2, POOLED: 4, f"{POOLED}_backward": 4},
        ),
        ("COCO-Detection/retinanet_R_50_FPN_1x.yaml", {"label_boxes": 3}),
    ],
)
def test_a_training_step_has_stocks_losses_and_gradients(file, launches):
    def step():
        model = pickle.loads(saved)
        with EventStorage():
            losses = torch.stack(list(model(batch).values()))
        losses.sum().backward()
        return losses.detach(), torch.cat(
            [param.grad.flatten() for param in model.parameters() if param.grad is not None]
        )

    saved, batch = pickle.dumps(small_model(file)), [example(5), example(0), example(2)]
    expected, results, grown = stock_and_patched(step)
    assert grown == launches
    assert_close(results[0], expected[0])
    assert (results[1] - expected[1]).norm() < 1e-4 * expected[1].norm()


def test_inference_gives_stocks_masks():
    model, batch = small_model().eval(), [example(0) | {"height": 90, "width": 75}]
    torch.nn.init.normal_(model.roi_heads.mask_head.predictor.weight)
    model.roi_heads.box_predictor.test_score_thresh = 0
    with torch.no_grad():
        expected, found, grown = stock_and_patched(lambda: model(batch)[0]["instances"].pred_masks)
    assert grown["paste_aligned_masks"] == 1
    assert found.dtype == torch.bool and found.any() and torch.equal(found, expected)


def test_it_may_be_imported_after_the_patch():
    program = """
import sys, torch, gatherfuse
with gatherfuse.patch():
    assert "detectron2" not in sys.modules
    from detectron2.modeling import poolers
    from detectron2.structures import BitMasks
    crop = lambda: BitMasks(torch.ones(1, 4, 4)).crop_and_resize(torch.tensor([[0.0, 0, 3, 3]]), 2)
    crop()
    swaps = gatherfuse._detectron2.CHANGES
    print([swap.name for swap in swaps if swap.obstacle or not swap._function], type(poolers.__loader__).__name__)
crop()
print(gatherfuse.stats()["mask_targets"], [finder for finder in sys.meta_path if "gatherfuse" in repr(finder)])
"""
    assert run_python("-c", program) == "[] SourceFileLoader\n1 []\n"


def anchor_labels(matcher, gt, anchors):
    labeller = rpn.RPN.__new__(rpn.RPN)
    vars(labeller).update(anchor_matcher=matcher, anchor_boundary_thresh=-1, _subsample_labels=lambda labels: labels)
    return labeller.label_and_sample_anchors([Boxes(anchors)], [Instances((9, 9), gt_boxes=Boxes(gt))])


def test_ties_and_odd_boxes_get_stocks_labels():
    scenes = [*map(tie_rich, range(42)), (torch.empty(0, 4), random_boxes(5)), (random_boxes(5), torch.empty(0, 4))]
    matchers = [Matcher([0.25, 0.5], [0, -1, 1], True), Matcher([0.5], [-1, 1])]
    expected, found, grown = stock_and_patched(
        lambda: [anchor_labels(each, *boxes) for boxes in scenes for each in matchers]
    )
    assert grown == {"label_boxes": 88}
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_matching_on_cuda_is_one_call(patched):
    with FakeTensorMode(), Recorder() as recorder:
        anchor_labels(Matcher([0.5], [0, 1]), torch.empty(0, 4, device="cuda"), torch.empty(9, 4, device="cuda"))
    assert [op.name() for op, *_ in recorder.calls] == ["gatherfuse::label_boxes"]


def test_a_matcher_or_an_iou_of_your_own_is_left_alone(monkeypatch):
    class Own(Matcher):
        def __call__(self, matrix):
            assert type(matrix) is torch.Tensor
            return super().__call__(matrix)

    [reason] = reasons(lambda: anchor_labels(Own([0.5], [0, 1]), *tie_rich(1)))
    assert "your own" in reason
    monkeypatch.setattr(rpn, "pairwise_iou", lambda gt, anchors: torch.ones(len(gt), len(anchors)))
    with gatherfuse.patch():
        [labels], _ = anchor_labels(Matcher([0.5], [0, 1]), *tie_rich(1))
    assert labels.all()


def test_an_edited_method_that_changes_the_matrix_gets_it(monkeypatch):
    source = """
class RPN:
    def label_and_sample_anchors(self, anchors, gt_instances):
        matrix = pairwise_iou(gt_instances, anchors)
        matrix[:2] *= 0.5
        return *self.anchor_matcher(matrix), torch.stack([matrix]), matrix.shape
"""
    monkeypatch.setattr(rpn, "RPN", None)
    exec(source, vars(rpn))
    labeller, (gt, anchors) = rpn.RPN(), map(Boxes, tie_rich(7))
    labeller.anchor_matcher = Matcher([0.3], [0, 1])
    expected, found, _ = stock_and_patched(lambda: labeller.label_and_sample_anchors(anchors, gt))
    assert_close(found, expected, rtol=0, atol=0)
    assert reasons(lambda: labeller.label_and_sample_anchors(anchors, gt)) == ["more than a matcher reads the matrix"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_mask_targets_are_stocks(dtype):
    masks = BitMasks(torch.rand(33, 40, 50) > 0.5)
    boxes = torch.cat([random_boxes(30, side=45) - 4, torch.tensor([FAR, (3, 3, 3, 3), (2, 4, 30, 18)])]).to(dtype)
    expected, found, grown = stock_and_patched(lambda: [masks[:n].crop_and_resize(boxes[:n], 7) for n in (33, 0)])
    assert grown == {"mask_targets": 2}
    assert_close(found, expected)


def pasting(dtype=torch.float32):
    odd = torch.tensor([(-9.0, -7, 80, 70), (4, 4, 4, 9), (3.5, 2.5, 20.5, 9.5), (5.1, 5.1, 5.2, 5.2)])
    return torch.rand(24, 6, 6).to(dtype), torch.cat([random_boxes(20, side=40) - 3, odd]), (45, 52)


@pytest.mark.parametrize("threshold", [0.5, 0.1, 0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bool])
def test_pasted_masks_are_stocks(dtype, threshold):
    masks, boxes, shape = pasting(dtype)
    expected, found, grown = stock_and_patched(lambda: paste_masks_in_image(masks, Boxes(boxes), shape, threshold))
    assert grown == {"paste_aligned_masks": 1}
    assert_close(found, expected)


def test_halves_on_the_cpu_are_pasted_by_stock():
    [reason] = reasons(lambda: paste_masks_in_image(*pasting(torch.bfloat16)))
    assert "half precision" in reason


@pytest.mark.parametrize("threshold", [0.5, 0.1])
def test_pasting_without_a_crop_is_that_of_stocks_cuda_branch(threshold):
    masks, boxes, shape = pasting()
    masks, boxes = torch.cat([masks, masks[:3]]), torch.cat([boxes, torch.tensor([FAR, INVERTED, NOT_A_BOX])])
    samples, _ = mask_ops._do_paste_mask(masks[:, None], boxes, *shape, skip_empty=False)
    assert torch.equal(gatherfuse.ops.paste_aligned_masks(masks, boxes, shape, threshold), samples >= threshold)


def test_pasting_on_cuda_is_one_call_with_a_small_workspace(patched):
    with FakeTensorMode():
        args = torch.empty(100, 28, 28, device="cuda"), torch.empty(100, 4, device="cuda"), (800, 1344)
        with Recorder() as recorder:
            paste_masks_in_image(*args)
        planned = gatherfuse.plan(paste_masks_in_image, *args)
    [(_, (*_, crop), _)] = recorder.calls
    assert not crop and planned.output_bytes == 100 * 800 * 1344 and planned.workspace_bytes < 32 << 20


def test_pasting_grey_levels_no_masks_and_bad_ones(patched):
    assert paste_masks_in_image(*pasting(), -1).max() > 200
    assert paste_masks_in_image(torch.empty(0, 6, 6), torch.empty(0, 4), (3, 4)).dtype == torch.uint8
    with pytest.raises(AssertionError, match="square"):
        paste_masks_in_image(torch.empty(1, 6, 5), random_boxes(1), (3, 4))


def pyramid(dtype=torch.float32):
    """Some boxes are a rounding error short of the next level, and one has no level."""
    halves = torch.tensor([side * (1 - step * 2e-7) / 2 for side in (16, 32) for step in range(6)])
    edges = torch.cat([halves[:, None] * torch.tensor([-1, -1, 1, 1]), torch.tensor([(20.0, 4, 4, 20)])])
    levels = [torch.randn(3, 2, 16 // step, 20 // step).to(dtype) for step in (1, 2, 4)]
    return levels, [Boxes(random_boxes(9, side=60)), Boxes(torch.empty(0, 4)), Boxes(edges)]


def pooler(kind="ROIAlignV2", ratio=0):
    return ROIPooler(3, [1 / 4, 1 / 8, 1 / 16], ratio, kind, canonical_box_size=16, canonical_level=3)


@pytest.mark.parametrize(("kind", "ratio"), [("ROIAlignV2", 0), ("ROIAlign", 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_pooler_is_one_launch(kind, ratio, dtype):
    pool, args = pooler(kind, ratio), pyramid(dtype)
    expected, found, grown = stock_and_patched(lambda: gradients(pool, *args))
    assert grown == {POOLED: 1, f"{POOLED}_backward": 1}
    assert_near(found, expected)


def test_a_pooler_under_autocast_rounds_its_boxes_as_stock_does():
    pool, args = pooler(), pyramid(torch.bfloat16)
    with torch.autocast("cpu"):
        expected, found, _ = stock_and_patched(lambda: pool(*args))
    assert_close(found, expected)


def test_a_pooler_follows_a_rule_of_your_own(monkeypatch):
    monkeypatch.setattr(poolers, "assign_boxes_to_levels", lambda boxes, *_: torch.arange(sum(map(len, boxes))) % 3)
    pool, args = pooler("ROIAlign"), pyramid()
    expected, found, grown = stock_and_patched(lambda: pool(*args))
    assert grown == {POOLED: 1}
    assert_close(found, expected)


def test_other_poolers_go_level_by_level(monkeypatch):
    args, mixed = pyramid(), pooler()
    mixed.level_poolers[1].sampling_ratio = 1
    for pool, kernel in ((pooler("ROIPool"), "roi_pool"), (mixed, "roi_align")):
        expected, found, grown = stock_and_patched(lambda pool=pool: pool(*args))
        assert grown == {kernel: 3}
        assert_close(found, expected)
    monkeypatch.setattr(ROIAlign, "forward", lambda self, input, rois: torch.ones(len(rois), 2, 3, 3))
    with gatherfuse.patch():
        assert pooler()(*args)[:9].eq(1).all()


def test_a_pooler_compiles_whole(patched):
    pool, args = pooler(), pyramid()
    with counting() as grown:
        assert_close(gradients(torch.compile(pool, backend="aot_eager", fullgraph=True), *args), gradients(pool, *args))
    assert grown[POOLED] == 2


class Labeller(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.matcher = Matcher([0.5], [0, 1], True)

    def forward(self, matrix):
        return self.matcher(matrix)


@needs_torchscript
def test_scripts_and_traces_are_stocks(patched):
    (levels, boxes), pool = pyramid(), pooler()
    labeller = torch.jit.script(Labeller())
    assert labeller(torch.eye(2))[1].tolist() == [1, 1]
    with counting() as grown:
        scripted = torch.jit.script(pool)(levels, boxes)
        traced = torch.jit.trace(lambda *levels: pool(list(levels), boxes), tuple(levels), check_trace=False)(*levels)
    assert not grown
    assert_close([scripted, traced], [pool(levels, boxes)] * 2)


def test_rotated_boxes_need_no_compiled_module(patched):
    input, rois = scene()
    rois = rotated(rois[rois[:, 0].argsort()], 25)
    expected = gradients(lambda leaves: peers.roi_align_rotated(*leaves, rois, 3, 0.5, 2), [input])
    assert_near(gradients(lambda leaves: ROIAlignRotated((3, 3), 0.5, 2)(*leaves, rois), [input]), expected)

    levels, boxes = pyramid()
    turned = [RotatedBoxes(rotated(torch.nn.functional.pad(part.tensor, (1, 0)), 0)[:, 1:]) for part in boxes[:2]]
    levels = [level[:2] for level in levels]
    assert_near([pooler("ROIAlignRotated")(levels, turned)], [pooler()(levels, boxes[:2])])


@pytest.mark.parametrize("name", detectron.STEPS)
def test_a_full_image_takes_little_beyond_the_results(name, patched):
    torch.set_num_threads(2)
    build, spare_mib = detectron.STEPS[name]
    call = build()
    call()
    peak, results = peak_mib(call, torch.device("cpu"))
    assert peak - results <= spare_mib


def test_every_function_is_as_expected(patched):
    assert {swap.name: swap.obstacle for swap in _detectron2.CHANGES if swap.obstacle} == {}
