"""examples/gallery. test_kernel_cases.py holds each of its kernels to its formula."""

import torch
from torch.testing import assert_close

from bench.kernel_cases import CASES, gallery
from gallery import draw


def test_each_text_is_a_case():
    assert {path.stem for path in gallery.FOLDER.glob("*.gf")} == {case.name for case in gallery.CASES}


def test_rendering_has_the_gradient_of_cumprod_behind_an_opaque_voxel():
    case = CASES["volume_rendering"]
    opacity = torch.tensor([0.25, 1, 0.5, 1, 0.75, 0.5], dtype=torch.float64).repeat(2, 2, 1).requires_grad_()
    rays = torch.tensor([[[0.0, 0, 0], [2, 1, 1], [4, 0, 1]], [[1, 0, 0]] * 3], dtype=torch.float64)
    arguments = opacity, torch.rand(3, 2, 2, 6, dtype=torch.float64), *rays, 6
    found, expected = (torch.autograd.grad(side(*arguments).sum(), opacity) for side in (case.kernel(), case.reference))
    assert_close(found, expected)
    assert found[0][0, 0, 1] != 0


def test_the_picture_shows_a_ball_in_a_ring_on_black(monkeypatch):
    monkeypatch.setattr(draw, "PIXELS", 33)
    red, _, blue = draw.picture()
    assert red[14, 16] > 0.5 > blue[14, 16] and blue[16, 4] > 0.5 > red[16, 4] and red[0, 0] < 1e-3
