"""`python -m gatherfuse check`: it covers every kernel, and finds what is wrong."""

import json
import os
import re
import sys
import time
from dataclasses import replace
from functools import partial

import pytest
import torch

from gatherfuse import _check, _native
from gatherfuse.__main__ import main
from gatherfuse._check import report
from gatherfuse._check.worker import Worker
from gatherfuse._workloads import CASES
from gatherfuse._workloads.case import CPU
from gatherfuse._workloads.measures import compare
from support import counting, run_python


def checked(name):
    return report.fill(partial(_check.check_one, CPU), name, CPU)


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(_check.steps, "time_sides", lambda *args: None)


def test_every_row_passes_and_every_kernel_of_the_library_runs(untimed):
    with counting() as grown:
        rows = [checked(name) for name in _check.NAMES]
    assert {row.name: row.faults + row.omissions for row in rows if row.faults or row.omissions} == {}
    kernels = [each for kernel in _native.library() for each in (kernel, kernel.backward()) if each]
    assert [kernel.name for kernel in kernels if not grown[kernel.name]] == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_on_a_gpu():
    assert run_python("-m", "gatherfuse", "check", "--device", "cuda").endswith("Nothing failed.\n")


def test_without_torchvision_it_says_what_it_left_out_and_times_the_directions_that_are_ours(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torchvision'] = None")
    path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    options = "one_box", "warp_rgb", "replicate", "training", "--device", "cpu", "--json", tmp_path / "rows.json"
    printed = run_python("-m", "gatherfuse", "check", *options, PYTHONPATH=path)
    assert printed.endswith(
        "Not compared with stock, as torchvision is not installed: one_box\n"
        "Not run, as torchvision is not installed: training\nNothing failed.\n"
    )
    assert re.search(r"^warp_rgb +([\d.]+ +){6}\S+ ok$", printed, re.MULTILINE)
    timed = {row["name"]: set(row["ms"]) for row in json.loads((tmp_path / "rows.json").read_text())}
    assert timed["one_box"] == {"ours forward", "ours backward"}
    assert timed["replicate"] == {"ours backward", "stock backward"}


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda output: output * 1.001, "1.0e-03 from stock's result"),
        (lambda output: output.detach() + (output - output.detach()) * 2, "1.0e+00 from stock's result"),
        (lambda output: output + 1e-7 * torch.rand_like(output), "the bits differ from run to run"),
    ],
    ids=["values", "gradients", "bits"],
)
def test_a_wrong_op_fails(untimed, monkeypatch, spoil, fault):
    case = CASES["warp_rgb"]
    monkeypatch.setitem(CASES, "warp_rgb", replace(case, ours=lambda *args: spoil(case.ours(*args))))
    assert checked("warp_rgb").faults == [fault]


def test_a_comparison_refuses_what_is_wrong():
    ones, mask = torch.ones(3), torch.arange(100) < 50
    assert compare([ones], [ones], 0) == (True, 0) and compare([ones + 1e-6], [ones], 1e-5)[0]
    assert not compare([ones + 1e-6], [ones], 0)[0]
    for wrong in (ones + 1e-3, ones * torch.nan, ones[:1], ones.double()):
        assert not compare([ones + 1e-6, wrong], [ones, ones], 1e-5)[0]
    assert compare([mask.roll(1)], [mask], 3e-3)[0]
    assert not compare([mask.roll(2)], [mask], 3e-3)[0] and not compare([mask.roll(1)], [mask], 0)[0]


def poisoning(row):
    """As after an illegal address on a GPU, nothing works in a process that has faulted."""
    if row.name == "faults" or "POISONED" in os.environ:
        os.environ["POISONED"] = "1"
        raise RuntimeError("an illegal access\nand advice")
    if row.name == "crashes":
        os._exit(9)
    if row.name == "hangs":
        time.sleep(600)


def test_a_fault_a_crash_or_a_hang_fails_its_own_row_alone(monkeypatch, capfd):
    monkeypatch.setattr(report, "Worker", partial(Worker, "fork"))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert report.run(poisoning, ["first", "faults", "second", "crashes", "hangs", "last"], CPU, "", 3) == 1
    assert capfd.readouterr().out.splitlines()[-4:] == [
        "3 of 6 FAILED:",
        "    faults: RuntimeError: an illegal access",
        "    crashes: its process died with status 9",
        "    hangs: stopped after 3 s",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--device gpu", "'gpu' is no device: give cpu, cuda or cuda:N"),
        ("--device cuda:99", "there is no cuda:99: "),
        ("boxes", "nothing is named boxes"),
        ("--json .", "cannot write .: Is a directory"),
    ],
)
def test_a_bad_argument_gets_a_clear_error(monkeypatch, capsys, words, message):
    monkeypatch.setattr(sys, "argv", ["gatherfuse", "check", *words.split()])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert message in capsys.readouterr().err
