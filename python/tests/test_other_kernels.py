"""The binding knows no op by name: kernels unlike roi_align get working ops from it."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from gatherfuse import _native, _registry

SOURCE = """
#[grad(table, weights)]
pub fn bag<T: Float>(table: T[V, D], ids: i64[B, L], weights: T[B, L]) -> T[B, D] {
    out[b, d] = sum(l => weights[b, l] * table[ids[b, l], d]);
}

#[grad(x)]
pub fn pairs<T: Float>(x: T[N], extra: Size) -> (at: i64[N], sums: T[N / 2 + extra]) {
    at[n] = n;
    sums[m] = x[2 * m] + x[2 * m + 1];
}

#[grad(rows)]
pub fn totals<E: Element>(rows: [E[N[L]]; L], weights: [Wide<E>; L], used: [bool; L]) -> Wide<E>[L] {
    out[l] = if used[l] { weights[l] * sum(n in 0..N[l] => rows[l, n]) } else { 0 };
}

pub fn doubled<T: Float>(x: T[N]) -> T[N] {
    out[n] = 2 * x[n];
}
"""
OPS = torch.ops.gatherfuse


@pytest.fixture(scope="module", autouse=True)
def _registered():
    for kernel in _native.compile(SOURCE):
        _registry.register(kernel)


def bag_args():
    table, weights = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(6, 3), (2, 4)])
    return table, torch.randint(6, (2, 4)), weights


def test_two_gradients():
    table, ids, weights = args = bag_args()
    assert_close(OPS.bag(*args), (table[ids] * weights[..., None]).sum(1))
    assert gradcheck(OPS.bag, args) and gradgradcheck(OPS.bag, args)
    torch.library.opcheck(OPS.bag.default, args)


def test_two_outputs_and_a_computed_size():
    x = torch.arange(7, dtype=torch.float64, requires_grad=True)
    assert [output.tolist() for output in OPS.pairs(x, [2])] == [list(range(7)), [1, 5, 9, 6, 0]]
    assert gradgradcheck(lambda x: OPS.pairs(x, [2])[1], x)
    compiled = torch.compile(lambda x: OPS.pairs(x, [2])[1].flip(0), backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (7, 10):
        x = torch.randn(size, requires_grad=True)
        assert torch.equal(compiled(x), OPS.pairs(x, [2])[1].flip(0))
        assert OPS.pairs(x.to("meta"), [2])[1].shape == (size // 2 + 2,)


def test_lists_of_tensors_and_of_numbers():
    rows, options = [torch.ones(size, dtype=torch.float64, requires_grad=True) for size in (2, 0, 5)], [2.0, 3.0, 4.0]
    args = (options, [True, True, False])
    assert OPS.totals(rows, *args).tolist() == [4, 0, 0]
    assert gradgradcheck(lambda *rows: OPS.totals(rows, *args).square(), rows)
    torch.library.opcheck(OPS.totals.default, (rows, *args))
    assert OPS.totals([row.to("meta", torch.uint8) for row in rows], *args).dtype == torch.float32
    for device in ("cpu", "meta"):
        with pytest.raises(ValueError, match="`weights`"):
            OPS.totals([row.to(device) for row in rows], options[:2], args[1])


def test_a_kernel_without_a_gradient_gives_constants():
    assert not OPS.doubled(torch.ones(3, requires_grad=True)).requires_grad
