"""What the tests share."""

import inspect
import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import gatherfuse
from gatherfuse._workloads.measures import distance

ROOT = Path(__file__).resolve().parents[2]
IOU_FAMILY = ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"]
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")


def scene(count=6, shape=(2, 5, 12, 14), dtype=torch.float32):
    """Features, and boxes that lie partly outside them."""
    images, _, height, width = shape
    size = torch.tensor([width, height])
    corners = torch.rand(count, 2) * size - 2
    rois = torch.cat([torch.randint(images, (count, 1)), corners, corners + torch.rand(count, 2) * size], 1)
    return torch.randn(shape).to(dtype), rois.to(dtype)


@contextmanager
def counting():
    """Gives a counter that, after the block, holds how far each of `stats()` has grown."""
    before, grown = Counter(gatherfuse.stats()), Counter()
    yield grown
    grown.update(Counter(gatherfuse.stats()) - before)


@contextmanager
def deterministic():
    """Patched, and in deterministic mode."""
    torch.use_deterministic_algorithms(True)
    try:
        with gatherfuse.patch():
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def run_python(*args, **environment):
    """Runs a program in a new interpreter, which must succeed, and gives what it printed."""
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_program(name, *args, **environment):
    return run_python(Path(__file__).parent / "programs" / name, *args, **environment)


def stand_in_driver():
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    driver = target / "debug/deps/libgatherfuse_cuda_stand_in.so"
    assert driver.exists(), "run scripts/test, or `cargo build -p gatherfuse-cuda-stand-in`"
    return driver.resolve()


def random_boxes(*counts, side=100.0, dtype=torch.float32):
    """`[*counts, 4]` boxes that start inside a square."""
    corners = torch.rand(*counts, 2, dtype=torch.float64) * side
    return torch.cat([corners, corners + torch.rand_like(corners) * side / 2 + 1], -1).to(dtype)


def tied_boxes(count, oddities=(), grid=6):
    """Boxes on a small grid, so that many are equal, have no area or overlap alike. A few rows are then `oddities`."""
    corners = torch.randint(grid, (count, 2))
    boxes = torch.cat([corners, corners + torch.randint(grid - 1, (count, 2))], 1) * 0.7
    for row, oddity in zip(torch.randperm(count), oddities, strict=False):
        boxes[row] = torch.tensor(oddity)
    return boxes


def gradients(function, leaves, *args):
    """The output, then each leaf's gradient for a seeded incoming one. The function takes the leaves as a list."""
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    output = function(leaves, *args)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.dtype)
    return [output.detach(), *torch.autograd.grad(output, leaves, grad)]


def pooled_both_ways(pool, input, rois, grad, *options):
    """The output and the input's gradient. The options are those after the output size."""
    input = input.detach().requires_grad_()
    output = pool(input, rois, tuple(grad.shape[2:]), *(options or (1 / 8,)))
    return [output.detach(), *torch.autograd.grad(output, input, grad)]


def assert_near(results, oracles, exact=None):
    """Within 1e-5 for float32 and 1e-12 for float64, in the 2-norm; or no farther from `exact` than the oracle is."""
    for result, oracle, truth in zip(results, oracles, exact or oracles, strict=True):
        assert (result.shape, result.dtype) == (oracle.shape, oracle.dtype)
        if not torch.equal(result, oracle):
            error, tolerance = distance(result, oracle), 1e-12 if oracle.dtype == torch.float64 else 1e-5
            assert error <= tolerance or distance(result, truth) <= distance(oracle, truth), f"off by {error:.1e}"


def assert_repeats(call):
    """Gives the same bits on every run, and at every thread count."""
    runs = []
    for threads in (1, 2, 2, 5):
        torch.set_num_threads(threads)
        runs.append([result.numpy().tobytes() for result in call()])
    assert runs[1:] == runs[:-1]


def signature(function):
    return [(param.name, param.kind, param.default) for param in inspect.signature(function).parameters.values()]
