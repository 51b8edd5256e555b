"""Fused, deterministic kernels for PyTorch. Call `patch()` to put them under your model, or use `ops` directly."""

from . import ops
from ._audit import Audit, Finding, audit
from ._compare import Comparison, Measurement
from ._compile import Kernel, compile
from ._launch import check
from ._patch import Patch, patch
from ._plan import Plan, plan
from ._registry import stats

__all__ = [
    "Audit",
    "Comparison",
    "Finding",
    "Kernel",
    "Measurement",
    "Patch",
    "Plan",
    "audit",
    "check",
    "compile",
    "ops",
    "patch",
    "plan",
    "stats",
]
