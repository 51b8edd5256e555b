"""A forward that needs a gradient keeps its small sums, and its derivatives are those of the formula."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, vmap
from torch.testing import assert_close

import gatherfuse
from gatherfuse import plan
from samples import both_ways, recorded

NORM = gatherfuse.compile("""
    #[grad(x, gain)]
    fn norm<T: Float>(x: T[..B, C], gain: T[C]) -> T[..B, C] {
        let mean[b] = sum(c => x[b, c]) / C;
        let spread[b] = sum(c => (x[b, c] - mean[b]) * (x[b, c] - mean[b])) / C;
        out[b, c] = gain[c] * (x[b, c] - mean[b]) / sqrt(spread[b] + 1e-5);
    }
""")


def norm_in_torch(x, gain):
    return torch.nn.functional.layer_norm(x, gain.shape, gain)


def inputs(batch=(2, 3), dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in ((*batch, 40), (40,))]


@pytest.mark.parametrize("batch", [(), (5,), (2, 3)])
def test_sums_are_kept_only_for_a_gradient(batch):
    x, gain = inputs(batch)
    (_, _, results), _ = recorded(NORM, x, gain)
    assert_close(list(results[1:]), [40 * x.var(-1, correction=0), x.sum(-1)])
    [(_, _, plain)] = recorded(NORM, x.detach(), gain.detach())
    assert_close(plain, results[0], rtol=0, atol=0)
    assert_close(both_ways(NORM, x, gain), both_ways(norm_in_torch, x, gain))


def test_every_order_is_right():
    leaves = inputs(dtype=torch.float64)
    assert gradcheck(NORM, leaves, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(NORM, leaves, fast_mode=True, check_fwd_over_rev=True)


def test_under_vmap_and_compile():
    def each_row(function):
        return vmap(grad(lambda row: function(row, gain).sin().sum()))(x)

    x, gain = inputs((4,))
    assert_close(each_row(NORM), each_row(norm_in_torch), atol=1e-4, rtol=1e-4)
    compiled = torch.compile(lambda x, gain: NORM(x, gain), backend="aot_eager", fullgraph=True)
    assert_close(both_ways(compiled, x, gain), both_ways(NORM, x, gain), rtol=0, atol=0)


def test_a_plan_counts_them_in_float32_beside_half_precision():
    planned = plan(NORM, *inputs(dtype=torch.bfloat16))
    assert (planned.output_bytes, planned.kept_bytes) == (2 * 6 * 40, 2 * 4 * 6)
