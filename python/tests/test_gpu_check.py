"""The GPU check's own script, rehearsed on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

from report import Row, merged

ROOT = Path(__file__).resolve().parents[2]


def test_a_workload_gets_a_row_for_each_direction_with_every_time(tmp_path):
    options = ["--suite", "unused", "--device", "cpu", "--only", "one_box", "--out", tmp_path]
    command = [sys.executable, ROOT / "scripts/gpu_check/main.py", *options]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": ROOT / "bench"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [(row["check"], row["status"]) for row in rows] == [("one_box forward", "ok"), ("one_box backward", "ok")]
    for row in rows:
        assert set(row["milliseconds"]) == {"ours", "atomic", "deterministic", "unfused"}
        assert "bits equal over 20 runs" in row["detail"] and row["detail"] in done.stdout


def test_a_peers_time_alone_passes_nothing():
    peer = Row("box forward", "skipped", milliseconds={"deterministic": 1.0})
    assert merged([peer])[0].status == "skipped"
    assert merged([Row("box forward"), peer])[0].status == "ok"
    assert merged([Row("box forward", "FAILED"), Row("box forward"), peer])[0].status == "FAILED"
