"""The autograd kernel of an op, whose backward calls the generated one.

`torch.library.register_autograd` makes the same, but costs more than the whole of a small call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from ._op import Op, Shaped

_BELOW_AUTOGRAD: DispatchKeySet = torch._C._after_autograd_keyset


def _as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


@dataclass(frozen=True)
class Gradient:
    """`backward` takes the gradients of the outputs in `seeded`, then as many of the op's last arguments as fit."""

    backward: Op
    seeded: Sequence[int]
    # The arguments that should have a gradient, but get none from `backward`.
    missing: Sequence[int]


def autograd_kernel(op: Op, launch: Callable[..., Any], gradient: Gradient | None) -> Callable[..., Any]:
    """`launch` is the op's kernel for real tensors. Without a gradient, the outputs are constants."""
    overload, is_plain = op.overload(), dict[int, bool]()

    def compute(keys: DispatchKeySet, packed: Sequence[Any]) -> Any:
        bits = keys.raw_repr()
        if bits not in is_plain:
            is_plain[bits] = (keys & _BELOW_AUTOGRAD).highestPriorityTypeId() in (DispatchKey.CPU, DispatchKey.CUDA)
        # With no mode or subclass below, the dispatcher would only convert the arguments there and back.
        if is_plain[bits]:
            return launch(*packed)
        with torch._C._AutoDispatchBelowAutograd():
            return overload.redispatch(keys & _BELOW_AUTOGRAD, *packed)

    apply = gradient and _function(op, compute, gradient).apply

    def kernel(keys: DispatchKeySet, *packed: Any) -> Any:
        if apply and torch.is_grad_enabled():
            for position in op.read:
                if packed[position].requires_grad:
                    return apply(keys, *packed)
        return compute(keys, packed)

    return kernel


def _function(op: Op, compute: Callable[..., Any], gradient: Gradient) -> Any:
    to, seeded, given = gradient.backward, gradient.seeded, op.kernel.differentiable
    call_backward, constant = to.overload(), [index for index in range(len(op.outputs)) if index not in seeded]
    # Counted from the end, a position means the same argument in both ops.
    first = len(seeded) - len(to.params)
    saved, unsaved = ([at - len(to.params) for at in tensors if at >= len(seeded)] for tensors in (to.read, to.unread))

    def forward(ctx: Any, keys: DispatchKeySet, *packed: Any) -> Any:
        outputs, args = compute(keys, packed), list(op.from_dispatcher(packed)[first:])
        ctx.save_for_backward(*[args[position] for position in saved])
        for position in saved:
            args[position] = None
        for position in unsaved:
            args[position] = Shaped(args[position].shape, args[position].dtype)
        ctx.args = args
        if constant:
            ctx.mark_non_differentiable(*(outputs[index] for index in constant))
        return outputs

    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[1:]
        for position in gradient.missing:
            if needed[position]:
                raise NotImplementedError(op.problem(position, "has no second derivative"))
        results: list[Tensor | None] = [None] * len(needed)
        if any(needed[position] for position in given):
            args = [*(grads[index] for index in seeded), *ctx.args]
            for position, tensor in zip(saved, ctx.saved_tensors, strict=True):
                args[position] = tensor
            for position, result in zip(given, _as_tuple(call_backward(*to.to_dispatcher(args))), strict=True):
                results[position] = result
        return None, *results

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(f"gatherfuse_{op.name}", (torch.autograd.Function,), methods)
