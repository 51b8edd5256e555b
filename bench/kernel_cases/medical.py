"""Tomography and registration."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Case, coordinates, normal, sample

BACK_PROJECTION = """
#[grad(sinogram)]
fn back_project<T: Float>(sinogram: T[N, A, S], angles: T[A]) -> T[N, S, S] {
    let mid = (S - 1) / 2.0;
    out[n, y, x] = sum(a, e in 0..2 => {
        let (d, w) = tap(mid + (x - mid) * cos(angles[a]) - (y - mid) * sin(angles[a]), e);
        w * sinogram[n, a, d]
    });
}
"""


@cache
def shadows(angles: Tensor, side: int) -> Tensor:
    """Where each pixel falls on the detector at each angle, as a grid. It is built once, and so is not timed."""
    across, turns = torch.linspace(-1, 1, side, dtype=angles.dtype), angles[:, None, None]
    return F.pad((across * turns.cos() - across[:, None] * turns.sin())[..., None], (0, 1))


def back_projection(sinogram: Tensor, angles: Tensor) -> Tensor:
    grid = shadows(angles, sinogram.shape[-1])
    return F.grid_sample(sinogram.transpose(0, 1)[:, :, None], grid, align_corners=True).sum(0)


CORRELATION = """
fn window_mean(image[H, W], y, x) {
    sum(i in -4..5, j in -4..5 => image[y + i, x + j]) / 81
}

#[grad(moving)]
fn local_correlation<T: Float>(fixed: T[N, H, W], moving: T[N, H, W]) -> T[N, H, W] {
    let ff[n, y, x] = fixed[n, y, x] * fixed[n, y, x];
    let mm[n, y, x] = moving[n, y, x] * moving[n, y, x];
    let fm[n, y, x] = fixed[n, y, x] * moving[n, y, x];
    let mean_f[n in 0..N, y in 0..H, x in 0..W] = window_mean(fixed[n], y, x);
    let mean_m[n in 0..N, y in 0..H, x in 0..W] = window_mean(moving[n], y, x);
    let variance_f[n, y, x] = window_mean(ff[n], y, x) - mean_f[n, y, x] * mean_f[n, y, x];
    let variance_m[n, y, x] = window_mean(mm[n], y, x) - mean_m[n, y, x] * mean_m[n, y, x];
    let covariance[n, y, x] = window_mean(fm[n], y, x) - mean_f[n, y, x] * mean_m[n, y, x];
    out[n, y, x] = covariance[n, y, x] * covariance[n, y, x] / (variance_f[n, y, x] * variance_m[n, y, x] + 1e-5);
}
"""


def local_correlation(fixed: Tensor, moving: Tensor) -> Tensor:
    moments = torch.stack([fixed, moving, fixed * fixed, moving * moving, fixed * moving], -1).movedim(-1, 1)
    box = fixed.new_full((5, 1, 1, 9), 1 / 9)
    means = F.conv2d(F.conv2d(moments, box, padding="same", groups=5), box.mT, padding="same", groups=5)
    f, m, ff, mm, fm = means.unbind(1)
    return (fm - f * m).square() / ((ff - f * f) * (mm - m * m) + 1e-5)


SQUARING = """
/// Component `a` of a displacement that is followed by itself.
fn twice(field[A, H, W], a, y, x) {
    field[a, y, x] + sample(field[a], y + field[0, y, x], x + field[1, y, x])
}

#[grad(velocity)]
fn scaling_and_squaring<T: Float>(velocity: T[N, 2, H, W]) -> T[N, 2, H, W] {
    let eighth[n, a, y, x] = velocity[n, a, y, x] / 8;
    let quarter[n in 0..N, a in 0..2, y in 0..H, x in 0..W] = twice(eighth[n], a, y, x);
    let half[n in 0..N, a in 0..2, y in 0..H, x in 0..W] = twice(quarter[n], a, y, x);
    out[n, a, y, x] = twice(half[n], a, y, x);
}
"""


def scaling_and_squaring(velocity: Tensor) -> Tensor:
    (y, x), field = coordinates(velocity), velocity / 8
    for _ in range(3):
        field = field + sample(field, y + field[:, 0], x + field[:, 1])
    return field


CASES = [
    Case(
        "back_project",
        BACK_PROJECTION,
        back_projection,
        lambda count, side: (normal(1, count, side), torch.linspace(0, torch.pi, count + 1)[:-1]),
        (90, 256),
        (5, 9),
    ),
    Case(
        "local_correlation",
        CORRELATION,
        local_correlation,
        lambda *shape: (torch.randn(shape), normal(*shape)),
        (4, 192, 224),
        (2, 10, 11),
    ),
    Case(
        "scaling_and_squaring",
        SQUARING,
        scaling_and_squaring,
        lambda n, h, w: (normal(n, 2, h, w, scale=3),),
        (4, 192, 224),
        (2, 6, 9),
    ),
]
