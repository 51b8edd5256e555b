"""Fused, deterministic kernels for PyTorch. Call `patch()` to put them under torchvision, or use `ops` directly."""

from . import ops
from ._compile import Kernel, compile
from ._launch import check
from ._patch import Patch, patch
from ._plan import Plan, plan
from ._registry import stats

__all__ = ["Kernel", "Patch", "Plan", "check", "compile", "ops", "patch", "plan", "stats"]
