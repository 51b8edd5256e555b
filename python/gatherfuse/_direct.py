"""Launches the library's kernels from under the dispatcher, where tensors are real and nothing is recorded."""

from typing import Any

from torch import Tensor

from ._launch import launch
from ._registry import OPS, backward_for


def forward(name: str, *args: Any, channels_last: bool = False) -> list[Tensor]:
    return launch(OPS[name], args, channels_last=channels_last)


def backward(
    name: str, grad: Tensor, *args: Any, wanted: tuple[int, ...] = (0,), channels_last: bool = False
) -> list[Tensor]:
    """The gradients of the kernel's arguments at the `wanted` positions. One that is not read may be `Shaped`."""
    return launch(backward_for(OPS[name], wanted), [grad, *args], channels_last=channels_last)
