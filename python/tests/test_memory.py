"""The benchmark's workloads stay within their limits of memory."""

import pytest
import torch

from detection import CASES
from measures import peak_mib

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", CASES)
def test_a_call_holds_little_but_its_results(name):
    # The workspace grows with the thread count.
    torch.set_num_threads(2)
    ours, _ = CASES[name].build(CPU)
    peak, results = peak_mib(ours, CPU)
    if peak - results > CASES[name].spare_mib:
        # A first call also compiles, and may start the BLAS.
        peak, results = peak_mib(ours, CPU)
    print(f"{peak:.1f} MiB, of which the results are {results:.1f}")
    # The allocator may hold a heap of 64 MiB ready. Below that, the measurement has missed the results themselves.
    assert -64 < peak - results <= CASES[name].spare_mib
