"""`..B` in a user's kernel."""

import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

import gatherfuse

SOURCE = """
#[grad(x, w)]
fn steps(x: f64[..B, N + 1], w: f64[..B, 2]) -> (y: f64[..B, N], flat: f64[2 * B]) {
    y[b, n] = w[b, 1] * (x[b, n + 1] - x[b, n]);
    flat[i] = w[i / 2, i % 2];
}
"""


def arguments(*batch):
    return [torch.randn(*batch, size, dtype=torch.float64, requires_grad=True) for size in (4, 2)]


def reference(x, w):
    return w[..., 1:] * x.diff(), w.flatten()


@pytest.mark.parametrize("batch", [(), (3,), (2, 1, 3)])
def test_any_number_of_axes(batch):
    steps, args = gatherfuse.compile(SOURCE), arguments(*batch)
    assert_close(steps(*args), reference(*args))
    assert gradcheck(steps, args, fast_mode=True)
    assert [it.shape for it in steps(*(arg.to("meta") for arg in args))] == [it.shape for it in reference(*args)]


def test_broadcast_axes_are_not_copied_and_others_must_agree():
    steps, (x, w) = gatherfuse.compile(SOURCE), arguments(2, 3)
    shared = w[0].expand(2, 3, 2)
    assert_close(steps(x, shared), reference(x, shared))
    for device in ("cpu", "meta"):
        with pytest.raises(ValueError, match="`w`"):
            steps(x.to(device), w[0].to(device))


def test_it_is_traced_with_dynamic_sizes():
    steps = gatherfuse.compile(SOURCE)
    compiled = torch.compile(lambda x, w: steps(x, w)[0], fullgraph=True, dynamic=True, backend="aot_eager")
    args = arguments(5, 3)
    found, expected = (torch.autograd.grad(y.square().sum(), args) for y in (compiled(*args), reference(*args)[0]))
    assert_close(found, expected)
