"""Sampling at places that flows, cameras and points give."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .case import Arguments, Case, coordinates, normal, sample, uniform

CORRELATION = """
#[grad(f1, f2)]
fn raft<T: Float>(f1: T[N, C, H, W], f2: T[N, C, H, W], coords: T[N, 2, H, W]) -> T[N, 9, 9, H, W] {
    out[n, i, j, y, x] = sum(c =>
        f1[n, c, y, x] * sample(f2[n, c], coords[n, 1, y, x] + (i - 4), coords[n, 0, y, x] + (j - 4))
    ) / sqrt(C);
}
"""


def raft_inputs(c: int, h: int, w: int) -> Arguments:
    first, second = normal(1, c, h, w), normal(1, c, h, w)
    y, x = coordinates(first)
    return first, second, torch.stack(torch.broadcast_tensors(x, y)) + 3 * torch.randn(1, 2, h, w)


def raft(first: Tensor, second: Tensor, coords: Tensor) -> Tensor:
    """As RAFT does it: correlates all pairs of pixels, and then samples a window for each."""
    (n, c, h, w), window = first.shape, torch.arange(-4, 5)
    pairs = (first.flatten(2).mT @ second.flatten(2)).view(-1, 1, h, w)
    x, y = coords.transpose(0, 1).reshape(2, -1, 1, 1)
    found = sample(pairs, y + window[:, None], x + window)
    return found.view(n, h, w, 9, 9).movedim((3, 4), (1, 2)).mul(c**-0.5)


REPROJECTION = """
#[grad(depth, pose)]
fn depth_warp<T: Float>(
    image: T[N, C, H, W], depth: T[N, H, W], pose: T[N, 4, 4], camera: T[N, 3, 3], inverse: T[N, 3, 3],
) -> T[N, C, H, W] {
    let point[n, y, x, i] = depth[n, y, x] * (inverse[n, i, 0] * x + inverse[n, i, 1] * y + inverse[n, i, 2]);
    let moved[n, y, x, i in 0..3] = sum(j in 0..3 => pose[n, i, j] * point[n, y, x, j]) + pose[n, i, 3];
    let seen[n, y, x, i] = sum(j => camera[n, i, j] * moved[n, y, x, j]);
    out[n, c, y, x] = sample(image[n, c], seen[n, y, x, 1] / seen[n, y, x, 2], seen[n, y, x, 0] / seen[n, y, x, 2]);
}
"""


def depth_inputs(n: int, h: int, w: int) -> Arguments:
    camera = torch.tensor([[0.58 * w, 0, w / 2], [0, 1.92 * h, h / 2], [0, 0, 1]]).repeat(n, 1, 1)
    image = F.interpolate(torch.rand(n, 3, h // 8, w // 8), (h, w), mode="bicubic")
    return image, uniform(1, 10, n, h, w), torch.eye(4) + normal(n, 4, 4, scale=0.01), camera, camera.inverse()


def depth_warp(image: Tensor, depth: Tensor, pose: Tensor, camera: Tensor, inverse: Tensor) -> Tensor:
    (y, x), projection = coordinates(depth), camera @ pose[:, :3]
    pixels = torch.stack(torch.broadcast_tensors(x, y, x.new_ones(()))).flatten(1)
    seen = torch.baddbmm(projection[..., 3:], projection[..., :3], inverse @ pixels * depth.flatten(1)[:, None])
    u, v, distance = seen.unflatten(2, depth.shape[1:]).unbind(1)
    return sample(image, v / distance, u / distance)


TRIPLANE = """
#[grad(planes, points)]
fn triplane<T: Float>(planes: T[3, C, R, R], points: T[P, 3]) -> T[P, C] {
    let at[p, i] = ((points[p, i] + 1) * R - 1) / 2;
    out[p, c] = sample(planes[0, c], at[p, 1], at[p, 0]) + sample(planes[1, c], at[p, 2], at[p, 0])
        + sample(planes[2, c], at[p, 2], at[p, 1]);
}
"""


def triplane(planes: Tensor, points: Tensor) -> Tensor:
    grid = torch.stack([points[:, [0, 1]], points[:, [0, 2]], points[:, [1, 2]]])[:, None]
    return F.grid_sample(planes, grid, align_corners=False).sum(0)[:, 0].T


CASES = [
    Case("raft", CORRELATION, raft, raft_inputs, (256, 46, 62), (5, 6, 7)),
    Case("depth_warp", REPROJECTION, depth_warp, depth_inputs, (4, 192, 640), (2, 16, 27)),
    Case(
        "triplane",
        TRIPLANE,
        triplane,
        lambda c, side, points: (normal(3, c, side, side), uniform(-1, 1, points, 3)),
        (32, 256, 65536),
        (9, 6, 21),
    ),
]
