"""Every name of torch's that this package uses and that torch does not promise to keep.

Only those that every call needs are looked up on import. If another goes, what needs it fails alone.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

__all__ = [
    "DispatchKey",
    "DispatchKeySet",
    "SingleLevelFunction",
    "TorchDispatchMode",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
]

BELOW_AUTOGRAD: DispatchKeySet = torch._C._after_autograd_keyset
#: An unfilled tensor, from a shape, strides and a type. The public way makes a small call a third slower.
create_on_cpu: Callable[..., Tensor] = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]


def below_autograd() -> AbstractContextManager[Any]:
    return torch._C._AutoDispatchBelowAutograd()


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def forward_mode_enabled() -> AbstractContextManager[Any]:
    return forward_ad._set_fwd_grad_enabled(True)


def is_in_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active()


def single_level_functions() -> AbstractContextManager[Any]:
    """Lets a `SingleLevelFunction` run under `torch.func`."""
    return torch._functorch.utils.enable_single_level_autograd_function()


def is_legacy_batched(tensor: Tensor) -> bool:
    """Whether `is_grads_batched` hides an axis of it."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def legacy_batched(tensor: Tensor, level: int) -> Tensor:
    """Hides the first axis, as the batch of that level."""
    return torch._add_batch_dim(tensor, 0, level)


def legacy_unbatched(tensor: Tensor, level: int, size: int) -> Tensor:
    """Shows the batch of that level as the first axis. A tensor that has none is expanded to `size`."""
    return torch._remove_batch_dim(tensor, level, size, 0)


def is_being_compiled() -> bool:
    """Unlike `torch.compiler.is_compiling`, this is true while a captured graph is traced again."""
    return torch._guards.TracingContext.try_get() is not None


def is_fake(value: object) -> bool:
    return isinstance(value, torch._subclasses.FakeTensor)


def check_value(condition: Any, message: Callable[[], str]) -> None:
    """Raises ValueError unless it holds. One that depends on data is assumed, and checked when the graph runs."""
    torch._check_value(condition, message)


def trace_into(function: Callable[..., Any]) -> Callable[[], None]:
    """Makes Dynamo trace the code of one of torch's own functions. Gives what undoes that."""
    from torch._dynamo.trace_rules import get_torch_obj_rule_map
    from torch._dynamo.variables import UserFunctionVariable

    rules = get_torch_obj_rule_map()
    before, rules[function] = rules.get(function), UserFunctionVariable
    return lambda: rules.update({function: before}) if before else rules.__delitem__(function)


def parameter_names(overload: Any) -> list[str]:
    return [argument.name for argument in overload._schema.arguments]


def keep_gpu_busy(cycles: int) -> None:
    """Queues a kernel that spins on the current stream."""
    torch.cuda._sleep(cycles)


def running_node() -> Any:
    """The node of autograd's graph whose backward this thread is in, or None."""
    return torch._C._current_autograd_node()
