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
