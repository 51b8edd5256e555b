import os

# Idle OpenMP threads would spin on the other worker's core. Read when torch loads, here and in each child process.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="0", KMP_BLOCKTIME="0")

import pytest
import torch

import gatherfuse


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()
    threads = torch.get_num_threads()
    yield
    torch.use_deterministic_algorithms(False)
    torch.set_num_threads(threads)


@pytest.fixture
def patched():
    with gatherfuse.patch():
        yield
