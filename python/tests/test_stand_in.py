"""The CUDA entry of the native module, on a stand-in driver that interprets the PTX."""

import json
import pickle
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import gatherfuse
from gatherfuse import _native, ops
from gatherfuse._op import DTYPES, Shaped
from gatherfuse._registry import OPS
from gatherfuse._workloads import peers
from gatherfuse.ops import roi_align
from samples import SAMPLES, recorded, tie_rich
from support import ROOT, pooled_both_ways, run_program, scene, stand_in_driver, tied_boxes


def on_the_stand_in(program, *args):
    return run_program(program, _native.__file__, *args, LD_PRELOAD=str(stand_in_driver()))


def replayed(calls, folder, *source):
    """The outputs that each recorded call gives on the stand-in. None may copy, allocate or wait."""

    def portable(arg):
        if isinstance(arg, Shaped):
            return SimpleNamespace(dtype=DTYPES.index(arg.dtype), shape=list(arg.shape))
        if isinstance(arg, Tensor):
            data = arg.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes()
            return {"dtype": DTYPES.index(arg.dtype), "shape": list(arg.shape), "data": data}
        return [portable(part) for part in arg] if isinstance(arg, list) else arg

    def tensor(data, dtype, shape):
        return torch.tensor(list(data), dtype=torch.uint8).view(DTYPES[dtype]).view(shape)

    def described(op, args):
        wanted = [int(position) for position in op.name.partition("_backward_of_")[2].split("_") if position]
        return op.kernel.name, "_keeping" in op.name, wanted, portable(list(op.from_dispatcher(args)))

    named = [(OPS[op.name().removeprefix("gatherfuse::")], args) for op, args, _ in calls]
    file = folder / "calls.pickle"
    file.write_bytes(pickle.dumps([described(*call) for call in named]))
    on_the_stand_in("replay.py", file, *source)
    return [[tensor(*output) for output in outputs] for outputs in pickle.loads(file.read_bytes())]


@pytest.mark.parametrize("name", SAMPLES)
def test_every_op_and_its_backward_match_the_cpu(name, tmp_path):
    calls = recorded(*SAMPLES[name]())
    for (op, _, expected), outputs in zip(calls, replayed(calls, tmp_path), strict=True):
        assert_close(outputs, tree_leaves(expected), equal_nan=True, msg=lambda text, op=op: f"{op}: {text}")


def test_a_users_kernel_and_its_backward_match_the_cpu(tmp_path):
    source, volume = (ROOT / "examples/roi_align_3d.gf").read_text(), torch.randn(2, 3, 4, 5, 6, requires_grad=True)
    calls = recorded(gatherfuse.compile(source), volume, torch.tensor([[1, 0.3, 1, -1, 5, 4.2, 3]]), 2)
    assert len(calls) == 2
    assert_close(replayed(calls, tmp_path, source), [tree_leaves(results) for *_, results in calls])


def test_labels_are_identical_on_ties(tmp_path):
    many = [(tied_boxes(3) + torch.arange(4), tied_boxes(2500)), (tied_boxes(700) + torch.arange(4), tied_boxes(9))]
    calls, expected = [], []
    for number, boxes in enumerate([*map(tie_rich, range(42)), *many]):
        allow = number % 5 > 0
        for name, options in (("match_boxes", (0.5, 0.25)), ("label_boxes", ([0.25, 0.5], [0, -1, 1]))):
            calls += recorded(getattr(ops, name), *boxes, *options, allow)
            expected.append([part.tolist() for part in tree_leaves(getattr(peers, name)(*boxes, *options, allow))])
    assert [[part.tolist() for part in outputs] for outputs in replayed(calls, tmp_path)] == expected


def test_a_list_too_long_for_one_launchs_parameters(tmp_path):
    maps = [torch.randn(1, 1 + number % 3, 1 + number % 4, requires_grad=True) for number in range(150)]
    calls = recorded(roi_align, maps, [torch.tensor([[0.0, 0, 2, 2]])] * len(maps), 1)
    assert_close(replayed(calls, tmp_path), [tree_leaves(results) for *_, results in calls])


def test_streams_bad_rows_and_unfused_launches():
    input, rois = scene(4, (2, 3, 6, 7))
    grad = torch.randn(4, 3, 2, 2)
    problem = json.dumps([tensor.flatten().tolist() for tensor in (input, rois, grad)])
    seen = json.loads(on_the_stand_in("stand_in.py", problem))

    output, gradient = (result.flatten() for result in pooled_both_ways(roi_align, input, rois, grad, 1.0))
    assert_close([torch.tensor(seen[name]) for name in ("output", "unfused", "gradient")], [output, output, gradient])
    assert seen["driver_calls"].pop("launches") >= 2
    assert set(seen["driver_calls"].values()) == {0}
    assert seen["bad_row"][:12] == [0] * 12
    assert seen["reports"] == ["roi_align: row 0 of `rois` has image index 5.0, outside 0..2"]
    assert "launch" in seen["bad_stream"]
