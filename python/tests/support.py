"""What the tests share."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch

import gatherfuse

ROOT = Path(__file__).resolve().parents[2]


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


def run_python(*args, **environment):
    """Runs a program in a new interpreter, which must succeed, and gives what it printed."""
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_program(name, *args, **environment):
    return run_python(Path(__file__).parent / "programs" / name, *args, **environment)
