"""Each text in examples/gallery has the values and the gradients of its PyTorch formula."""

from itertools import product
from pathlib import Path

import pytest
import torch

import gatherfuse

GALLERY = Path(__file__).parents[2] / "examples" / "gallery"


def leaf(tensor):
    return tensor.double().requires_grad_()


def softmax_splatting(image, flow, importance):
    n, c, h, w = image.shape
    y, x = torch.arange(h)[:, None] + flow[:, 1], torch.arange(w) + flow[:, 0]
    weighted = (torch.cat([image, torch.ones_like(image[:, :1])], 1) * importance.exp()[:, None]).flatten(2)
    total = torch.zeros_like(weighted)
    for a, b in product(range(2), repeat=2):
        row, column = y.detach().floor() + a, x.detach().floor() + b
        inside = (row >= 0) & (row < h) & (column >= 0) & (column < w)
        share = ((1 - (y - row).abs()) * (1 - (x - column).abs()) * inside).view(n, 1, -1)
        total = total.scatter_add(
            2, ((row * w + column) * inside).long().view(n, 1, -1).expand_as(total), weighted * share
        )
    return (total[:, :c] / (total[:, c:] + 1e-7)).view_as(image)


def voxel_pooling(features, depth, cell, cells):
    lifted = depth[..., None] * features[:, None]
    return features.new_zeros(cells, features.shape[1]).index_add(0, cell[cell >= 0], lifted[cell >= 0])


def hash_grid(tables, points, resolution):
    at, total = points[:, None] * resolution[:, None], 0
    for upper in map(torch.tensor, product(range(2), repeat=3)):
        x, y, z = (at.floor().long() + upper).unbind(-1)
        weight = torch.where(upper == 1, at.frac(), 1 - at.frac()).prod(-1, keepdim=True)
        entry = (x ^ y * 2654435761 ^ z * 805459861) % tables.shape[1]
        total = total + weight * tables[torch.arange(len(tables)), entry]
    return total


ARGUMENTS = {
    softmax_splatting: lambda: [leaf(2 * torch.randn(shape)) for shape in [(2, 3, 9, 21), (2, 2, 9, 21), (2, 9, 21)]],
    voxel_pooling: lambda: [leaf(torch.randn(50, 19)), leaf(torch.rand(50, 7)), torch.randint(-1, 12, (50, 7)), 13],
    hash_grid: lambda: [leaf(torch.randn(5, 64, 2)), leaf(torch.rand(40, 3)), 4 * 2 ** torch.arange(5)],
}


def test_each_text_has_a_formula():
    assert {path.stem for path in GALLERY.iterdir()} == {formula.__name__ for formula in ARGUMENTS}


@pytest.mark.parametrize("formula", ARGUMENTS)
def test_values_and_gradients(formula):
    torch.manual_seed(0)
    kernel, arguments = (
        gatherfuse.compile((GALLERY / f"{formula.__name__}.gf").read_text("utf-8")),
        ARGUMENTS[formula](),
    )
    leaves = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
    found, expected = kernel(*arguments), formula(*arguments)
    incoming = torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output, leaves, incoming) for output in (found, expected)))
