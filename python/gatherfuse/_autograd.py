"""The autograd kernel of an op, whose backward and forward mode call the generated ones.

`torch.library.register_autograd` has no forward mode, does not work under `torch.func`, and costs more than the whole
of a small call. Like the kernel of one of torch's own ops, this one serves one level of `torch.func` and redispatches.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import repeat
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from . import _private
from ._op import Op, Shaped, flattened, grouped, lengths, parts, shaped
from ._private import BELOW_AUTOGRAD, DispatchKey, DispatchKeySet, is_in_forward_mode, is_in_torch_func, tree_map_only

#: Gives the outputs' tensors in a row.
Compute = Callable[[Op, Sequence[Any]], list[Tensor]]
Mode = Literal["backward", "tangent"]
#: Gives the op of a derivative for the arguments at some positions, unless it is past the compiler's limits.
Derive = Callable[[Mode, tuple[int, ...]], Op | None]


def as_tuple(outputs: Any) -> tuple[Any, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def _may_be_captured() -> bool:
    """A graph that torch.compile has captured opens its level of forward mode without telling `forward_ad`."""
    return is_in_torch_func() or _private.is_being_compiled()


def _has_tangent(arg: Any) -> bool:
    return any(unpack_dual(part, level=0).tangent is not None for part in parts(arg))


def autograd_kernel(
    op: Op, launches: Mapping[DispatchKey, Compute], derive: Derive, keeping: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """With no mode, transform or subclass in between, the kernel calls one of `launches` itself: the dispatcher would
    only convert the arguments there and back. `keeping` is the autograd kernel of `op.keeping`.
    """
    overload, routes = op.overload(), dict[int, Compute | None]()

    def redispatch(keys: DispatchKeySet, op: Op, args: Sequence[Any]) -> list[Tensor]:
        with _private.below_autograd():
            return flattened(as_tuple(overload.redispatch(keys & BELOW_AUTOGRAD, *op.to_dispatcher(args))))

    @cache
    def function_for(asking: tuple[int, ...], moving: tuple[int, ...]) -> Any:
        return _function(op, derive, asking, moving).apply

    def kernel(keys: DispatchKeySet, *packed: Any) -> Any:
        bits = keys.raw_repr()
        if bits not in routes:
            routes[bits] = launches.get((keys & BELOW_AUTOGRAD).highestPriorityTypeId())
        direct, args = routes[bits], op.from_dispatcher(packed)
        compute = direct or partial(redispatch, keys)
        if not op.differentiable:
            return op.returned(compute(op, args), args)

        asking: tuple[int, ...] = ()
        moving: tuple[int, ...] = ()
        if torch.is_grad_enabled():
            for position in op.read:
                arg = args[position]
                if any(part.requires_grad for part in arg) if type(arg) is list else arg.requires_grad:
                    asking += (position,)
        if is_in_forward_mode() or (not direct and _may_be_captured()):
            moving = tuple(position for position in op.read if _has_tangent(args[position]))
        if not (asking or moving):
            return op.returned(compute(op, args), args)
        if keeping and op.should_keep(args, asking + moving):
            outputs = keeping(keys, *packed)[: len(op.outputs)]
            return outputs if len(outputs) > 1 else outputs[0]

        apply, tensors = function_for(asking, moving), [args[position] for position in op.read]
        if op.has_lists:
            tensors = flattened(tensors)
        if direct or not is_in_torch_func():
            return op.returned(apply((compute, args), *tensors), args)
        with _private.single_level_functions():
            return op.returned(
                apply((partial(_in_outer_modes, torch.is_grad_enabled(), compute), args), *tensors), args
            )

    return kernel


def _in_outer_modes(is_grad_enabled: bool, compute: Compute, op: Op, args: Sequence[Any]) -> list[Tensor]:
    """A function's forward runs with both modes off, but the outer levels of `torch.func` have yet to see the call."""
    with torch.set_grad_enabled(is_grad_enabled), _private.forward_mode_enabled():
        return compute(op, args)


def _function(op: Op, derive: Derive, asking: tuple[int, ...], moving: tuple[int, ...]) -> Any:
    """Autograd does not look into lists, so this also takes the tensors that are read, and gives a flat tuple.

    The arguments at `asking` require a gradient, and those at `moving` have a tangent.
    """
    wanted = tuple(position for position in op.differentiable if position in asking)
    varied = tuple(position for position in op.differentiable if position in moving)
    stepwise = [position for position in op.stepwise if position in asking]
    to, along = derive("backward", wanted) if wanted else None, derive("tangent", varied) if varied else None
    call_backward: Any = to and to.overload()
    seeded, moved = op.kernel.seeded(wanted or op.differentiable) if asking else [], op.kernel.seeded(varied)
    # Where a second derivative is zero, asking for it gives zeros.
    constant = [] if op.is_derivative else [index for index in range(len(op.outputs)) if index not in seeded + moved]
    # After its incoming gradients, a backward takes the op's arguments and then the outputs that are kept.
    saved, unsaved = (
        [position - len(seeded) for position in positions if position >= len(seeded)]
        for positions in ((to.read, to.unread) if to else ((), ()))
    )
    no_results: dict[int, Any] = dict.fromkeys(op.read)

    def too_large() -> Exception:
        return NotImplementedError(f"this derivative of {op.kernel.name} is past the compiler's limits")

    def forward(ctx: Any, call: tuple[Compute, Sequence[Any]], *tensors: Tensor) -> tuple[Tensor, ...]:
        compute, args = call
        outputs, kept = compute(op, args), []
        rest = [*args, *outputs[-op.kept :]] if op.kept else [*args]
        if moving:
            ctx.call = rest.copy(), grouped(outputs, op.output_lengths(args))
        if moving or op.kept:
            ctx.set_materialize_grads(False)
        if op.kept:
            ctx.outputs = outputs[0].device, shaped(outputs[: -op.kept])
        if to:
            for position in saved:
                kept.append(rest[position])
                rest[position] = None
            for position in unsaved:
                rest[position] = shaped(rest[position])
            ctx.rest = rest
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
        if wanted and not to:
            raise too_large()
        if op.kept:
            flat_grads = _with_zeros(flat_grads, *ctx.outputs)
        grads: Sequence[Any] = flat_grads
        kept, results = ctx.saved_tensors if to else (), no_results.copy()
        if op.has_lists:
            read_lengths, kept_lengths, output_lengths = ctx.lengths
            grads, kept = grouped(grads, output_lengths), grouped(kept, kept_lengths)
            results.update(zip(op.read, grouped(repeat(None), read_lengths), strict=True))
        if to:
            args = [grads[index] for index in seeded] + ctx.rest
            for index, position in enumerate(saved):
                args[len(seeded) + position] = kept[index]
            for index, result in enumerate(as_tuple(call_backward(*to.to_dispatcher(args)))):
                results[wanted[index]] = result
        for position in stepwise:
            like = ctx.stepwise[position]
            results[position] = flat_grads[0].new_zeros(like.shape, dtype=like.dtype)
        return None, *flattened(results.values())

    def jvp(ctx: Any, _: None, *flat_tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if varied and not along:
            raise too_large()
        (primals, outputs), found = vars(ctx).pop("call"), {}
        ctx.set_materialize_grads(not op.kept)
        if along:
            given = dict(zip(op.read, grouped(flat_tangents, lengths(primals[at] for at in op.read)), strict=True))
            # Forward mode is off here, which would hide the call from an outer `torch.func.jvp`.
            with _private.forward_mode_enabled():
                primals = tree_map_only(Tensor, lambda dual: unpack_dual(dual, level=0).primal, primals)
                tangents = [_or_zeros(given[position], primals[position]) for position in varied]
                found = dict(
                    zip(moved, as_tuple(along.overload()(*along.to_dispatcher(tangents + primals))), strict=True)
                )
        for index, output in enumerate(outputs):
            if index not in found:
                found[index] = [None if index in constant else torch.zeros_like(part) for part in parts(output)]
        return tuple(flattened(found[index] for index in range(len(outputs))))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward), "jvp": staticmethod(jvp)}
    return type(f"gatherfuse_{op.name}", (_private.SingleLevelFunction,), methods)


def _with_zeros(grads: Sequence[Any], device: torch.device, outputs: Sequence[Shaped]) -> tuple[Any, ...]:
    """Zeros for the missing gradients of the first `outputs`. Autograd would make them for what is kept too."""
    filled = (
        torch.zeros(like.shape, dtype=like.dtype, device=device) if grad is None else grad
        for grad, like in zip(grads, outputs, strict=False)
    )
    return *filled, *grads[len(outputs) :]


def _or_zeros(tangent: Any, primal: Any) -> Any:
    """Of a list, only some tensors may have a tangent."""
    if isinstance(tangent, list):
        return list(map(_or_zeros, tangent, primal))
    return primal.new_zeros(()).expand_as(primal) if tangent is None else tangent
