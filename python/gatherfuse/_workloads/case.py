"""An op beside what it replaces, and how either is called."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._patch import patch
from .._private import tree_leaves, tree_map_only

Arguments = tuple[Any, ...]
Function = Callable[..., Any]
Call = Callable[[], Sequence[Tensor]]

CPU = torch.device("cpu")
DIRECTIONS = ("forward", "backward")


def tensors(arguments: Arguments) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]


def detached(arguments: Arguments, device: torch.device | None = None) -> Arguments:
    """New leaves of autograd's graph, which share their memory unless they move."""
    moved: Arguments = tree_map_only(
        Tensor, lambda tensor: tensor.detach().to(device).requires_grad_(tensor.requires_grad), arguments
    )
    return moved


def incoming_gradient(shape: Sequence[int]) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


@contextmanager
def deterministic() -> Iterator[None]:
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


@dataclass
class Side:
    """One implementation with its arguments. It has a backward if an argument requires a gradient."""

    function: Function
    arguments: Arguments
    directions: Sequence[str] = DIRECTIONS
    mode: Callable[[], AbstractContextManager[object]] = nullcontext
    #: Whether the incoming gradient has the output's layout, and is not just contiguous.
    keeps_layout: bool = False
    _incoming: Tensor | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        asks = any(tensor.requires_grad for tensor in tensors(self.arguments))
        self._has_backward = asks and "backward" in self.directions

    def results(self) -> list[Tensor]:
        """The outputs and then the gradients, of its directions."""
        arguments = detached(self.arguments)
        outputs = self._forward(arguments)
        gradients = self._backward(outputs[0], arguments)() if self._has_backward else ()
        return [*(output.detach() for output in outputs if "forward" in self.directions), *gradients]

    def calls(self) -> dict[str, Call]:
        """One for each direction. This runs a forward, whose graph the backward uses."""
        calls: dict[str, Call] = {"forward": partial(self._forward, self.arguments)}
        if self._has_backward:
            calls["backward"] = self._backward(calls["forward"]()[0], self.arguments, retain_graph=True)
        return {direction: call for direction, call in calls.items() if direction in self.directions}

    def whole(self) -> Call:
        """All its directions, with what they need made beforehand."""
        calls = self.calls()
        return self.results if "forward" in calls else calls["backward"]

    def _forward(self, arguments: Arguments) -> Sequence[Tensor]:
        with self.mode():
            outputs = self.function(*arguments)
        return outputs if isinstance(outputs, tuple) else [outputs]

    def _backward(self, output: Tensor, arguments: Arguments, retain_graph: bool = False) -> Call:
        if self._incoming is None:
            self._incoming = incoming_gradient(output.shape).to(output)
            if self.keeps_layout:
                self._incoming = torch.empty_like(output).copy_(self._incoming)
        incoming, leaves = self._incoming, [tensor for tensor in tensors(arguments) if tensor.requires_grad]

        def backward() -> Sequence[Tensor]:
            with self.mode():
                return torch.autograd.grad(output, leaves, incoming, retain_graph=retain_graph)

        return backward


@dataclass(frozen=True)
class Case:
    ours: Function
    #: The op of torch or torchvision, or else the usual torch code for the job.
    stock: Function
    #: Draws the arguments from torch's generator, given the number to divide the sizes by.
    make: Callable[[int], Arguments]
    #: Of the relative error in the 2-norm. With 0 the bits must be the same.
    tolerance: float = 1e-5
    #: Whether ours is stock's function under `patch()` in deterministic mode, and in which directions that is ours.
    is_patched: bool = False
    directions: Sequence[str] = DIRECTIONS

    def arguments(self, device: torch.device = CPU, shrink: int = 1, seed: int = 0) -> Arguments:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return detached(self.make(shrink), device)

    @contextmanager
    def sides(self, arguments: Arguments) -> Iterator[tuple[Side, Side]]:
        """Ours and stock. Stock is outside deterministic mode, so on a GPU it is the native kernel, atomics and all."""
        with patch() if self.is_patched else nullcontext():
            stock = Side(self.stock, arguments, self.directions, keeps_layout=self.is_patched)
            yield replace(stock, function=self.ours, mode=deterministic if self.is_patched else nullcontext), stock
