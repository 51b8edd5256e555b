"""This imports no torch, so that the process that only directs the workers does not load it."""

import gc
import os
import sys

import pytest

# Idle OpenMP threads would spin on the other worker's core. Read when torch loads, here and in each child process.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="0", KMP_BLOCKTIME="0")
# Inductor would start a pool of compilers, each of which imports torch.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
# scripts/install leaves torch without bytecode, and each child process would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Importing and tracing make millions of objects, which the default would search for cycles again and again.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    """Otherwise Triton's bindings report frozen objects as leaks."""
    gc.unfreeze()


@pytest.fixture(autouse=True)
def _fresh_state():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    threads = torch.get_num_threads()
    yield
    torch.use_deterministic_algorithms(False)
    torch.set_num_threads(threads)


@pytest.fixture
def patched():
    import gatherfuse

    with gatherfuse.patch():
        yield


@pytest.fixture
def run_main(monkeypatch, capfd):
    """Runs a script's `main` here, which saves importing torch, and gives what it and its children printed."""

    def run(main, *args):
        monkeypatch.setattr(sys, "argv", ["script", *map(str, args)])
        status, (printed, errors) = main(), capfd.readouterr()
        assert not status, printed + errors
        return printed

    return run
