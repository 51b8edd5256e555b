"""The benchmark's workloads stay within their limits of memory."""

from dataclasses import replace

import pytest
import torch
import torchvision

from bench.targets import SPARE_MIB
from gatherfuse._workloads import CASES
from gatherfuse._workloads.case import CPU
from gatherfuse._workloads.data import RoiAlign
from gatherfuse._workloads.measures import peak_mib
from support import counting


def spare_mib(case, limit):
    # The workspace grows with the thread count.
    torch.set_num_threads(2)
    with case.sides(case.arguments()) as (ours, _):
        call = ours.whole()
        peak, results = peak_mib(call, CPU)
        if peak - results > limit:
            # A first call also compiles, and may start the BLAS.
            peak, results = peak_mib(call, CPU)
    print(f"{peak:.1f} MiB, of which the results are {results:.1f}")
    return peak - results


@pytest.mark.parametrize("name", SPARE_MIB)
def test_a_call_holds_little_but_its_results(name):
    limit, _ = SPARE_MIB[name]
    # The allocator may hold a heap of 64 MiB ready. Below that, the measurement has missed the results themselves.
    assert -64 < spare_mib(CASES[name], limit) <= limit


def test_so_does_the_patched_roi_align_of_a_thousand_large_boxes_in_deterministic_mode():
    large = RoiAlign((1, 256, 200, 304), 1000, (32, 800), (7, 7), 1 / 4, 0, True)
    with counting() as grown:
        assert (
            -8 < spare_mib(replace(CASES["box"], ours=torchvision.ops.roi_align, make=large, is_patched=True), 32) <= 32
        )
    assert grown["roi_align_backward"]
