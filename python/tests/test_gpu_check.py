"""The GPU check's bundle, rehearsed: its suites on the stand-in driver, and its parts in torch on the CPU."""

import json
import os
import subprocess
import sys

import pytest
import torch

import bundle
import patched
import suites
import tables
import workers
from detection import CASES
from processes import Launcher
from report import Row, merged
from support import stand_in_driver
from workloads import ROI_ALIGN

COPIED = "scatters::pasted_masks_repeat_in_copies"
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
    before, faulting, after = (f"suite:{name}" for name in (COPIED, RAGGED, SORTED))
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


def test_each_direction_of_a_workload_gets_every_time(rehearse, tmp_path):
    rows, printed = rehearse("one_box", "warp_rgb")
    for name, sides in (("one_box", {"unfused", "deterministic"}), ("warp_rgb", set())):
        for direction in ("forward", "backward"):
            row = rows[f"{name} {direction}"]
            assert (row["status"], set(row["milliseconds"])) == ("ok", {"ours", "peer", *sides})
            assert {"backward" in kernel for kernel, _ in row["launches"]} == {direction == "backward"}
            assert row["detail"] in printed and row["launches"][0][0] in (tmp_path / "out/launches.txt").read_text()


def test_the_cases_after_one_that_ends_its_worker_still_run(tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text("""
import os, sys
for name in sys.argv[4:]:
    if name == "raises":
        sys.exit("error: an illegal access")
    if name == "crashes":
        os._exit(9)
    print('row: {"check": "%s"}' % name, "done: " + name, sep="\\n")
""")
    monkeypatch.setattr(workers, "BUNDLE", tmp_path)
    launcher = Launcher(tmp_path / "log.txt", 600)
    run = workers.Workers(launcher, "cpu").run
    assert run("ops", ["first", "raises", "crashes", "last"], launcher.deadline()) == [
        Row("first"),
        Row("ops:raises", "FAILED", "an illegal access"),
        Row("ops:crashes", "FAILED", "exit status 9"),
        Row("last"),
    ]
    assert run("ops", ["late"], 0) == [Row("ops:late", "FAILED", "not run: out of time")]


@pytest.mark.parametrize("failures", [0, 500])
def test_the_summary_is_short_whatever_fails(failures):
    times, names = dict.fromkeys(tables.SIDES, 123.456), [*ROI_ALIGN, *CASES]
    layers = patched.BACKWARDS | patched.DEFORMABLE | patched.FORWARDS
    rows = [
        Row(f"{name} {way}", "ok", "error 1.2e-07, 123.4 MiB", times)
        for name in names
        for way in ("forward", "backward")[: 1 if name in layers else 2]
    ]
    rows += [Row(f"suite:{'long_' * 12}{n}", "FAILED", "one cause " * 99, group="suite") for n in range(failures)]
    summary = tables.summary([*rows, Row("torch:rare", "FAILED", "another cause")])
    assert len(summary) < (12_500 if failures else 9500)
    assert "FAILED:\nanother cause\n    torch:rare\n" in summary


def test_a_comparison_refuses_what_is_wrong():
    exact, near, ones = CASES["crowd_iou"], CASES["fpn"], torch.ones(3)
    assert exact.compare([ones], [ones])[0] and near.compare([ones + 1e-6], [ones])[0]
    assert not exact.compare([ones + 1e-6], [ones])[0]
    assert not near.compare([ones, ones + 1e-3], [ones, ones])[0]
    assert not near.compare([ones + 1e-6, ones * torch.nan], [ones, ones])[0]


def test_a_peers_time_alone_passes_nothing():
    peer = Row("box forward", "timed", milliseconds={"deterministic": 1.0})
    assert merged([peer])[0].status == "timed"
    assert merged([Row("box forward"), peer])[0].status == "ok"
    assert merged([Row("box forward", "FAILED"), Row("box forward"), peer])[0].status == "FAILED"
