"""Tells when certain modules have been imported, so that one which is imported late can still be patched."""

import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec
from itertools import dropwhile
from types import ModuleType
from typing import Any


class ImportWatcher:
    """Between `start` and `stop`, calls `notify(name)` once the code of one of these modules has run."""

    def __init__(self, names: Collection[str], notify: Callable[[str], None]) -> None:
        self._names, self._notify = names, notify

    def start(self) -> None:
        # Another thread may be walking the list that is there.
        if self not in sys.meta_path:
            sys.meta_path = [self, *sys.meta_path]

    def stop(self) -> None:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        # Only those after this one, since one before it may be asking all the others too.
        later = list(dropwhile(lambda finder: finder is not self, sys.meta_path))[1:]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec, self._notify)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec, notify: Callable[[str], None]) -> None:
        self._spec, self._notify = spec, notify
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._notify(self._spec.name)
