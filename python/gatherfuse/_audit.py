"""Watches a training step for what would keep it from repeating on CUDA. It needs no GPU."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from . import _lines, _patch, _stock
from ._alerts import COMPOSITE, DECOMPOSED, DECOMPOSING, RAISES
from ._private import TorchDispatchMode

Kind = Literal["raises", "decomposes", "stock", "setting"]

_HEADINGS: dict[Kind, str] = {
    "raises": "Ops that would raise, or not repeat, on CUDA",
    "decomposes": "Calls that would fall to a slow decomposition on CUDA",
    "stock": "Left to stock by the patch",
    "setting": "Settings that break repeatability",
}
_CUBLAS_SETTINGS = (":4096:8", ":16:8")


@dataclass(frozen=True)
class Finding:
    """One thing that an audit has seen, however often."""

    kind: Kind
    #: The op, the function or the setting.
    name: str
    reason: str
    #: As `file:line`, the innermost caller that is not in an installed package. For a backward, that of its forward.
    line: str = ""
    #: The innermost caller outside torch, which may be in a library of models.
    inner_line: str = ""

    def __str__(self) -> str:
        places = [f"\n      at {self.line}"] * bool(self.line) + [f"\n      in {self.inner_line}"] * (
            self.inner_line != self.line
        )
        return f"  {self.name}: {self.reason}{''.join(places)}"


@dataclass
class Audit:
    """What `audit()` gives. It is complete when the block ends, and prints as a report."""

    findings: list[Finding] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        """Whether no op raises or decomposes, and no setting is wrong. A call left to stock may still repeat."""
        return all(finding.kind == "stock" for finding in self.findings)

    def __str__(self) -> str:
        subject = "nothing" if self.is_clean else "something"
        lines = [f"gatherfuse.audit: {subject} keeps this step from repeating at full speed on CUDA"]
        for kind, heading in _HEADINGS.items():
            if found := [str(finding) for finding in self.findings if finding.kind == kind]:
                lines += [f"{heading}:", *found]
        return "\n".join(lines)

    def _add(self, finding: Finding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)


@contextmanager
def audit(*, quiet: bool = False) -> Iterator[Audit]:
    """Watches one training step, forward and backward, on any device, and prints a report to stderr at its end.

    The report has each op that would raise or decompose on CUDA in deterministic mode, each call that `patch()` left
    to stock, and the settings that break repeatability. In the block such an op does not raise, and code runs eagerly.

    Args:
        quiet: Whether to print nothing. The block's `Audit` has the findings either way.
    """
    report = Audit()
    watcher = _Watcher(report)
    _stock.listeners.append(watcher.hear)
    try:
        # Anomaly mode keeps the stack of each forward. The user's own search for NaN goes on.
        checks_nan = torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled()
        with torch.compiler.set_stance("force_eager"), torch.autograd.set_detect_anomaly(True, checks_nan), watcher:
            yield report
    finally:
        _stock.listeners.remove(watcher.hear)
        for change in _patch.held():
            if change.obstacle:
                report._add(Finding("stock", change.name, f"it is not patched, since {change.obstacle}"))
        for name, reason in _wrong_settings(watcher.has_benchmarked):
            report._add(Finding("setting", name, reason))
        if not quiet:
            print(report, file=sys.stderr)


def _wrong_settings(has_benchmarked: bool) -> Iterator[tuple[str, str]]:
    if not torch.are_deterministic_algorithms_enabled():
        yield "torch.use_deterministic_algorithms", "it is off; call it with True"
    elif torch.is_deterministic_algorithms_warn_only_enabled():
        yield (
            "torch.use_deterministic_algorithms",
            "with warn_only=True, attention keeps a backward that does not repeat",
        )
    if has_benchmarked or torch.backends.cudnn.benchmark:
        yield "torch.backends.cudnn.benchmark", "it picks convolutions by timing them; set it to False"
    if (setting := os.environ.get("CUBLAS_WORKSPACE_CONFIG")) not in _CUBLAS_SETTINGS:
        yield "CUBLAS_WORKSPACE_CONFIG", f"it is {setting or 'not set'}; set it to :4096:8 before CUDA is first used"


class _Watcher(TorchDispatchMode):
    def __init__(self, report: Audit) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.has_benchmarked = False
        self._report = report
        # The ops that the patch has left since they were last called.
        self._left: set[str] = set()

    def hear(self, name: str, reason: str) -> None:
        self._left.add(name)
        self._report._add(Finding("stock", name, reason, *_callers(name)))

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = func.name().partition(".")[0].removesuffix("_"), kwargs or {}
        if name in COMPOSITE:
            with self:
                return func.decompose(*args, **kwargs)
        self.has_benchmarked |= name == "aten::convolution" and torch.backends.cudnn.benchmark
        if name in DECOMPOSED and (function := _decomposing_caller()):
            self._found("decomposes", function, _lines.callers(False))
        if name not in RAISES or not RAISES[name](*args, **kwargs):
            return func(*args, **kwargs)
        self._left.discard(name)
        with _no_alerts():
            result = func(*args, **kwargs)
        if name in self._left or not (_is_patched(name) and torch.are_deterministic_algorithms_enabled()):
            lines = _callers(name)
            # On CUDA a decomposition would have had another backward.
            decomposed = [
                (found.line, found.inner_line) for found in self._report.findings if found.kind == "decomposes"
            ]
            if name.removesuffix("_backward").replace("::_", "::") not in DECOMPOSED or lines not in decomposed:
                self._found("raises", name, lines)
        return result

    def _found(self, kind: Kind, name: str, lines: tuple[str, str]) -> None:
        if not _patch.held():
            reason = "gatherfuse.patch() is not in force"
        elif not torch.are_deterministic_algorithms_enabled():
            reason = "deterministic mode is off"
        else:
            reason = "the patch left it to stock" if name in self._left else "the patch does not cover it"
        self._report._add(Finding(kind, name, reason, *lines))


def _callers(name: str) -> tuple[str, str]:
    """A backward may use any op. A forward that is computed again in one has gradients enabled."""
    return _lines.callers(name.endswith("_backward") or not torch.is_grad_enabled())


def _is_patched(name: str) -> bool:
    return any(change.name == name and not change.obstacle for change in _patch.held())


def _decomposing_caller() -> str | None:
    """The stock function that this thread is in, if it is one that decomposes.

    The innermost one counts. Under a subclass or a mode, stock calls the patched function again.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if function in DECOMPOSING:
            return None if frame.f_code.co_filename.startswith("<gatherfuse") else "{}.{}".format(*function)
    return None


@contextmanager
def _no_alerts() -> Iterator[None]:
    is_on, only_warns = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(is_on, warn_only=True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*does not have a deterministic implementation")
            yield
    finally:
        torch.use_deterministic_algorithms(is_on, warn_only=only_warns)
