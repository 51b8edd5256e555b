"""The cases of scripts/gpu-check, on each device that is here."""

import pytest
import torch

from torch_cases import CASES, NEED_CUDA


@pytest.mark.parametrize("name", [name for name in CASES if name not in NEED_CUDA])
def test_on_the_cpu(name):
    # The workspace grows with the thread count.
    torch.set_num_threads(2)
    print(CASES[name](torch.device("cpu")))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(name):
    print(CASES[name](torch.device("cuda", 0)))
