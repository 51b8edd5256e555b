"""The GPU check's own script, rehearsed on the CPU."""

import json
import os

import pytest
import torch

from detection import CASES
from main import main
from report import Row, merged
from support import ROOT


@pytest.fixture
def rehearse(run_main, monkeypatch, tmp_path):
    """Gives the rows that were saved, and what was printed."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "bench"), prepend=os.pathsep)

    def run(name):
        printed = run_main(main, "--suite", "unused", "--device", "cpu", "--only", name, "--out", tmp_path)
        return json.loads((tmp_path / "results.json").read_text())["rows"], printed

    return run


def test_a_workload_gets_a_row_for_each_direction_with_every_time(rehearse):
    rows, printed = rehearse("one_box")
    assert [(row["check"], row["status"]) for row in rows] == [("one_box forward", "ok"), ("one_box backward", "ok")]
    for row in rows:
        assert set(row["milliseconds"]) == {"ours", "atomic", "deterministic", "unfused"}
        assert "bits equal over 20 runs" in row["detail"] and row["detail"] in printed


def test_a_detection_op_gets_a_row_with_its_peers_time(rehearse):
    [row], printed = rehearse("warp_rgb")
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
