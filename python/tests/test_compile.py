"""`compile()` makes an op of a user's text."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

import gatherfuse
from samples import both_ways
from support import counting

SOURCE = """
/// Weighted rows.
#[grad(table, weights)]
fn lookup<T: Float>(table: T[V, D], ids: i64[B], weights: T[B], pad: Size, gain: f64 = 2.0, flip: bool = false)
    -> T[B + pad, D] {
    require[b](ids[b] < V, "id {} is {}", b, ids[b]);
    out[b in 0..B + pad, d] = (if flip { -gain } else { gain }) as Wide<T> * weights[b] * table[ids[b], d];
}
"""


def arguments(rows=4):
    table, weights = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(6, 3), (rows,)])
    return table, torch.randint(6, (rows,)), weights


def scaling(factor):
    header = "#[grad(x, y)] fn roi_align(x: f32[N], y: f32[N]) -> f32[N]"
    return gatherfuse.compile(f"{header} {{ out[n] = {factor} * x[n] + y[n]; }}")


def test_values_gradients_defaults_and_names():
    lookup, (table, ids, weights) = gatherfuse.compile(SOURCE), arguments()
    expected = table[ids] * weights[:, None]
    with counting() as grown:
        assert_close(lookup(table, ids, weights, 0), 2 * expected)
    assert grown["lookup"] == 1
    assert_close(lookup(table, flip=True, pad=1, weights=weights, ids=ids, gain=1)[:4], -expected)
    assert gradcheck(lookup, (table, ids, weights, 2))
    assert (lookup.__name__, lookup.__doc__) == ("lookup", "Weighted rows.")
    assert "table: T[V, D]" in repr(lookup)


def test_texts_that_share_a_kernel_name_stay_apart():
    ones = torch.ones(2)
    kernels = [scaling(factor) for factor in (2, 3, 2)]
    assert [kernel(ones, ones)[0] for kernel in kernels] == [3, 4, 3]
    with counting() as grown:
        scaling(3)(ones, ones)
    assert not grown["compilations"]
    assert gatherfuse.ops.roi_align(torch.ones(1, 1, 2, 2), torch.zeros(1, 5), 1).item() == 1


def test_several_kernels_outputs_lists_and_awkward_names():
    source = """
    #[grad(self_, größe)]
    fn größte(self_: f32[N], größe: f32[N], lambda: f32, like: u8[M]) -> (total: f32[], ramp: f32[M]) {
        total = sum(n => lambda * self_[n]);
        ramp[m in 0..M] = größe[m];
    }
    fn firsts(parts: [f32[N[L]]; L]) -> f32[L] { out[l] = parts[l, 0]; }
    """
    x = torch.ones(3, requires_grad=True)
    total, ramp = gatherfuse.compile(source, "größte")(x, torch.ones(3), 2.0, torch.ones(2, dtype=torch.uint8))
    assert (total.shape, total.item(), ramp.tolist(), ramp.requires_grad) == ((), 6, [1, 1], False)
    assert torch.autograd.grad(total, x)[0].tolist() == [2, 2, 2]
    assert gatherfuse.compile(source, "firsts")((x, torch.zeros(1))).tolist() == [1, 0]
    for name in (None, "other"):
        with pytest.raises(ValueError, match="must be one of the source's kernels"):
            gatherfuse.compile(source, name)


def test_a_mistake_is_shown_at_its_line_and_column():
    with pytest.raises(ValueError, match=r"^<source>:2:14: .*`y`.*\n    out\[n\] = y\[n\];\n {13}\^$"):
        gatherfuse.compile("fn f(x: f32[N]) -> f32[N] {\n    out[n] = y[n];\n}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "no kernel"),
        ("fn f(n: Size) -> i64[n] { out[i] = i; }", "must read a tensor"),
        ("fn f(x: f32[N]) -> f32[N] {", "<source>:1:"),
        (" " * 2**20 + SOURCE, "<source>:1:1: .*bytes"),
        ("fn f(x: f32[N]) -> f32[N] { out[n] = " + "(" * 10**5 + "x[n]" + ")" * 10**5 + "; }", r"<source>:1:\d+: .*32"),
        ("fn f(x: f32[N]) -> f32[N] { out[n] = " + "-" * 10**5 + "x[n]; }", r"<source>:1:\d+: .*200"),
    ],
    ids=["empty", "no tensor", "unfinished", "long", "brackets", "operators"],
)
def test_refusals_are_brief(source, message):
    with pytest.raises(ValueError, match=message) as refusal:
        gatherfuse.compile(source)
    assert len(str(refusal.value)) < 500


def test_wrong_calls():
    lookup, (table, ids, weights) = gatherfuse.compile(SOURCE), arguments()
    for error, message, call in [
        (TypeError, "`source` must be", lambda: gatherfuse.compile(SOURCE.encode())),
        (TypeError, "missing the argument `pad`", lambda: lookup(table, ids, weights)),
        (TypeError, "takes 6 arguments", lambda: lookup(*[table] * 7)),
        (TypeError, r"\['ids'\]", lambda: lookup(table, ids, weights, 0, ids=ids)),
        (TypeError, "`ids` must be a tensor", lambda: lookup(table, [0], weights, 0)),
        (ValueError, "^lookup: `weights`", lambda: lookup(table, ids, weights[1:], 0)),
        (ValueError, "^lookup: id 0 is 9", lambda: lookup(table, ids * 0 + 9, weights, 0)),
        (ValueError, "`emit` .* one of graph, fusion", lambda: lookup.dump("llvm")),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_dumps():
    lookup = gatherfuse.compile(SOURCE)
    assert "grad_table" in lookup.dump(backward=True) and "grad_table" not in lookup.dump()
    assert ".entry" in lookup.dump("ptx") and lookup.dump("ptx") != lookup.dump("ptx", dtype=torch.float16)


def test_plans():
    args = [arg.to("meta") for arg in arguments()]
    for device in ("cpu", "cuda"):
        planned = gatherfuse.plan(gatherfuse.compile(SOURCE), *args, pad=1, device=device)
        assert (planned.output_bytes, planned.backward.output_bytes) == (8 * 5 * 3, 8 * (6 * 3 + 4))


def test_one_graph_serves_every_size():
    lookup = gatherfuse.compile(SOURCE)
    compiled = torch.compile(
        lambda *args: lookup(*args, pad=1).sin(), backend="aot_eager", fullgraph=True, dynamic=True
    )
    for rows, stance in ((4, "default"), (9, "fail_on_recompile")):
        args = arguments(rows)
        with torch.compiler.set_stance(stance):
            assert_close(both_ways(compiled, *args), both_ways(lambda *args: lookup(*args, 1).sin(), *args))


def test_threads_compile_and_differentiate_at_once():
    def gradient(factor):
        x = torch.ones(2, requires_grad=True)
        return torch.autograd.grad(scaling(factor)(x, torch.ones(2)).sum(), x)[0][0].item()

    factors = [10] * 4 + [11, 12] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(gradient, factors)) == factors


def test_pickles_and_copies():
    lookup, args = gatherfuse.compile(SOURCE), (*arguments(), 0)
    for twin in (pickle.loads(pickle.dumps(lookup)), copy.deepcopy(lookup)):
        assert torch.equal(twin(*args), lookup(*args))


def test_a_solved_size_gives_the_shape_of_real_and_meta_results():
    kernel = gatherfuse.compile(
        "#[grad(x)] fn f(x: f32[N], ptr: i64[K + 1]) -> f32[K] { out[k] = sum(i in ptr[k]..ptr[k + 1] => x[i]); }"
    )
    x, ptr = torch.tensor([1.0, 2, 4], requires_grad=True), torch.tensor([0, 2, 3])
    sums = kernel(x, ptr)
    assert sums.tolist() == [3, 4]
    assert torch.autograd.grad(sums, x, torch.tensor([1.0, 5]))[0].tolist() == [1, 1, 5]
    assert kernel(x.to("meta"), ptr.to("meta")).shape == (2,)


def test_a_plan_explains_the_launches_of_its_own_sizes():
    kernel = gatherfuse.compile("#[grad(x)] fn f(x: f32[R, C]) -> f32[R, C] { out[r, c] = exp(x[r, c]); }")
    wide, narrow = (gatherfuse.plan(kernel, torch.empty(shape, device="meta")) for shape in [(9, 500), (500, 1)])
    assert "vectors along c" in wide.explanation
    assert "vectors along r" in narrow.explanation
    assert "launch 1: grad_x[R, C]" in wide.backward.explanation
    assert "launch 1: out[R, C]" in kernel.dump("plan")
