"""Every name of torch's that this package uses and that torch does not promise to keep."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["TorchDispatchMode"]


def trace_into(function: Callable[..., Any]) -> Callable[[], None]:
    """Makes Dynamo trace the code of one of torch's own functions. Gives what undoes that."""
    from torch._dynamo.trace_rules import get_torch_obj_rule_map
    from torch._dynamo.variables import UserFunctionVariable

    rules = get_torch_obj_rule_map()
    before, rules[function] = rules.get(function), UserFunctionVariable
    return lambda: rules.update({function: before}) if before else rules.__delitem__(function)


def parameter_names(overload: Any) -> list[str]:
    return [argument.name for argument in overload._schema.arguments]


def running_node() -> Any:
    """The node of autograd's graph whose backward this thread is in, or None."""
    return torch._C._current_autograd_node()


def is_transformed() -> bool:
    """Whether forward-mode differentiation or a transform of torch.func is under way."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
