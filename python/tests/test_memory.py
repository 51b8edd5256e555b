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
    if not -8 < peak - results <= CASES[name].spare_mib:
        # A first call also compiles, may start the BLAS, and may find memory that is still resident.
        peak, results = peak_mib(ours, CPU)
    print(f"{peak:.1f} MiB, of which the results are {results:.1f}")
    # Well under zero, the measurement has missed the results themselves.
    assert -8 < peak - results <= CASES[name].spare_mib
