"""Attention over a few keys for each query, with its softmax."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Arguments, Case, normal

NEIGHBOURHOOD = """
fn start(i, size) { clamp(i - 3, 0, size - 7) }

#[grad(q, k, v)]
fn natten<T: Float>(q: T[N, M, H, W, D], k: T[N, M, H, W, D], v: T[N, M, H, W, D]) -> T[N, M, H, W, D] {
    let score[n, m, y, x, i in 0..7, j in 0..7] =
        sum(d => q[n, m, y, x, d] * k[n, m, start(y, H) + i, start(x, W) + j, d]) / sqrt(D);
    let top[n, m, y, x] = max(i, j => score[n, m, y, x, i, j]);
    let e[n, m, y, x, i, j] = exp(score[n, m, y, x, i, j] - top[n, m, y, x]);
    let total[n, m, y, x] = sum(i, j => e[n, m, y, x, i, j]);
    out[n, m, y, x, d] =
        sum(i, j => e[n, m, y, x, i, j] / total[n, m, y, x] * v[n, m, start(y, H) + i, start(x, W) + j, d]);
}
"""


def neighbourhood_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    h, w, d = q.shape[2:]
    y, x = ((torch.arange(size) - 3).clamp(0, size - 7)[:, None] + torch.arange(7) for size in (h, w))
    near = (y[:, None, :, None] * w + x[None, :, None, :]).flatten()
    k, v = (each.flatten(2, 3).index_select(2, near).view(*q.shape[:4], 49, d) for each in (k, v))
    return ((q[..., None, :] @ k.mT).mul(d**-0.5).softmax(-1) @ v).squeeze(-2)


DEFORMABLE = """
#[grad(value, at, logits)]
fn deform_attn<T: Float>(
    value: T[N, S, M, D], shapes: i64[L, 2], starts: i64[L], at: T[N, Q, M, L, P, 2], logits: T[N, Q, M, L, P],
) -> T[N, Q, M, D] {
    let top[n, q, m] = max(l, p => logits[n, q, m, l, p]);
    let e[n, q, m, l, p] = exp(logits[n, q, m, l, p] - top[n, q, m]);
    let total[n, q, m] = sum(l, p => e[n, q, m, l, p]);
    out[n, q, m, d] = sum(l, p, a in 0..2, b in 0..2 => {
        let (h, w) = (shapes[l, 0], shapes[l, 1]);
        let (y, wy) = tap(at[n, q, m, l, p, 1] * h - 0.5, a);
        let (x, wx) = tap(at[n, q, m, l, p, 0] * w - 0.5, b);
        if y >= 0 && y < h && x >= 0 && x < w {
            e[n, q, m, l, p] / total[n, q, m] * wy * wx * value[n, starts[l] + y * w + x, m, d]
        } else { 0 }
    });
}
"""


def deformable_inputs(side: int, queries: int, heads: int, width: int) -> Arguments:
    shapes = (side // 2 ** torch.arange(4))[:, None].repeat(1, 2)
    sizes = shapes.prod(1)
    value, logits = normal(1, int(sizes.sum()), heads, width), normal(1, queries, heads, 4, 4)
    at = torch.rand(1, queries, 1, 1, 1, 2) + normal(1, queries, heads, 4, 4, 2, scale=0.03)
    return value, shapes, sizes.cumsum(0) - sizes, at, logits


def deformable_attention(value: Tensor, shapes: Tensor, starts: Tensor, at: Tensor, logits: Tensor) -> Tensor:
    n, queries, heads = logits.shape[:3]
    levels = value.permute(0, 2, 3, 1).flatten(0, 1).tensor_split(starts[1:], -1)
    grids = (2 * at - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    sampled = [
        F.grid_sample(level.unflatten(-1, shape), grid, align_corners=False)
        for level, shape, grid in zip(levels, shapes.tolist(), grids, strict=True)
    ]
    weights = logits.flatten(3).softmax(-1).transpose(1, 2).flatten(0, 1)[:, None]
    return (torch.cat(sampled, -1) * weights).sum(-1).view(n, heads, -1, queries).permute(0, 3, 1, 2)


ROTARY = """
/// Feature `d` of a vector whose halves are the real and imaginary parts, turned by an angle.
fn turned(vector[D], d, cosine, sine) {
    vector[d] * cosine + (if d < D / 2 { -vector[d + D / 2] } else { vector[d - D / 2] }) * sine
}

#[grad(query, key, value)]
fn rotary_window_attention<T: Float>(
    query: T[M, S, D], key: T[M, S, D], value: T[M, S, D], rates: T[D], window: Size,
) -> T[M, S, D] {
    let angle[t in 0..S, d] = t * rates[d];
    let q[m in 0..M, t, d] = turned(query[m, t], d, cos(angle[t, d]), sin(angle[t, d]));
    let k[m in 0..M, t, d] = turned(key[m, t], d, cos(angle[t, d]), sin(angle[t, d]));
    let logit[m, t, back in 0..window] =
        if back <= t { sum(d => q[m, t, d] * k[m, t - back, d]) / sqrt(D) } else { -1e30 };
    let peak[m, t] = max(back => logit[m, t, back]);
    let odds[m, t, back] = exp(logit[m, t, back] - peak[m, t]);
    let all_odds[m, t] = sum(back => odds[m, t, back]);
    out[m, t, d] = sum(back => odds[m, t, back] * value[m, t - back, d]) / all_odds[m, t];
}
"""


def rotary_inputs(heads: int, length: int, width: int, window: int) -> Arguments:
    rates = torch.logspace(0, -4, width // 2).repeat(2)
    return *(normal(heads, length, width) for _ in range(3)), rates, window


def rotary_window_attention(query: Tensor, key: Tensor, value: Tensor, rates: Tensor, window: int) -> Tensor:
    times, half = torch.arange(query.shape[1]), query.shape[2] // 2
    angles, back = times[:, None] * rates, times[:, None] - times
    q, k = (x * angles.cos() + torch.cat([-x[..., half:], x[..., :half]], 2) * angles.sin() for x in (query, key))
    return F.scaled_dot_product_attention(q[None], k[None], value[None], (back >= 0) & (back < window))[0]


CASES = [
    Case(
        "natten",
        NEIGHBOURHOOD,
        neighbourhood_attention,
        lambda *shape: tuple(normal(*shape) for _ in range(3)),
        (1, 2, 56, 56, 32),
        (1, 2, 8, 9, 5),
    ),
    Case("deform_attn", DEFORMABLE, deformable_attention, deformable_inputs, (80, 2000, 8, 32), (8, 5, 2, 9)),
    Case("rotary_window_attention", ROTARY, rotary_window_attention, rotary_inputs, (4, 1024, 64, 64), (2, 11, 6, 4)),
]
