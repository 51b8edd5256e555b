"""One kernel with its reference and its inputs, and what the cases share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import gatherfuse

Function = Callable[..., Tensor]
Arguments = tuple[Any, ...]

HELPERS = """
fn natural_log(x) { log2(x) * 0.6931471805599453 }

/// The index and the weight of the lower (0) or upper (1) neighbour of a position.
fn tap(x, a) {
    let low = floor(x);
    (low as i64 + a, if a == 0 { 1 - (x - low) } else { x - low })
}

/// Bilinear interpolation, with zeros around the plane.
fn sample(plane[H, W], y, x) {
    sum(a in 0..2, b in 0..2 => {
        let (row, wy) = tap(y, a);
        let (column, wx) = tap(x, b);
        wy * wx * plane[row, column]
    })
}
"""


@dataclass(frozen=True)
class Case:
    name: str
    #: One kernel, which may call `HELPERS`.
    source: str
    reference: Function
    #: Takes sizes. The arguments that need a gradient are marked so.
    make: Callable[..., Arguments]
    #: For timing, and for checking values however slow the kernel is.
    sizes: tuple[int, ...]
    small_sizes: tuple[int, ...]

    def kernel(self) -> Function:
        return gatherfuse.compile(HELPERS + self.source)

    def step(self, function: Function, dtype: torch.dtype, is_small: bool) -> Callable[[], list[Tensor]]:
        """A forward and a backward on the same data each time, which gives the output and then the gradients."""
        torch.manual_seed(0)
        arguments = [_as(dtype, argument) for argument in self.make(*(self.small_sizes if is_small else self.sizes))]
        leaves = [argument for argument in arguments if isinstance(argument, Tensor) and argument.requires_grad]
        incoming = torch.randn_like(function(*arguments), memory_format=torch.contiguous_format)

        def both_ways() -> list[Tensor]:
            output = function(*arguments)
            return [output.detach(), *torch.autograd.grad(output, leaves, incoming)]

        return both_ways


def _as(dtype: torch.dtype, argument: object) -> object:
    if isinstance(argument, Tensor) and argument.is_floating_point():
        return argument.detach().to(dtype).requires_grad_(argument.requires_grad)
    return argument


def normal(*shape: int, scale: float = 1.0) -> Tensor:
    return (scale * torch.randn(shape)).requires_grad_()


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high).requires_grad_()


def coordinates(like: Tensor) -> tuple[Tensor, Tensor]:
    """The y and the x of each position of the last two axes, in shapes that broadcast."""
    height, width = like.shape[-2:]
    return torch.arange(height, dtype=like.dtype)[:, None], torch.arange(width, dtype=like.dtype)


def sample(images: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The helper of that name, for `[N, C, H, W]` images at `[N, .., ..]` positions."""
    height, width = images.shape[2:]
    grid = torch.stack(torch.broadcast_tensors((2 * x + 1) / width - 1, (2 * y + 1) / height - 1), -1)
    return F.grid_sample(images, grid, align_corners=False)
