"""The kernels of examples/gallery, with their formulas."""

import runpy
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F

from .case import Arguments, Case, normal, uniform

FOLDER = Path(__file__).parents[2] / "examples" / "gallery"
FORMULAS = runpy.run_path(str(FOLDER / "formulas.py"))


def splatting_inputs(n: int, c: int, h: int, w: int) -> Arguments:
    return normal(n, c, h, w), normal(n, 2, h, w, scale=2), normal(n, h, w)


def pooling_inputs(pixels: int, c: int, depths: int, cells: int) -> Arguments:
    return normal(pixels, c), uniform(0, 1, pixels, depths), torch.randint(-1, cells, (pixels, depths)), cells


def hashing_inputs(levels: int, bits: int, points: int) -> Arguments:
    return normal(levels, 2**bits, 2), uniform(0, 1, points, 3), (16 * 1.38 ** torch.arange(levels)).long()


def rendering_inputs(side: int, rays: int, steps: int) -> Arguments:
    """Each ray passes near the centre."""
    direction = F.normalize(torch.randn(rays, 3))
    origin = side * (0.5 + 0.1 * torch.randn(rays, 3) - 0.6 * direction)
    grids = uniform(0, 4 / steps, side, side, side), uniform(0, 1, 3, side, side, side)
    return *grids, origin, direction * (1.2 * side / steps), steps


def attention_inputs(n: int, h: int, w: int, d: int, window: int) -> Arguments:
    return *(normal(n, h, w, d) for _ in range(3)), window


def cloud_inputs(clouds: int, n: int, m: int) -> Arguments:
    return normal(clouds, n, 3), normal(clouds, m, 3)


def case(name: str, make: Callable[..., Arguments], sizes: tuple[int, ...], small_sizes: tuple[int, ...]) -> Case:
    return Case(name, (FOLDER / f"{name}.gf").read_text("utf-8"), FORMULAS[name], make, sizes, small_sizes)


CASES = [
    case("softmax_splatting", splatting_inputs, (1, 3, 256, 448), (2, 3, 9, 21)),
    case("voxel_pooling", pooling_inputs, (6 * 16 * 44, 80, 59, 128 * 128), (50, 19, 7, 13)),
    case("hash_grid", hashing_inputs, (16, 19, 16_384), (3, 6, 40)),
    case("volume_rendering", rendering_inputs, (64, 4096, 128), (6, 21, 9)),
    case("neighbourhood_attention", attention_inputs, (2, 56, 56, 32, 7), (2, 6, 9, 5, 3)),
    case("chamfer_distance", cloud_inputs, (4, 2048, 2048), (2, 21, 13)),
]
