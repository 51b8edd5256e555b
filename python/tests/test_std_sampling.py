"""`std::sampling` against `grid_sample`, and options that choose among names."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import gatherfuse
from support import counting

PADDINGS = ["zeros", "border", "reflection"]


def sampler(kind, rank):
    sizes = ["W", "H", "D"][:rank]
    at = [f"unnormalize(points[p, {axis}], {size}, align_corners)" for axis, size in enumerate(sizes)]
    return gatherfuse.compile(f"""
        use std::sampling;
        #[grad(input{"" if kind == "nearest" else ", points"})]
        fn sample(
            input: f64[C, {", ".join(reversed(sizes))}], points: f64[P, {rank}],
            padding: Padding = Padding::Zeros, align_corners: bool = false,
        ) -> f64[C, P] {{
            out[c, p] = {kind}_{rank}d(input[c], {", ".join(reversed(at))}, padding, align_corners);
        }}
    """)


def reference(kind, input, points, padding, align_corners):
    rank, mode = points.shape[1], {"linear": "bilinear", "cubic": "bicubic"}.get(kind, kind)
    if rank == 1:
        return reference(kind, input[:, None], F.pad(points, (0, 1)), padding, align_corners)
    if (kind, rank) == ("cubic", 3):
        # PyTorch has none, but it is separable: each layer in 2 dimensions, and then each point's own line in 1.
        lines = reference(kind, input.flatten(0, 1), points[:, :2], padding, align_corners).unflatten(
            0, input.shape[:2]
        )
        samples = [reference(kind, lines[..., p], at[None, 2:], padding, align_corners) for p, at in enumerate(points)]
        return torch.cat(samples, 1)
    grid = points.view(1, *[1] * (rank - 1), -1, rank)
    return F.grid_sample(input[None], grid, mode, padding, align_corners).view(len(input), -1)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["nearest", "linear", "cubic"])
def test_samples_and_gradients_are_those_of_grid_sample(kind, rank):
    kernel = sampler(kind, rank)
    input = torch.randn(2, *[3, 4, 5][-rank:], dtype=torch.float64, requires_grad=True)
    spread = torch.linspace(1, 4, 40)[:, None]
    points = (spread * (2 * torch.rand(40, rank, dtype=torch.float64) - 1)).requires_grad_(kind != "nearest")
    leaves, grad = [it for it in (input, points) if it.requires_grad], torch.randn(2, 40, dtype=torch.float64)
    for options in [*((padding, False) for padding in PADDINGS), ("reflection", True)]:
        found, expected = kernel(input, points, *options), reference(kind, input, points, *options)
        assert_close(found, expected)
        assert_close(torch.autograd.grad(found, leaves, grad), torch.autograd.grad(expected, leaves, grad))


WINDOW = """
enum Mode { Same, ValidOnly }
#[grad(x)]
fn pairs(x: f32[N], mode: Mode = Mode::Same) -> f32[match mode { Mode::Same => N, Mode::ValidOnly => N - 1 }] {
    out[i] = sum(j in 0..2 => x[i + j]);
}
"""


def test_a_name_is_a_string_with_a_default_and_compiles_once():
    pairs, x = gatherfuse.compile(WINDOW), torch.tensor([1.0, 2.0, 4.0])
    assert (pairs(x).tolist(), pairs(x, mode="valid_only").tolist()) == ([3, 6, 4], [3, 6])
    with counting() as grown:
        pairs(x, "same"), pairs(x, "valid_only")
    assert not grown["compilations"]
    for wrong in ("Same", 0, None, x):
        with pytest.raises(ValueError, match=r"pairs: `mode` is .*, but must be one of \['same', 'valid_only'\]"):
            pairs(x, wrong)


def test_a_name_is_traced():
    pairs, x = gatherfuse.compile(WINDOW), torch.ones(3, requires_grad=True)
    assert pairs(x.to("meta"), "valid_only").shape == (2,)
    torch.compile(lambda x: pairs(x, "valid_only"), fullgraph=True, backend="aot_eager")(x).sum().backward()
    assert x.grad.tolist() == [1, 2, 1]
