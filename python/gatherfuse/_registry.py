"""Makes `torch.ops.gatherfuse` ops of any kernel and its derivatives.

There is no autocast rule, so autocast passes arguments through. Kernels read half precision, compute in float32 and
round once, which is what torchvision's rule does by copying.
"""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch.utils._pytree import tree_map

from . import _fork, _native
from ._autograd import ChooseGradient, Gradient, autograd_kernel
from ._fake import fake_outputs
from ._launch import launch
from ._op import Op

_LIBRARY = torch.library.Library("gatherfuse", "DEF")
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)

OPS: dict[str, Op] = {}
_lock = threading.RLock()


def register(kernel: _native.Kernel, name: str | None = None) -> Op:
    """Defines the kernel's op, with the backward for all its gradients, unless there is an op of that name."""
    return _once(name or kernel.name, lambda name: _define_forward(kernel, name))


def backward_for(forward: Op, wanted: tuple[int, ...]) -> Op:
    """The op that gives the gradients at these positions. It is defined when it is first asked for.

    A forward asks, so the op is there even if torch.compile then finds the backward's graph in its cache.
    """
    suffix = "" if wanted == forward.differentiable else "_of_" + "_".join(map(str, wanted))
    return _once(f"{forward.name}_backward{suffix}", lambda name: _define_backward(forward, wanted, name))


def _once(name: str, define: Callable[[str], None]) -> Op:
    def locked() -> Op:
        with _lock:
            if name not in OPS:
                define(name)
            return OPS[name]

    return _fork.call(locked)


def _define_forward(kernel: _native.Kernel, name: str) -> None:
    def choose(wanted: tuple[int, ...]) -> Gradient:
        backward = backward_for(forward, wanted) if wanted else None
        return Gradient(backward, kernel.seeded(wanted or forward.differentiable), wanted)

    forward = _define(kernel, name)
    _implement(forward, choose if forward.differentiable else None)
    if forward.differentiable:
        backward_for(forward, forward.differentiable)


def _define_backward(forward: Op, wanted: tuple[int, ...], name: str) -> None:
    def link(op: Op, to: Op, seeded: Sequence[int]) -> None:
        inputs = [position + len(op.params) - len(forward.params) for position in forward.differentiable]
        missing = [position for position in inputs if position in op.read and position not in op.differentiable]
        _implement(op, lambda _: Gradient(to, seeded, op.differentiable, missing))

    kernel = forward.kernel.backward_for(wanted)
    assert kernel is not None, "each gradient was checked with the kernel"
    backward = _define(kernel, name)
    if (double_kernel := kernel.backward()) is None:
        # It is past the compiler's limits.
        _implement(backward, lambda _: Gradient(None, range(len(backward.outputs)), (), backward.read))
        return
    double = _define(double_kernel, f"{name}_backward")
    link(backward, double, kernel.seeded(backward.differentiable))
    # These two are each other's transpose, which gives every higher order.
    link(double, backward, range(len(double.outputs)))


def _define(kernel: _native.Kernel, name: str) -> Op:
    op = Op(kernel, name)
    _LIBRARY.define(op.schema(), tags=_TAGS)
    OPS[name] = op
    return op


def _implement(op: Op, choose: ChooseGradient | None) -> None:
    def for_dispatcher(compute: Callable[[Op, Sequence[Any]], list[Tensor]]) -> Callable[..., Any]:
        def implementation(*packed: Any) -> Any:
            args = op.from_dispatcher(packed)
            return op.returned(compute(op, args), args)

        return implementation

    for key in ("CPU", "CUDA"):
        _LIBRARY.impl(op.name, _untraced(for_dispatcher(launch)), key)
    _LIBRARY.impl(op.name, _untraced(autograd_kernel(op, choose)), "Autograd", with_keyset=True)
    torch.library.register_fake(op.overload(), for_dispatcher(fake_outputs), lib=_LIBRARY)
    if op.has_lists:
        torch.library.register_vmap(op.overload(), partial(_in_turn, op.overload()), lib=_LIBRARY)


def _in_turn(overload: Any, batch: Any, dims: Any, *packed: Any) -> tuple[Any, int]:
    """What `torch.vmap` does by itself for an op without lists of tensors: one call for each member of the batch."""

    def member(index: int) -> Any:
        return tree_map(lambda dim, arg: arg if dim is None else arg.select(dim, index), dims, packed)

    results = [overload(*member(index)) for index in range(batch.batch_size)]
    return tree_map(lambda *parts: torch.stack(parts), *results), 0


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps Dynamo out of a kernel that runs under a compiled function, as one may in `backward()`.

    Unlike `torch.compiler.disable`, this adds nothing to a call.
    """
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return function


def stats() -> dict[str, int]:
    """The launches in this process so far by kernel name, and under "compilations" the variants compiled for all."""
    counts = Counter[str]()
    for op in list(OPS.values()):
        counts[op.kernel.name] += op.kernel.launches
        counts["compilations"] += op.kernel.compilations
    return dict(counts)


for _kernel in _native.library():
    register(_kernel)
