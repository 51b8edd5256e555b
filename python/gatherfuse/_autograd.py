"""The autograd kernel of an op, whose backward calls the generated one.

`torch.library.register_autograd` makes the same, but costs more than the whole of a small call.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import repeat
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from ._launch import launch, launch_on_cpu
from ._op import Op, flattened, grouped, lengths, shaped

_BELOW_AUTOGRAD: DispatchKeySet = torch._C._after_autograd_keyset

#: Gives the outputs' tensors in a row.
_Compute = Callable[[Op, Sequence[Any]], list[Tensor]]
# With no mode, transform or subclass in between, the dispatcher would only convert the arguments there and back.
_LAUNCHES: dict[DispatchKey, _Compute] = {DispatchKey.CPU: launch_on_cpu, DispatchKey.CUDA: launch}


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


def autograd_kernel(op: Op, choose: ChooseGradient | None) -> Callable[..., Any]:
    """With no gradient to choose, the outputs are constants."""
    overload, routes = op.overload(), dict[int, _Compute | None]()

    def redispatch(keys: DispatchKeySet, op: Op, args: Sequence[Any]) -> list[Tensor]:
        with torch._C._AutoDispatchBelowAutograd():
            return flattened(_as_tuple(overload.redispatch(keys & _BELOW_AUTOGRAD, *op.to_dispatcher(args))))

    @cache
    def function_for(asking: tuple[bool, ...]) -> tuple[Any, Any]:
        assert choose
        wanted = tuple(position for position in op.differentiable if asking[op.read.index(position)])
        function = _function(op, choose(wanted), asking)
        # The second is what the first calls, once it has found no transform of torch.func.
        return function.apply, super(torch.autograd.Function, function).apply

    def kernel(keys: DispatchKeySet, *packed: Any) -> Any:
        bits = keys.raw_repr()
        if bits not in routes:
            routes[bits] = _LAUNCHES.get((keys & _BELOW_AUTOGRAD).highestPriorityTypeId())
        direct, args = routes[bits], op.from_dispatcher(packed)
        compute = direct or partial(redispatch, keys)
        if choose and torch.is_grad_enabled():
            tensors, asking = [], []
            for position in op.read:
                arg = args[position]
                if type(arg) is list:
                    tensors += arg
                    asking.append(any(part.requires_grad for part in arg))
                else:
                    tensors.append(arg)
                    asking.append(arg.requires_grad)
            if True in asking:
                if not direct and torch._C._are_functorch_transforms_active():
                    raise NotImplementedError(f"gatherfuse's {op.kernel.name} has no gradient under torch.func")
                checked, bare = function_for(tuple(asking))
                return op.returned((bare if direct else checked)((compute, args), *tensors), args)
        return op.returned(compute(op, args), args)

    return kernel


def _function(op: Op, gradient: Gradient, asking: Sequence[bool]) -> Any:
    """Autograd does not look into lists, so this also takes the tensors that are read, and gives a flat tuple.

    `asking` tells which of the arguments that are read require a gradient.
    """
    asked = [position for position, asks in zip(op.read, asking, strict=True) if asks]
    seeded, given = gradient.seeded, gradient.given
    missing, stepwise = ([at for at in ats if at in asked] for ats in (gradient.missing, op.stepwise))
    to = gradient.backward if any(position in asked for position in given) else None
    call_backward: Any = to and to.overload()
    no_results: dict[int, Any] = dict.fromkeys(op.read)
    constant = [index for index in range(len(op.outputs)) if index not in seeded]
    # Counted from the end, a position means the same argument in both ops.
    first, saved, unsaved = len(op.params), [], []
    if to:
        first = len(seeded) - len(to.params)
        saved, unsaved = ([at - len(to.params) for at in ats if at >= len(seeded)] for ats in (to.read, to.unread))

    def forward(ctx: Any, call: tuple[_Compute, Sequence[Any]], *tensors: Tensor) -> tuple[Tensor, ...]:
        compute, args = call
        outputs, kept = compute(op, args), []
        ctx.rest = rest = [*args[first:]]
        for position in saved:
            kept.append(rest[position])
            rest[position] = None
        for position in unsaved:
            rest[position] = shaped(rest[position])
        if stepwise:
            ctx.stepwise = {position: shaped(args[position]) for position in stepwise}
        if constant:
            each = grouped(outputs, op.output_lengths(args))
            ctx.mark_non_differentiable(*flattened(each[index] for index in constant))
        if op.has_lists:
            ctx.lengths = lengths([args[position] for position in op.read]), lengths(kept), op.output_lengths(args)
            kept = flattened(kept)
        ctx.save_for_backward(*kept)
        return tuple(outputs)

    def backward(ctx: Any, *flat_grads: Tensor) -> tuple[Tensor | None, ...]:
        if missing:
            raise NotImplementedError(op.problem(missing[0], "has no second derivative"))
        grads: Sequence[Any] = flat_grads
        kept, results = ctx.saved_tensors if to else (), no_results.copy()
        if op.has_lists:
            read_lengths, kept_lengths, output_lengths = ctx.lengths
            grads, kept = grouped(grads, output_lengths), grouped(kept, kept_lengths)
            results.update(zip(op.read, grouped(repeat(None), read_lengths), strict=True))
        if to:
            args = [grads[index] for index in seeded] + ctx.rest
            for index, position in enumerate(saved):
                args[position] = kept[index]
            for index, result in enumerate(_as_tuple(call_backward(*to.to_dispatcher(args)))):
                results[given[index]] = result
        for position in stepwise:
            like = ctx.stepwise[position]
            results[position] = flat_grads[0].new_zeros(like.shape, dtype=like.dtype)
        return None, *flattened(results.values())

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(f"gatherfuse_{op.name}", (torch.autograd.Function,), methods)
