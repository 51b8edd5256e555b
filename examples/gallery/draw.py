"""Draws a ring around a ball with volume_rendering.gf: `python examples/gallery/draw.py picture.png`."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.utils import save_image

import gatherfuse

VOXELS, PIXELS, STEPS = 96, 256, 256


def scene() -> tuple[Tensor, Tensor]:
    """The opacity and the colour of each voxel. The light comes from above, which is towards -y."""
    z, y, x = torch.meshgrid([torch.linspace(-1, 1, VOXELS)] * 3, indexing="ij")
    to_ball = torch.stack([x, y, z]).norm(dim=0) - 0.4
    to_ring = torch.hypot(torch.hypot(x, z) - 0.75, y) - 0.12
    light = torch.where(to_ball < to_ring, 0.65 - y, 0.65 - 3 * y).clamp(0, 1)
    orange, blue = torch.tensor([[1.0, 0.55, 0.15], [0.25, 0.6, 1.0]])[..., None, None, None]
    return torch.sigmoid(-80 * to_ball.minimum(to_ring)), light * torch.where(to_ball < to_ring, orange, blue)


def rays() -> tuple[Tensor, Tensor]:
    """Where each pixel's ray starts, and its stride, for a camera that looks down at the centre."""
    forward, right = F.normalize(torch.tensor([0.0, 0.5, 1.0]), dim=0), torch.tensor([1.0, 0.0, 0.0])
    v, u = torch.cartesian_prod(*[torch.linspace(-0.35, 0.35, PIXELS)] * 2)[..., None].unbind(1)
    direction = forward + u * right + v * torch.linalg.cross(forward, right)
    return (1 - 3 * forward + 2 * direction) * (VOXELS / 2), direction * (VOXELS / STEPS)


def picture() -> Tensor:
    render = gatherfuse.compile(Path(__file__).with_name("volume_rendering.gf").read_text("utf-8"))
    colours: Tensor = render(*scene(), *rays(), STEPS)
    return colours.T.view(3, PIXELS, PIXELS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    save_image(picture(), parser.parse_args().file)
