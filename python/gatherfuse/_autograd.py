"""The autograd kernel of an op, whose backward calls the generated one.

`torch.library.register_autograd` makes the same, but costs more than the whole of a small call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from ._op import Op, flattened, grouped, lengths, parts, shaped

_BELOW_AUTOGRAD: DispatchKeySet = torch._C._after_autograd_keyset


def _as_tuple(outputs: Any) -> tuple[Any, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


@dataclass(frozen=True)
class Gradient:
    """`backward` takes the gradients of the outputs in `seeded`, then as many of the op's last arguments as fit."""

    backward: Op | None
    seeded: Sequence[int]
    # The arguments whose gradients `backward` gives.
    given: Sequence[int]
    # The arguments that should have a gradient, but get none from `backward`.
    missing: Sequence[int] = ()


#: Takes the positions of the differentiable arguments that require a gradient.
ChooseGradient = Callable[[tuple[int, ...]], Gradient]


def autograd_kernel(op: Op, launch: Callable[..., Any], choose: ChooseGradient | None) -> Callable[..., Any]:
    """`launch` is the op's kernel for real tensors. With no gradient to choose, the outputs are constants."""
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

    @cache
    def function_for(asking: tuple[bool, ...]) -> Any:
        assert choose
        wanted = tuple(position for position in op.differentiable if asking[op.read.index(position)])
        return _function(op, compute, choose(wanted)).apply

    def kernel(keys: DispatchKeySet, *packed: Any) -> Any:
        if choose and torch.is_grad_enabled():
            read = [packed[position] for position in op.read]
            asking = [any(x.requires_grad for x in arg) if isinstance(arg, list) else arg.requires_grad for arg in read]
            if True in asking:
                return op.returned(function_for(tuple(asking))(keys, packed, *flattened(read)), packed)
        return compute(keys, packed)

    return kernel


def _function(op: Op, compute: Callable[..., Any], gradient: Gradient) -> Any:
    """Autograd does not look into lists, so this also takes the tensors that are read, and gives a flat tuple."""
    to, seeded, given = gradient.backward, gradient.seeded, gradient.given
    call_backward: Any = to and to.overload()
    constant = [index for index in range(len(op.outputs)) if index not in seeded]
    # Counted from the end, a position means the same argument in both ops.
    first, saved, unsaved = len(op.params), [], []
    if to:
        first = len(seeded) - len(to.params)
        saved, unsaved = ([at - len(to.params) for at in ats if at >= len(seeded)] for ats in (to.read, to.unread))

    def forward(ctx: Any, keys: DispatchKeySet, packed: Sequence[Any], *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs, args = _as_tuple(compute(keys, packed)), list(op.from_dispatcher(packed)[first:])
        kept = [args[position] for position in saved]
        ctx.save_for_backward(*flattened(kept))
        for position in saved:
            args[position] = None
        for position in unsaved:
            args[position] = shaped(args[position])
        ctx.state = args, lengths([packed[position] for position in op.read]), lengths(kept), lengths(outputs)
        if op.stepwise:
            ctx.stepwise = {position: shaped(packed[position]) for position in op.stepwise}
        if constant:
            ctx.mark_non_differentiable(*flattened(outputs[index] for index in constant))
        return tuple(flattened(outputs))

    def backward(ctx: Any, *flat_grads: Tensor) -> tuple[Tensor | None, ...]:
        rest, read_lengths, saved_lengths, output_lengths = ctx.state
        needs = dict(zip(op.read, map(parts, grouped(ctx.needs_input_grad[2:], read_lengths)), strict=True))
        for position in gradient.missing:
            if any(needs[position]):
                raise NotImplementedError(op.problem(position, "has no second derivative"))
        results: dict[int, Any] = {position: [None] * len(need) for position, need in needs.items()}
        if to and any(any(needs[position]) for position in given):
            grads = grouped(flat_grads, output_lengths)
            args = [*(grads[index] for index in seeded), *rest]
            for position, value in zip(saved, grouped(ctx.saved_tensors, saved_lengths), strict=True):
                args[position] = value
            results.update(zip(given, _as_tuple(call_backward(*to.to_dispatcher(args))), strict=True))
        for position in op.stepwise:
            if any(needs[position]):
                like = ctx.stepwise[position]
                results[position] = flat_grads[0].new_zeros(like.shape, dtype=like.dtype)
        return None, None, *flattened(results.values())

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(f"gatherfuse_{op.name}", (torch.autograd.Function,), methods)
