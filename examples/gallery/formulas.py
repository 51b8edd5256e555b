"""What each kernel of the gallery computes, in PyTorch."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor


def softmax_splatting(image: Tensor, flow: Tensor, importance: Tensor) -> Tensor:
    n, c, h, w = image.shape
    y, x = torch.arange(h)[:, None] + flow[:, 1], torch.arange(w) + flow[:, 0]
    weighted = (torch.cat([image, torch.ones_like(image[:, :1])], 1) * importance.exp()[:, None]).flatten(2)
    total = torch.zeros_like(weighted)
    for a, b in product(range(2), repeat=2):
        row, column = y.detach().floor() + a, x.detach().floor() + b
        inside = (row >= 0) & (row < h) & (column >= 0) & (column < w)
        share = ((1 - (y - row).abs()) * (1 - (x - column).abs()) * inside).view(n, 1, -1)
        index = ((row * w + column) * inside).long().view(n, 1, -1)
        total = total.scatter_add(2, index.expand_as(total), weighted * share)
    return (total[:, :c] / (total[:, c:] + 1e-7)).view_as(image)


def voxel_pooling(features: Tensor, depth: Tensor, cell: Tensor, cells: int) -> Tensor:
    lifted = (depth[..., None] * features[:, None]).flatten(0, 1)
    return features.new_zeros(1 + cells, features.shape[1]).index_add(0, 1 + cell.flatten(), lifted)[1:]


def hash_grid(tables: Tensor, points: Tensor, resolution: Tensor) -> Tensor:
    (levels, size, _), at = tables.shape, points[:, None, None] * resolution[:, None, None]
    upper = torch.tensor(list(product(range(2), repeat=3)))
    x, y, z = (at.floor().long() + upper).unbind(-1)
    wx, wy, wz = torch.where(upper == 1, at.frac(), 1 - at.frac()).unbind(-1)
    rows = ((x ^ y * 2654435761 ^ z * 805459861) & (size - 1)) + size * torch.arange(levels)[:, None]
    found = tables.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, 2)
    return ((wx * wy * wz)[..., None] * found).sum(2)


def volume_rendering(opacity: Tensor, colour: Tensor, origin: Tensor, stride: Tensor, steps: int) -> Tensor:
    at = origin[:, None] + torch.arange(steps)[:, None] * stride[:, None]
    grid = (2 * at + 1) / torch.tensor(opacity.shape[::-1]) - 1
    samples = F.grid_sample(torch.cat([opacity[None], colour])[None], grid[None, None], align_corners=False)[0, :, 0]
    through = F.pad(1 - samples[0, :, :-1], (1, 0), value=1).cumprod(1)
    return (samples[0] * through * samples[1:]).sum(2).T


def neighbourhood_attention(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    _, h, w, d = q.shape
    y, x = ((torch.arange(n) - window // 2).clamp(0, n - window)[:, None] + torch.arange(window) for n in (h, w))
    near = (y[:, None, :, None] * w + x[None, :, None, :]).flatten()
    k, v = (each.flatten(1, 2).index_select(1, near).view(*q.shape[:3], -1, d) for each in (k, v))
    return ((q[..., None, :] @ k.mT).mul(d**-0.5).softmax(-1) @ v).squeeze(-2)


def chamfer_distance(a: Tensor, b: Tensor) -> Tensor:
    """A matrix product finds the neighbours, and only their distances are differentiated."""

    def one_way(p: Tensor, q: Tensor) -> Tensor:
        with torch.no_grad():
            nearest = torch.baddbmm(q.square().sum(-1)[:, None], p, q.mT, alpha=-2).min(2).indices
        return (p - q.gather(1, nearest[..., None].expand_as(p))).square().sum(-1).mean(1)

    return one_way(a, b) + one_way(b, a)
