"""Makes `torch.ops.gatherfuse` ops of any kernel and its derivatives.

There is no autocast rule, so autocast passes arguments through. Kernels read half precision, compute in float32 and
round once, which is what torchvision's rule does by copying.
"""

import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from . import _fork, _native
from ._autograd import Compute, Mode, autograd_kernel
from ._batching import under_legacy_vmap, under_vmap
from ._fake import fake_outputs
from ._launch import launch, launch_on_cpu
from ._op import Op
from ._private import DispatchKey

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


def _define(op: Op, keeping: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Gives the op's autograd kernel."""

    def for_dispatcher(compute: Compute) -> Callable[..., Any]:
        def implementation(*packed: Any) -> Any:
            args = op.from_dispatcher(packed)
            return op.returned(compute(op, args), args)

        return implementation

    _LIBRARY.define(op.schema(), tags=_TAGS)
    OPS[op.name] = op
    # Dynamo must stay out of a kernel that runs under a compiled function, as one may in `backward()`.
    for key, compute in _LAUNCHES.items():
        _LIBRARY.impl(op.name, torch.compiler.disable(for_dispatcher(compute)), key.name)
    autograd = autograd_kernel(op, _LAUNCHES, partial(_derivative, op), keeping)
    _LIBRARY.impl(op.name, torch.compiler.disable(autograd), "Autograd", with_keyset=True)
    torch.library.register_fake(op.overload(), for_dispatcher(fake_outputs), lib=_LIBRARY)
    torch.library.register_vmap(op.overload(), partial(under_vmap, op), lib=_LIBRARY)
    if op.has_lists:
        _LIBRARY.impl(op.name, partial(under_legacy_vmap, op), "Batched")
    return autograd


def stats() -> dict[str, int]:
    """The launches in this process so far by kernel name, and under "compilations" the variants compiled for all."""
    counts = Counter[str]()
    for kernel in dict.fromkeys(op.kernel for op in list(OPS.values())):
        counts[kernel.name] += kernel.launches
        counts["compilations"] += kernel.compilations
    return dict(counts)


for _kernel in _native.library():
    register(_kernel)
