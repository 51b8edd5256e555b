"""The GPU check's own script, rehearsed on the CPU."""

import json
import os

import torch

from detection import CASES
from report import Row, merged
from support import ROOT, run_python


def rehearse(name, folder):
    """The rows that were saved, and what was printed."""
    options = ["--suite", "unused", "--device", "cpu", "--only", name, "--out", folder]
    paths = [str(ROOT / "bench"), *filter(None, [os.environ.get("PYTHONPATH")])]
    printed = run_python(ROOT / "scripts/gpu_check/main.py", *options, PYTHONPATH=os.pathsep.join(paths))
    return json.loads((folder / "results.json").read_text())["rows"], printed


def test_a_workload_gets_a_row_for_each_direction_with_every_time(tmp_path):
    rows, printed = rehearse("one_box", tmp_path)
    assert [(row["check"], row["status"]) for row in rows] == [("one_box forward", "ok"), ("one_box backward", "ok")]
    for row in rows:
        assert set(row["milliseconds"]) == {"ours", "atomic", "deterministic", "unfused"}
        assert "bits equal over 20 runs" in row["detail"] and row["detail"] in printed


def test_a_detection_op_gets_a_row_with_its_peers_time(tmp_path):
    [row], printed = rehearse("warp_rgb", tmp_path)
    assert (row["check"], row["status"], set(row["milliseconds"])) == ("warp_rgb", "ok", {"ours", "peer"})
    assert "bits equal over 20 runs" in row["detail"] and row["detail"] in printed


def test_a_comparison_refuses_what_is_wrong():
    exact, near, ones = CASES["crowd_iou"], CASES["fpn"], torch.ones(3)
    assert exact.compare([ones], [ones])[0] and near.compare([ones + 1e-6], [ones])[0]
    assert not exact.compare([ones + 1e-6], [ones])[0]
    assert not near.compare([ones, ones + 1e-3], [ones, ones])[0]
    assert not near.compare([ones + 1e-6, ones * torch.nan], [ones, ones])[0]


def test_a_peers_time_alone_passes_nothing():
    peer = Row("box forward", "skipped", milliseconds={"deterministic": 1.0})
    assert merged([peer])[0].status == "skipped"
    assert merged([Row("box forward"), peer])[0].status == "ok"
    assert merged([Row("box forward", "FAILED"), Row("box forward"), peer])[0].status == "FAILED"
