"""Bad input raises an ordinary exception that names the argument."""

import pytest
import torch
import torchvision
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._mode_utils import no_dispatch

import gatherfuse
from support import scene

INPUT, ROIS = scene()


def with_row(*row):
    return torch.cat([ROIS[:2], torch.tensor([row])])


def stored_in(size):
    tensor = INPUT.clone()[1:]
    tensor.untyped_storage().resize_(size)
    return tensor


BAD = [
    ("input", lambda: None, TypeError),
    ("input", INPUT.numpy, TypeError),
    ("input", lambda: INPUT[0], ValueError),
    ("input", INPUT.long, ValueError),
    ("input", INPUT.cfloat, TypeError),
    ("input", INPUT.to_sparse, TypeError),
    ("input", lambda: stored_in(0), ValueError),
    ("input", lambda: stored_in(INPUT.nbytes - 1), ValueError),
    ("boxes", lambda: ROIS[:, :4], AssertionError),
    ("boxes", lambda: ROIS[0], AssertionError),
    ("boxes", lambda: [ROIS], AssertionError),
    ("boxes", ROIS.numpy, AssertionError),
    ("boxes", list, ValueError),
    ("boxes", ROIS.tolist, TypeError),
    ("boxes", ROIS.cfloat, TypeError),
    ("boxes", lambda: ROIS.to("meta"), ValueError),
    ("boxes", lambda: with_row(2, 0, 0, 1, 1), ValueError),
    ("boxes", lambda: with_row(-1, 0, 0, 1, 1), ValueError),
    ("boxes", lambda: with_row(torch.nan, 0, 0, 1, 1), ValueError),
    ("output_size", lambda: -1, ValueError),
    ("output_size", lambda: (1, 2, 3), ValueError),
    ("output_size", lambda: 2**60, ValueError),
    ("output_size", lambda: 2.5, RuntimeError),
    ("output_size", lambda: None, RuntimeError),
    ("spatial_scale", lambda: "half", RuntimeError),
    ("sampling_ratio", lambda: 1.5, RuntimeError),
    ("sampling_ratio", lambda: 2**70, RuntimeError),
    ("aligned", lambda: "yes", RuntimeError),
]


@pytest.mark.parametrize("pool", [gatherfuse.ops.roi_align, torchvision.ops.roi_align], ids=["ours", "patched"])
@pytest.mark.parametrize(("name", "make", "kind"), BAD)
def test_the_argument_is_named(patched, pool, name, make, kind):
    with pytest.raises(kind, match=f"[`']{name}[`']"):
        pool(**{"input": INPUT, "boxes": ROIS, "output_size": 2, name: make()})


def test_too_many_samples_names_the_row():
    with pytest.raises(ValueError, match=r"row k = 2 .* the limit is 16777216"):
        gatherfuse.ops.roi_align(INPUT, with_row(0, 0, 0, 1e30, 1e30), 2)


@pytest.mark.parametrize("side", [2**21, 2**40])
def test_an_output_that_cannot_be_allocated_gives_its_size(side):
    with pytest.raises(RuntimeError, match=f"{6 * 5 * side * side * 4} bytes"):
        gatherfuse.ops.roi_align(INPUT, ROIS, side)


def test_a_gradient_of_the_wrong_shape():
    with pytest.raises(ValueError, match="`grad`"):
        torch.ops.gatherfuse.roi_align_backward(INPUT, INPUT.shape, ROIS, [2, 2], 1.0, 2, False, INPUT.dtype)


@pytest.mark.parametrize("wrap", [FakeTensorMode().from_tensor, lambda input: TwoTensor(input, input)])
def test_a_tensor_with_no_memory_of_its_own_is_not_read(wrap):
    input = wrap(INPUT)[1:]
    with no_dispatch(), pytest.raises(ValueError, match="`input`"):
        gatherfuse.ops.roi_align(input, ROIS[:1] * 0, 2)
