"""Makes `torch.ops.gatherfuse` ops of any kernel and its derivatives.

There is no autocast rule, so autocast passes arguments through. Kernels read half precision, compute in float32 and
round once, which is what torchvision's rule does by copying.
"""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

from . import _fork, _native
from ._autograd import Compute, Mode, as_tuple, autograd_kernel
from ._batching import under_legacy_vmap, under_vmap
from ._fake import fake_outputs
from ._launch import launch, launch_on_cpu
from ._op import Op, flattened

_LIBRARY = torch.library.Library("gatherfuse", "DEF")
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)
_LAUNCHES: dict[DispatchKey, Compute] = {DispatchKey.CPU: launch_on_cpu, DispatchKey.CUDA: launch}

OPS: dict[str, Op] = {}
_lock = threading.RLock()


def register(kernel: _native.Kernel, name: str | None = None) -> Op:
    """Defines the kernel's op, with the backward for all its gradients, unless there is an op of that name."""

    def define(name: str) -> None:
        op, keeping = Op(kernel, name), None
        if (keeper := kernel.keeping()) is not None:
            op.keeping = Op(keeper, f"{name}_keeping")
            op.keeping.kept = len(op.keeping.outputs) - len(op.outputs)
            keeping = _define(op.keeping)
        _define(op, keeping=keeping)
        if op.differentiable:
            backward_for(op.keeping or op, op.differentiable)

    return _once(name or kernel.name, define)


def with_forward(op: Op, name: str, forward: Callable[..., Any]) -> Op:
    """Defines an op with the arguments and the derivatives of `op`, whose results are those of `forward`.

    `forward` takes the op's arguments, on real and on fake tensors, and gives new tensors of the op's shapes and types.
    """

    def compute(_: Op, args: Sequence[Any]) -> list[Tensor]:
        return flattened(as_tuple(forward(*args)))

    def define(name: str) -> None:
        own = Op(op.kernel, name)
        own.stepwise = op.stepwise
        _define(own, dict.fromkeys(_LAUNCHES, compute), compute, differentiated=op)

    return _once(name, define)


def backward_for(forward: Op, wanted: tuple[int, ...]) -> Op:
    """The op that gives the gradients at these positions, of an op that has been registered."""
    backward = _derivative(forward, "backward", wanted)
    assert backward is not None, "each gradient was checked with the kernel"
    return backward


def _derivative(op: Op, mode: Mode, wanted: tuple[int, ...]) -> Op | None:
    """Each is defined when it is first asked for. There is none past the compiler's limits.

    A forward asks, so the op is there even if torch.compile then finds the backward's graph in its cache.
    """
    kernel = _fork.call(op.kernel.backward_for if mode == "backward" else op.kernel.tangent_for, wanted)
    if kernel is None:
        return None
    suffix = "" if wanted == op.differentiable else "_of_" + "_".join(map(str, wanted))
    return _once(f"{op.name}_{mode}{suffix}", lambda name: _define(Op(kernel, name, is_derivative=True)))


def _once(name: str, define: Callable[[str], object]) -> Op:
    def locked() -> Op:
        with _lock:
            if name not in OPS:
                define(name)
            return OPS[name]

    return _fork.call(locked)


def _define(
    op: Op,
    launches: Mapping[DispatchKey, Compute] = _LAUNCHES,
    fake: Compute = fake_outputs,
    differentiated: Op | None = None,
    keeping: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Gives the op's autograd kernel. Its derivatives are those of `differentiated`, or else its own."""

    def for_dispatcher(compute: Compute) -> Callable[..., Any]:
        def implementation(*packed: Any) -> Any:
            args = op.from_dispatcher(packed)
            return op.returned(compute(op, args), args)

        return implementation

    _LIBRARY.define(op.schema(), tags=_TAGS)
    OPS[op.name] = op
    for key in ("CPU", "CUDA"):
        _LIBRARY.impl(op.name, _untraced(for_dispatcher(launches[getattr(DispatchKey, key)])), key)
    autograd = _untraced(autograd_kernel(op, launches, partial(_derivative, differentiated or op), keeping))
    _LIBRARY.impl(op.name, autograd, "Autograd", with_keyset=True)
    torch.library.register_fake(op.overload(), for_dispatcher(fake), lib=_LIBRARY)
    torch.library.register_vmap(op.overload(), partial(under_vmap, op), lib=_LIBRARY)
    if op.has_lists:
        _LIBRARY.impl(op.name, partial(under_legacy_vmap, op), "Batched")
    return autograd


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps Dynamo out of a kernel that runs under a compiled function, as one may in `backward()`.

    Unlike `torch.compiler.disable`, this adds nothing to a call.
    """
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return function


def stats() -> dict[str, int]:
    """The launches in this process so far by kernel name, and under "compilations" the variants compiled for all."""
    counts = Counter[str]()
    for kernel in dict.fromkeys(op.kernel for op in list(OPS.values())):
        counts[kernel.name] += kernel.launches
        counts["compilations"] += kernel.compilations
    return dict(counts)


for _kernel in _native.library():
    register(_kernel)
