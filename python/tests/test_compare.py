"""`Kernel.bench`: a user's kernel, fused against unfused."""

import pytest
import torch

import gatherfuse
from support import counting

BAG = """#[grad(table)] fn bag(table: f32[V, D], ids: i64[B, L], scale: f32 = 1.0) -> f32[B, D] {
    let rows[b, l, d] = table[ids[b, l], d];
    out[b, d] = scale * sum(l => rows[b, l, d]);
}"""


def test_both_directions_are_timed_in_both_modes():
    with counting() as grown:
        forward = gatherfuse.compile(BAG).bench(torch.randn(1000, 64), ids=torch.randint(1000, (100, 50)), scale=2)
    for row, outputs in ((forward, 100 * 64 * 4), (forward.backward, 1000 * 64 * 4)):
        assert min(row.fused.peak_bytes, row.unfused.peak_bytes) >= outputs
        assert row.fused.median_ms > 0 and row.unfused.median_ms > 0
    assert forward.fused.peak_bytes < 5000 * 64 * 4 < forward.unfused.peak_bytes
    assert min(grown["bag"], grown["bag_backward"]) >= 30
    assert [line.split()[0] for line in str(forward).splitlines()] == ["direction", "forward", "backward"]


def test_an_unfused_call_that_is_over_the_budget_is_not_run():
    source = """fn diagonal(x: f32[N]) -> f32[N] {
        let pairs[i, j] = x[i] * x[j];
        out[i] = pairs[i, i];
    }"""
    result = gatherfuse.compile(source).bench(torch.ones(2**16))
    assert (result.unfused.median_ms, result.backward) == (None, None)
    assert result.unfused.peak_bytes > 2**34
    assert str(result).split()[-3::2] == ["-", "-"]


def test_a_backward_takes_what_its_forward_searched_for():
    source = """#[grad(a)] fn nearest(a: f32[N], b: f32[M]) -> f32[N] { out[n] = min(m => abs(a[n] - b[m])); }"""
    assert gatherfuse.compile(source).bench(torch.randn(50), torch.randn(900)).backward.unfused.median_ms > 0


def test_bad_arguments_raise_as_in_a_call():
    bag, ids = gatherfuse.compile(BAG), torch.zeros(1, 1, dtype=torch.int64)
    with pytest.raises(TypeError, match="missing the argument `ids`"):
        bag.bench(torch.ones(2, 2))
    with pytest.raises(ValueError, match="`table`"):
        bag.bench(torch.ones(2), ids)
    with pytest.raises(ValueError, match="must be on the CPU or a GPU"):
        bag.bench(torch.ones(2, 2, device="meta"), ids.to("meta"))
