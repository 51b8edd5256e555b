"""Makes `torch.ops.gatherfuse` ops of any kernel and its derivatives.

There is no autocast rule, so autocast passes arguments through. Kernels read half precision, compute in float32 and
round once, which is what torchvision's rule does by copying.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._autograd import Gradient, autograd_kernel
from ._fake import fake_outputs
from ._launch import launch
from ._op import Op

_LIBRARY = torch.library.Library("gatherfuse", "DEF")
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)

OPS: dict[str, Op] = {}


def register(kernel: _native.Kernel) -> None:
    """Defines the kernel's op, its backward and its double backward."""
    forward = _define(kernel)
    if (backward_kernel := kernel.backward()) is None:
        _implement(forward, None)
        return
    double_kernel = backward_kernel.backward()
    assert double_kernel is not None, "a backward is linear in its incoming gradients"
    backward, double = _define(backward_kernel), _define(double_kernel)

    def link(op: Op, to: Op, seeded: Sequence[int]) -> None:
        inputs = [position + len(op.params) - len(forward.params) for position in kernel.differentiable]
        missing = [position for position in inputs if position in op.read and position not in op.kernel.differentiable]
        _implement(op, Gradient(to, seeded, missing))

    link(forward, backward, kernel.seeded)
    link(backward, double, backward_kernel.seeded)
    # These two are each other's transpose, which gives every higher order.
    link(double, backward, range(len(double.outputs)))


def _define(kernel: _native.Kernel) -> Op:
    op = Op(kernel)
    _LIBRARY.define(op.schema(), tags=_TAGS)
    OPS[op.name] = op
    return op


def _implement(op: Op, gradient: Gradient | None) -> None:
    def for_dispatcher(compute: Callable[[Op, Sequence[Any]], list[Tensor]]) -> Callable[..., Any]:
        def implementation(*packed: Any) -> Any:
            return op.returned(compute(op, op.from_dispatcher(packed)), packed)

        return implementation

    # Dynamo would otherwise trace into these when they run under a compiled function, as `backward()` may.
    real = for_dispatcher(launch)
    for key in ("CPU", "CUDA"):
        _LIBRARY.impl(op.name, torch.compiler.disable(real), key)
    _LIBRARY.impl(op.name, torch.compiler.disable(autograd_kernel(op, real, gradient)), "Autograd", with_keyset=True)
    torch.library.register_fake(op.overload(), for_dispatcher(fake_outputs), lib=_LIBRARY)


def stats() -> dict[str, int]:
    """The launches of each op in this process so far, and under "compilations" the variants compiled for them all."""
    kernels = [op.kernel for op in OPS.values()]
    launches = {kernel.name: kernel.launches for kernel in kernels}
    return launches | {"compilations": sum(kernel.compilations for kernel in kernels)}


for _kernel in _native.library():
    register(_kernel)
