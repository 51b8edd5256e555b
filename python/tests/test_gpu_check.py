"""The GPU check's bundle, rehearsed: its suites on the stand-in driver, and its parts in torch on the CPU."""

import json
import os
import subprocess
import sys

import pytest

import bundle
import commands
import main
import report
import suites
from gatherfuse._check import report as table
from gatherfuse._workloads import CASES
from processes import Launcher
from report import Row
from support import stand_in_driver

GATHERED = "schedules::reversed_boxes_have_the_cpu_s_bits"
RAGGED = "scatters::ragged_terms_with_no_lane"
SORTED = "scatters::values_of_any_form"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / "gpu-check"
    bundle.write(folder, "dev")
    return folder


@pytest.fixture
def rehearse(folder, tmp_path):
    """Gives the rows that were saved by their checks, and what was printed."""

    def run(*only, **environment):
        options = ["--device", "cpu", "--driver", stand_in_driver(), "--seconds", "3000", "--out", "out"]
        command = [sys.executable, folder, *options, "--only", *only]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        out = tmp_path / "out"
        assert {file.name for file in out.iterdir()} == {"results.json", "summary.txt", "launches.txt", "log.txt"}
        assert done.stdout == (out / "summary.txt").read_text(), done.stderr
        rows = {row["check"]: row for row in json.loads((out / "results.json").read_text())["rows"]}
        assert done.returncode == ("FAILED" in statuses(rows).values())
        return rows, done.stdout

    return run


def statuses(rows):
    return {check: row["status"] for check, row in rows.items()}


def test_a_faulting_kernel_fails_its_own_test_alone_and_is_named_last(rehearse):
    before, faulting, after = (f"suite:{name}" for name in (GATHERED, RAGGED, SORTED))
    rows, printed = rehearse(before, faulting, after, GATHERFUSE_STAND_IN_FAULT="_tiles")
    assert statuses(rows) == {"driver": "ok", before: "ok", faulting: "FAILED", after: "ok"}
    *_, cause, name = printed.splitlines()
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in cause and name.strip() == faulting


def test_a_random_program_is_rerun_by_its_seed(rehearse, tmp_path):
    assert statuses(rehearse("random:1")[0]) == {"driver": "ok", "random:1": "ok"}
    assert "seeds 1..2: {" in (tmp_path / "out/log.txt").read_text()


def test_nothing_is_tried_on_a_driver_that_cannot_compile(rehearse):
    rows, printed = rehearse("suite", "one_box", GATHERFUSE_STAND_IN_FAULT="jit")
    assert statuses(rows) == {"driver": "FAILED"}
    assert "cuModuleLoadDataEx gives CUDA_ERROR_JIT_COMPILER_NOT_FOUND" in printed


def test_the_sanitiser_s_findings_and_a_wrong_name_are_failures(rehearse, tmp_path):
    sanitiser = tmp_path / "compute-sanitizer"
    sanitiser.write_text("""#!/bin/sh
        tool=$2; shift 4; "$@"
        [ $tool = racecheck ] || { echo "========= Invalid __global__ read of size 4 bytes"; exit 1; }
    """)
    sanitiser.chmod(0o755)
    only = f"memcheck:{SORTED}", f"racecheck:{SORTED}", "suite:scatter"
    rows, printed = rehearse(*only, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert [rows[check]["status"] for check in only] == ["FAILED", "ok", "FAILED"]
    assert f"Invalid __global__ read of size 4 bytes\n    {only[0]}\n" in printed


def test_the_sanitiser_gets_every_module_that_is_meant_for_it(folder, monkeypatch):
    monkeypatch.setattr(suites, "BUNDLE", folder)
    names = suites.names("racecheck")
    assert all(any(name.startswith(module) for name in names) for module in suites.SANITISED)


def test_a_workload_s_name_alone_goes_to_every_command():
    expected = {"check": ["warp", "bad_row"], "bench": ["warp"], "launches": ["warp"], "random": [""]}
    assert main.chosen(["warp", "check:bad_row", "random"]) == expected


def test_each_direction_of_a_workload_is_timed_apart(rehearse, tmp_path):
    rows, printed = rehearse("bench:warp_rgb", "launches:warp_rgb")
    assert statuses(rows) == {"bench:warp_rgb": "ok", "launches": "ok"}
    [measured] = json.loads((tmp_path / "out/results.json").read_text())["bench"]
    assert set(measured["ms"]) == {"ours forward", "ours backward", "stock forward", "stock backward"}
    assert table.Row(**measured).line(table.MEMORY) in printed
    forward, backward = (tmp_path / "out/launches.txt").read_text().split("warp_rgb backward\n")
    assert "gatherfuse::grid_sample\n" in forward and "gatherfuse::grid_sample_backward\n" in backward


@pytest.mark.parametrize(
    ("faults", "status", "expected"),
    [
        (["wrong"], 1, [Row("bench:box", "FAILED", "wrong")]),
        ([], 1, [Row("bench:box"), Row("bench", "FAILED", "it broke")]),
        (["wrong"], 9, [Row("bench:box", "FAILED", "wrong"), Row("bench", "FAILED", "it broke")]),
    ],
)
def test_a_command_s_failures_are_named_and_so_is_its_early_end(tmp_path, monkeypatch, faults, status, expected):
    (tmp_path / "fake.py").write_text(f"""
import json, pathlib, sys
pathlib.Path(sys.argv[-1]).write_text(json.dumps([dict(name="box", faults={faults}, omissions=[])]))
print("scripts/bench: error: it broke", file=sys.stderr)
sys.exit({status})
""")
    monkeypatch.setattr(commands, "BUNDLE", tmp_path)
    monkeypatch.setitem(commands.PARTS, "bench", ["fake"])
    launcher = Launcher(tmp_path / "log.txt", 600)
    assert commands.run(launcher, "bench", [], "cpu", launcher.deadline())[0] == expected
    assert commands.run(launcher, "bench", [], "cpu", 0)[0] == [Row("bench", "FAILED", "not run: out of time")]


@pytest.mark.parametrize("failures", [0, 500])
def test_the_summary_has_every_workload_and_is_short_whatever_fails(failures):
    ms = {f"{side} {way}": 0.123 for side in ("ours", "stock") for way in ("forward", "backward")}
    figures = {"notes": ["under 1x"], "error": 1e-7, "ms": ms, "mib": dict.fromkeys(table.MEMORY, 1234)}
    lines = "\n".join(["heading " * 50, *(table.Row(name, **figures).line(table.MEMORY) for name in CASES)])
    rows = [Row(f"suite:{'long_' * 12}{n}", "FAILED", "one cause " * 99) for n in range(failures)]
    summary = report.summary(lines, [*rows, Row("check:rare", "FAILED", "another cause")])
    assert lines in summary and len(summary) < 11_500
    assert "FAILED:\nanother cause\n    check:rare\n" in summary
