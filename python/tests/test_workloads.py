"""A workload has the shapes of the one of its name in `gatherfuse bench`, whose tests hold that to the same file."""

import json
from math import prod

import pytest
import torch
from torch.utils._pytree import tree_leaves

from gatherfuse._workloads import CASES
from gatherfuse._workloads.case import tensors
from samples import Recorder
from support import ROOT

LINES = [line.split(" ", 3) for line in (ROOT / "cli/src/bench/workloads/shapes.txt").read_text().splitlines()]


# `deform_op` runs this one on a part of the columns at a time.
@pytest.mark.parametrize("line", [line for line in LINES if line[0] != "deform_columns"], ids=lambda line: line[0])
def test_the_shapes_are_those_of_the_command(line):
    name, kernel, output_bytes, shapes = line
    case = CASES.get(f"{name}_op", CASES[name])
    assert case.make is CASES[name].make
    with torch.device("meta"):
        arguments = case.make(1)
    if case.is_patched:
        # Meta tensors do not reach its kernel, which takes each plane as a row.
        assert [each.numel() for each in tensors(arguments)] == [prod(shape) for shape in json.loads(shapes)[:2]]
        return
    with torch.no_grad(), Recorder() as recorder:
        case.ours(*arguments)
    [(op, given, results)] = recorder.calls
    assert op.name() == f"gatherfuse::{kernel}"
    assert [list(tensor.shape) for tensor in tensors(given)] == json.loads(shapes)
    assert sum(result.nbytes for result in tree_leaves(results)) == int(output_bytes)
