"""Likelihoods, optimal transport, and the statistics of rows."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, normal

MIXTURE = """
#[grad(logits, means, log_scales)]
fn gaussian_mixture<T: Float>(points: T[P, D], logits: T[K], means: T[K, D], log_scales: T[K, D]) -> T[P] {
    let log_prior[k] = logits[k] - natural_log(sum(other => exp(logits[other])));
    let log_volume[k] = sum(d => log_scales[k, d]) + 0.9189385332046727 * D;
    let z[p, k, d] = (points[p, d] - means[k, d]) * exp(-log_scales[k, d]);
    let joint[p, k] = log_prior[k] - log_volume[k] - 0.5 * sum(d => z[p, k, d] * z[p, k, d]);
    let peak[p] = max(k => joint[p, k]);
    out[p] = peak[p] + natural_log(sum(k => exp(joint[p, k] - peak[p])));
}
"""


def gaussian_mixture(points: Tensor, logits: Tensor, means: Tensor, log_scales: Tensor) -> Tensor:
    z = (points[:, None] - means) * (-log_scales).exp()
    log_volumes = log_scales.sum(1) + math.log(2 * math.pi) / 2 * points.shape[1]
    return (logits.log_softmax(0) - log_volumes - z.square().sum(2).div(2)).logsumexp(1)


SINKHORN = """
#[grad(sources, targets)]
fn sinkhorn<T: Float>(sources: T[N, D], targets: T[M, D]) -> T[N] {
    let cost[n, m] = sum(d => { let gap = sources[n, d] - targets[m, d]; gap * gap });
    let affinity[n, m] = exp(-cost[n, m]);
    let u1[n] = 1 / (N * sum(m => affinity[n, m]));
    let v1[m] = 1 / (M * sum(n => affinity[n, m] * u1[n]));
    let u2[n] = 1 / (N * sum(m => affinity[n, m] * v1[m]));
    let v2[m] = 1 / (M * sum(n => affinity[n, m] * u2[n]));
    out[n] = sum(m => u2[n] * affinity[n, m] * v2[m] * cost[n, m]);
}
"""


def sinkhorn(sources: Tensor, targets: Tensor) -> Tensor:
    cost = sources.square().sum(1, keepdim=True) + targets.square().sum(1) - 2 * sources @ targets.T
    affinity, v = (-cost).exp(), torch.ones_like(targets[:, 0])
    for _ in range(2):
        u = (affinity @ v).reciprocal() / len(sources)
        v = (u @ affinity).reciprocal() / len(targets)
    return u * ((affinity * cost) @ v)


SOFTMAX = """
#[grad(x)]
fn softmax<T: Float>(x: T[R, D]) -> T[R, D] {
    let top[r] = max(d => x[r, d]);
    let e[r, d] = exp(x[r, d] - top[r]);
    let total[r] = sum(d => e[r, d]);
    out[r, d] = e[r, d] / total[r];
}
"""

LAYER_NORM = """
#[grad(x, gain, bias)]
fn layer_norm<T: Float>(x: T[R, D], gain: T[D], bias: T[D]) -> T[R, D] {
    let mean[r] = sum(d => x[r, d]) / D;
    let variance[r] = sum(d => (x[r, d] - mean[r]) * (x[r, d] - mean[r])) / D;
    out[r, d] = (x[r, d] - mean[r]) / sqrt(variance[r] + 1e-5) * gain[d] + bias[d];
}
"""

CASES = [
    Case(
        "gaussian_mixture",
        MIXTURE,
        gaussian_mixture,
        lambda points, k, d: (torch.randn(points, d), normal(k), normal(k, d), normal(k, d, scale=0.2)),
        (8192, 32, 16),
        (13, 5, 3),
    ),
    Case(
        "sinkhorn",
        SINKHORN,
        sinkhorn,
        lambda n, m: (normal(n, 3, scale=0.5), normal(m, 3, scale=0.5)),
        (1024, 1536),
        (9, 14),
    ),
    Case("softmax", SOFTMAX, lambda x: x.softmax(1), lambda *shape: (normal(*shape),), (4096, 384), (5, 37)),
    Case(
        "layer_norm",
        LAYER_NORM,
        lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias),
        lambda rows, width: (normal(rows, width), normal(width), normal(width)),
        (4096, 384),
        (5, 37),
    ),
]
