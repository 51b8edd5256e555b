"""`match_boxes` and `label_boxes` give the labels of the matchers that hold the whole matrix."""

import pytest
import torch
from torch.testing import assert_close

from gatherfuse._workloads import data, peers
from gatherfuse.ops import label_boxes, match_boxes
from samples import FAR, tie_rich
from support import tied_boxes

THRESHOLDS = [(0.7, 0.3), (0.5, 0.5), (0.5, 0.25), (1.0, 0.0), (1 / 3, 0.2)]
BANDS = [([0.3, 0.7], [0, -1, 1]), ([0.5], [0, 1]), ([0.25, 0.25, 0.5], [-1, 1, 0, 1]), ([], [0])]


@pytest.mark.parametrize("allow", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_labels_are_identical_on_ties(dtype, allow):
    seen = set()
    for seed in range(168):
        boxes = [part.to(dtype) for part in tie_rich(seed)]
        args = (*boxes, *THRESHOLDS[seed % len(THRESHOLDS)], allow)
        matches = match_boxes(*args)
        assert_close(matches, peers.match_boxes(*args), rtol=0, atol=0, msg=f"seed {seed}")
        seen.update(matches.clamp(max=1).tolist())
        args = (*boxes, *BANDS[seed // 4 % len(BANDS)], allow)
        assert_close(label_boxes(*args), peers.label_boxes(*args), rtol=0, atol=0, msg=f"seed {seed}")
    assert seen == {-2, -1, 0, 1}


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_labels_are_identical_at_any_thread_count(threads):
    torch.set_num_threads(threads)
    gt, anchors = data.crowd(12)
    for boxes in [(gt.round().repeat(2, 1), anchors[::3]), (tied_boxes(3000) + torch.arange(4), tied_boxes(500))]:
        assert torch.equal(match_boxes(*boxes, 0.7, 0.3, True), peers.match_boxes(*boxes, 0.7, 0.3, True))
        assert_close(label_boxes(*boxes, *BANDS[0], True), peers.label_boxes(*boxes, *BANDS[0], True), rtol=0, atol=0)


def test_a_ground_truth_that_meets_no_anchor_makes_every_anchor_a_match():
    gt, anchors = torch.tensor([(0, 0, 10, 8), FAR]), torch.tensor([(0, 0, 10, 10), (0, 0, 4, 2), (20, 20, 30, 30)])
    assert match_boxes(gt, anchors, 0.7, 0.3, True).tolist() == [0, 0, 0]
    assert match_boxes(gt, anchors, 0.7, 0.3).tolist() == [0, -1, -1]


@pytest.mark.parametrize("allow", [False, True])
def test_no_ground_truth_or_no_anchors(allow):
    boxes, none = tied_boxes(3), torch.empty(0, 4)
    assert match_boxes(none, boxes, 0.0, 0.0, allow).tolist() == [-1] * 3
    assert [part.tolist() for part in label_boxes(none, boxes, [0.0], [-1, 1], allow)] == [[0] * 3, [-1] * 3]
    assert match_boxes(boxes, none, 0.7, 0.3, allow).shape == (0,)
    assert [part.shape for part in label_boxes(boxes, none, *BANDS[0], allow)] == [(0,), (0,)]


def test_half_precision_anchors_as_under_autocast():
    gt, anchors = tie_rich(61)
    args = (gt.requires_grad_(), anchors.half(), 0.7, 0.3, True)
    assert torch.equal(match_boxes(*args), peers.match_boxes(*args))
