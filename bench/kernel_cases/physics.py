"""Particles and fields."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Arguments, Case, normal, uniform

LENNARD_JONES = """
#[grad(positions)]
fn lennard_jones<T: Float>(positions: T[A, 3], neighbours: i64[A, K], side: Size) -> T[A] {
    let apart[a, k, d] = positions[neighbours[a, k], d] - positions[a, d];
    let nearest[a, k, d] = apart[a, k, d] - side * round(apart[a, k, d] / side);
    let squared[a, k] = sum(d => nearest[a, k, d] * nearest[a, k, d]);
    let sixth[a, k] = 1 / (squared[a, k] * squared[a, k] * squared[a, k]);
    let taper[a, k] = if squared[a, k] < 4 { 0.5 + 0.5 * cos(1.5707963267948966 * sqrt(squared[a, k])) } else { 0 };
    out[a] = 2 * sum(k => taper[a, k] * sixth[a, k] * (sixth[a, k] - 1));
}
"""


def crystal(side: int) -> Arguments:
    """A warm cubic lattice in a periodic box, with the 26 neighbours of each atom."""
    sites = torch.cartesian_prod(*[torch.arange(side)] * 3)
    steps = torch.cartesian_prod(*[torch.arange(-1, 2)] * 3)
    neighbours = (sites[:, None] + steps[steps.any(1)]) % side @ side ** torch.arange(2, -1, -1)
    return sites + normal(side**3, 3, scale=0.04), neighbours, side


def lennard_jones(positions: Tensor, neighbours: Tensor, side: int) -> Tensor:
    apart = positions.index_select(0, neighbours.flatten()).view(*neighbours.shape, 3) - positions[:, None]
    squared = (apart - side * (apart.detach() / side).round()).square().sum(2)
    sixth, taper = squared**-3, (0.5 + 0.5 * (torch.pi / 2 * squared.sqrt()).cos()) * (squared < 4)
    return (taper * sixth * (sixth - 1)).sum(1).mul(2)


WAVE = """
fn laplacian(u[H, W], y, x) {
    u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1] - 4 * u[y, x]
}

#[grad(initial, speed)]
fn acoustic_wave<T: Float>(initial: T[B, H, W], speed: T[H, W]) -> T[B, H, W] {
    let courant[y, x] = speed[y, x] * speed[y, x];
    let u0[b, y, x] = initial[b, y, x];
    let u1[b, y, x] = u0[b, y, x] + courant[y, x] * laplacian(u0[b], y, x);
    let u2[b, y, x] = 2 * u1[b, y, x] - u0[b, y, x] + courant[y, x] * laplacian(u1[b], y, x);
    let u3[b, y, x] = 2 * u2[b, y, x] - u1[b, y, x] + courant[y, x] * laplacian(u2[b], y, x);
    out[b, y, x] = 2 * u3[b, y, x] - u2[b, y, x] + courant[y, x] * laplacian(u3[b], y, x);
}
"""


def acoustic_wave(initial: Tensor, speed: Tensor) -> Tensor:
    before, now, courant = initial, initial, speed.square()
    for _ in range(4):
        u = F.pad(now, (1, 1, 1, 1))
        laplacian = u[:, :-2, 1:-1] + u[:, 2:, 1:-1] + u[:, 1:-1, :-2] + u[:, 1:-1, 2:] - 4 * now
        before, now = now, 2 * now - before + courant * laplacian
    return now


CASES = [
    Case("lennard_jones", LENNARD_JONES, lennard_jones, crystal, (32,), (4,)),
    Case(
        "acoustic_wave",
        WAVE,
        acoustic_wave,
        lambda shots, h, w: (normal(shots, h, w), uniform(0.3, 0.6, h, w)),
        (4, 256, 512),
        (2, 6, 9),
    ),
]
