"""Turns the patch of torch, torchvision and detectron2 on and off."""

import threading
from collections import Counter
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

from . import _detectron2, _fork, _functional, _torch
from ._imports import ImportWatcher
from ._override import Override
from ._swap import Swap

Change = Swap | Override

_lock = threading.Lock()
# How many handles hold each change.
_holders = Counter[Change]()


def _patch_module(name: str) -> None:
    """Its functions are new, even if it has been imported before."""
    with _lock:
        for change in _detectron2.CHANGES:
            if change.module == name and _holders[change]:
                change.undo()
                change.apply()


# Importing detectron2 is slow and changes the environment, so that is left to the user.
_watcher = ImportWatcher({change.module for change in _detectron2.CHANGES}, partial(_fork.call, _patch_module))


class Patch:
    """What `patch()` returns. A function stays patched until every handle that covers it has been undone."""

    def __init__(self) -> None:
        self._changes: list[Change] = []

    def undo(self) -> None:
        """Withdraws this handle's patch. Doing so again has no effect."""
        _fork.call(self._undo)

    def _undo(self) -> None:
        with _lock:
            while self._changes:
                change = self._changes.pop()
                _holders[change] -= 1
                if not _holders[change]:
                    change.undo()
            if not held():
                _watcher.stop()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch(*, grid_sample: bool = False) -> Patch:
    """Puts our kernels under the pooling, box IoU, masks and matching of torchvision and detectron2, in this process.

    In deterministic mode they also stand in for those of torch and torchvision that would raise or be slow on CUDA.
    It reaches earlier and later imports, and existing models. A spawned worker starts unpatched, so call this at module
    level. The result is a context manager, and has `undo()`.

    Args:
        grid_sample: Whether `torch.nn.functional.grid_sample` is ours in both directions, and in either mode.
    """
    # A child would inherit the lock, or that of a half-imported module, and changes that are half done.
    return _fork.call(_patch, grid_sample)


def _patch(grid_sample: bool) -> Patch:
    changes: list[Change] = [*_torch.CHANGES, *_detectron2.CHANGES, *(_functional.CHANGES if grid_sample else ())]
    if find_spec("torchvision"):
        from . import _torchvision

        changes += _torchvision.CHANGES

    handle = Patch()
    with ExitStack() as failure:
        failure.callback(handle._undo)
        with _lock:
            _watcher.start()
            for change in changes:
                if not _holders[change]:
                    change.apply()
                _holders[change] += 1
                handle._changes.append(change)
        failure.pop_all()
    return handle


def held() -> list[Change]:
    """What the handles that have not been undone cover."""
    return [change for change, count in list(_holders.items()) if count]
