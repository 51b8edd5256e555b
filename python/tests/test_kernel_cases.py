"""The benchmark of users' kernels: each gives what its PyTorch formula does, and the table says so."""

import dataclasses
import subprocess
import sys
import time
from functools import partial
from operator import truediv

import pytest
import torch

from bench import isolated, kernel_table
from bench.kernel_cases import CASES
from gatherfuse._workloads.measures import distance
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)], ids=["f64", "f32"])
def test_values_and_gradients_match_the_reference(name, dtype, tolerance):
    case = CASES[name]
    found, expected = (case.step(side, dtype, is_small=True)() for side in (case.kernel(), case.reference))
    assert len(found) > 1
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape and theirs.any()
        assert distance(ours, theirs) <= tolerance


def test_a_wrong_kernel_has_a_large_error(monkeypatch):
    case = CASES["reflect_pad"]
    monkeypatch.setitem(CASES, "wrong", dataclasses.replace(case, source=case.source.replace("abs(i)", "max(i, 0)")))
    assert kernel_table.small_error(case.name) < kernel_table.SMALL_TOLERANCE < 0.1 < kernel_table.small_error("wrong")


def test_a_case_that_fails_or_does_not_end_gives_the_reason():
    assert isolated.run(partial(abs, -7), 60) == 7
    assert isolated.run(partial(truediv, 1, 0), 60) == "ZeroDivisionError: division by zero"
    assert isolated.run(partial(time.sleep, 600), 0.1) == "stopped after 0.1 s"


def test_the_table_has_a_row_for_a_case():
    command = [sys.executable, "-m", "bench", "kernels", "upsample_x2_c19", "--no-compile", "--repeats", "1"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert printed.count("\nupsample_x2_c19 ") == 2 and "over 1 of 1" in printed
