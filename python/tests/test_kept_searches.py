"""A forward that needs a gradient keeps what its searches found, and its backward does not search."""

import pytest
import torch
import torchvision.ops as tv
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.autograd.graph import saved_tensors_hooks
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gatherfuse
from gatherfuse import ops, plan
from samples import both_ways, recorded
from support import counting, scene

CHAMFER = gatherfuse.compile("""
    #[grad(a, b)]
    fn chamfer<T: Float>(a: T[B, N, 3], b: T[B, M, 3]) -> (to_b: T[B, N], to_a: T[B, M]) {
        let distance[s, n, m] = sum(i => { let d = a[s, n, i] - b[s, m, i]; d * d });
        to_b[s, n] = min(m => distance[s, n, m]);
        to_a[s, m] = min(n => distance[s, n, m]);
    }
""")


def chamfer_in_torch(a, b):
    distance = (a[:, :, None] - b[:, None]).square().sum(-1)
    return distance.amin(2), distance.amin(1)


def clouds(dtype=torch.float32):
    return [torch.randn(2, points, 3, dtype=dtype, requires_grad=True) for points in (37, 21)]


def test_positions_are_kept_only_for_a_gradient():
    a, b = clouds()
    (_, _, results), _ = recorded(CHAMFER, a, b)
    nearest = torch.cdist(a, b).argmin(2), torch.cdist(a, b).argmin(1)
    assert_close({part.shape: part for part in results[2:]}, {part.shape: part for part in nearest})
    [(_, _, plain)] = recorded(CHAMFER, a.detach(), b.detach())
    assert_close(plain, results[:2], rtol=0, atol=0)
    assert_close(both_ways(CHAMFER, a, b), both_ways(chamfer_in_torch, a, b))


def test_an_output_that_is_not_used_gets_a_gradient_of_zeros():
    def second(function):
        return grad(function(*leaves)[1].sum(), leaves)

    leaves = clouds()
    assert_close(second(CHAMFER), second(chamfer_in_torch))


def test_every_order_uses_them():
    leaves = clouds(torch.float64)
    assert gradcheck(CHAMFER, leaves, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(CHAMFER, leaves, fast_mode=True, check_fwd_over_rev=True)


def test_a_plan_counts_them_and_has_no_search_in_the_backward():
    planned = plan(CHAMFER, *clouds())
    assert (planned.output_bytes, planned.kept_bytes) == (4 * 2 * (37 + 21), 8 * 2 * (37 + 21))
    assert "found_to_b" in planned.explanation and "argmin" not in planned.backward.explanation
    assert "found_to_b" not in plan(CHAMFER, *(cloud.detach() for cloud in clouds())).explanation

    input, rois = scene()
    planned = plan(ops.roi_pool, input, rois, 3)
    assert planned.kept_bytes == planned.output_bytes
    assert plan(ops.roi_align, input, rois, 3).kept_bytes == 0


def test_an_input_too_large_for_the_offsets_is_searched_again():
    input, rois = torch.ones(1, 1, 1, 1, requires_grad=True), torch.tensor([[0, 5e4, 5e4, 5e4 + 3, 5e4 + 3]])
    huge = input.expand(1, 1, 2**16, 2**16)
    assert torch.equal(ops.roi_pool(huge, rois, 2), torch.ones(1, 1, 2, 2))
    assert plan(ops.roi_pool, huge, rois, 2).kept_bytes == 0


def edited_in_place(x, rois):
    pooled = tv.roi_pool(features := x * 2, rois, 3)
    features.relu_()
    return pooled


def compressed(x, rois):
    """In bfloat16, many pixels of a bin tie, and the boxes move."""
    with saved_tensors_hooks(lambda it: it.bfloat16() if it.is_floating_point() else it, decompressed):
        return tv.roi_pool(x + 100, rois, 3, 0.05)


def decompressed(tensor):
    return tensor.float() if tensor.is_floating_point() else tensor


def recomputed(x, rois):
    return checkpoint(tv.roi_pool, x * 2, rois, 3, use_reentrant=False)


@pytest.mark.parametrize(("function", "side"), [(edited_in_place, 20), (compressed, 400), (recomputed, 20)])
def test_patched_roi_pool_has_stocks_gradient(function, side):
    x, corners = torch.randn(2, 3, 40, 40, requires_grad=True), torch.rand(60, 2, 2).cumsum(1).flatten(1) * side
    rois = torch.cat([torch.randint(2, (60, 1)), corners], 1)
    expected = both_ways(function, x, rois)
    with gatherfuse.patch(), counting() as grown:
        assert_close(both_ways(function, x, rois), expected)
    assert grown["roi_pool_backward"] == 1


def test_a_bin_with_no_greatest_pixel_passes_no_gradient():
    x = torch.tensor([float("nan"), -float("inf"), 1.0, 1.0]).expand(1, 1, 1, 4).clone().requires_grad_()
    pooled = ops.roi_pool(x, torch.tensor([[0, 0, 0, 3.0, 0], [0, 9, 9, 12, 12]]), (1, 2))
    assert grad(pooled.sum(), x)[0].flatten().tolist() == [0, 0, 1, 0]
