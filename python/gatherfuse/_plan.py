"""The memory of a call, found without running its kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from . import _fork
from ._alignment import aligned, copied_bytes
from ._fake import fake_outputs
from ._op import DTYPES, Op, grouped, parts, shaped
from ._private import TorchDispatchMode, tree_leaves
from ._registry import OPS, backward_for


@dataclass(frozen=True)
class Plan:
    """The memory that a call takes besides its arguments, in bytes."""

    #: What it returns. For a backward, the gradients of all the arguments that can have one.
    output_bytes: int
    #: All else that it allocates, which is freed when it returns.
    workspace_bytes: int
    #: The workspace if every intermediate were stored, or None if that depends on data that was not given.
    unfused_bytes: int | None
    #: The plan of its backward, or None if it has no gradient.
    backward: "Plan | None" = None
    #: What a call that needs a gradient also allocates, and keeps for its backward: positions, and small sums.
    kept_bytes: int = 0
    _page: object = field(default="", repr=False, compare=False)

    @property
    def explanation(self) -> str:
        """Each launch with its schedules and costs, and what is stored or recomputed, and why, for people to read."""
        return str(self._page)


def plan(op: Callable[..., Any], *args: Any, device: torch.device | str | None = None, **kwargs: Any) -> Plan:
    """The memory that `op(*args, **kwargs)` and its backward would take, for one of `ops` or a `Kernel`.

    Tensors may be real, fake or meta ones. The plan is for `device`, which need not be present; by default that is
    the tensors' own, or the CPU for meta tensors. On the CPU the workspace depends on `torch.get_num_threads()`.
    """
    target = None if device is None else torch.device(device)
    if target is not None and target.type not in ("cpu", "cuda"):
        raise ValueError(f"`device` is {device}, but must be the CPU or a CUDA device")
    tensors = [arg for arg in tree_leaves((args, kwargs)) if isinstance(arg, Tensor)]
    planner = _Planner(target, torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))
    with torch.no_grad(), planner:
        returned = sum(result.nbytes for result in tree_leaves(op(*args, **kwargs)) if isinstance(result, Tensor))
    if len(planner.plans) != 1:
        raise ValueError(f"`op` launches {len(planner.plans)} kernels, but must be one of `ops` or a `Kernel`")
    [kernel] = planner.plans
    temporary = kernel.output_bytes + planner.other_bytes - returned
    return replace(
        kernel,
        output_bytes=returned,
        workspace_bytes=kernel.workspace_bytes + temporary,
        unfused_bytes=None if kernel.unfused_bytes is None else kernel.unfused_bytes + temporary,
    )


def plan_launch(
    op: Op, args: Sequence[Any], *, is_for_gpu: bool, are_elements_read: bool, is_wrapped: bool = False
) -> Plan:
    """Of one kernel, without its backward."""
    copies = 0 if is_wrapped else copied_bytes(op, args)
    if are_elements_read:
        args = aligned(op, args)
    else:
        args = [shaped(arg) if position in op.read else arg for position, arg in enumerate(args)]
    output, workspace, unfused, page = _fork.call(op.kernel.plan, args, DTYPES, torch.get_num_threads(), is_for_gpu)
    return Plan(output, workspace + copies, None if unfused is None else unfused + copies, _page=page)


def _is_wrapped(tensor: Tensor) -> bool:
    """Whether Python code stands for its elements, as for a fake or a distributed tensor."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


class _Planner(TorchDispatchMode):
    """Plans our kernels, and gives meta tensors for them. Counts what torch's ops allocate, as in joining boxes."""

    def __init__(self, device: torch.device | None, needs_gradient: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device, self.needs_gradient = device, needs_gradient
        self.plans: list[Plan] = []
        self.other_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func.namespace != "gatherfuse":
            results = func(*args, **(kwargs or {}))
            given = [arg.untyped_storage() for arg in tree_leaves(args) if isinstance(arg, Tensor)]
            for result in tree_leaves(results):
                if isinstance(result, Tensor) and result.untyped_storage() not in given:
                    self.other_bytes += result.nbytes
            return results
        op = OPS[func.name().removeprefix("gatherfuse::")]
        arguments = op.from_dispatcher(args)
        outputs = fake_outputs(op, arguments, torch.device("meta"))
        self.plans.append(self._both_ways(op, arguments, outputs))
        return op.returned(outputs, arguments)

    def _both_ways(self, op: Op, args: Sequence[Any], outputs: list[Tensor]) -> Plan:
        first = op.first_tensor(args)
        is_for_gpu = (self.device or first.device).type == "cuda"
        is_wrapped = any(_is_wrapped(part) for position in op.read for part in parts(args[position]))
        # Elements on a GPU could not be read without waiting for it.
        are_elements_read = first.is_cpu and not is_for_gpu and not is_wrapped

        one_way = partial(
            plan_launch, is_for_gpu=is_for_gpu, are_elements_read=are_elements_read, is_wrapped=is_wrapped
        )
        forward, inputs = one_way(op, args), [parts(args[position])[0] for position in op.differentiable]
        if not inputs or not all(input.dtype.is_floating_point for input in inputs):
            return forward
        results = grouped(outputs, op.output_lengths(args))
        grads, kept = [shaped(results[index]) for index in op.kernel.seeded(op.differentiable)], []
        if op.keeping and op.should_keep(args, op.differentiable):
            op = op.keeping
            kept = fake_outputs(op, args, torch.device("meta"))[len(outputs) :]
            if self.needs_gradient:
                forward = replace(one_way(op, args), output_bytes=forward.output_bytes)
            forward = replace(forward, kept_bytes=sum(part.nbytes for part in kept))
        backward = one_way(backward_for(op, op.differentiable), [*grads, *args, *map(shaped, kept)])
        zeros = sum(prod(args[position].shape) * args[position].dtype.itemsize for position in op.stepwise)
        return replace(forward, backward=replace(backward, output_bytes=backward.output_bytes + zeros))
