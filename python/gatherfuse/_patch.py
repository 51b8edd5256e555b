"""Turns the patch of torchvision and torch on and off."""

import threading
from collections import Counter
from importlib.util import find_spec

from . import _fork
from ._swap import Swap

_lock = threading.Lock()
# How many handles hold each swap.
_holders = Counter[Swap]()


class Patch:
    """What `patch()` returns. A function stays patched until every handle that covers it has been undone."""

    def __init__(self) -> None:
        self._swaps: list[Swap] = []

    def undo(self) -> None:
        """Withdraws this handle's patch. Doing so again has no effect."""
        _fork.call(self._undo)

    def _undo(self) -> None:
        with _lock:
            while self._swaps:
                swap = self._swaps.pop()
                _holders[swap] -= 1
                if not _holders[swap]:
                    swap.undo()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch(*, grid_sample: bool = False) -> Patch:
    """Puts our kernels under torchvision's pooling, box IoU, masks and target assignment, in this process.

    It reaches earlier imports and existing models. A spawned worker starts unpatched, so call this at module level.
    The result is a context manager, and has `undo()`.

    Args:
        grid_sample: Whether to put them under `torch.nn.functional.grid_sample` too. Then torchvision may be absent.
    """
    # A child would inherit the lock, or that of a half-imported module, and swaps that are half done.
    return _fork.call(_patch, grid_sample)


def _patch(grid_sample: bool) -> Patch:
    swaps: list[Swap] = []
    if grid_sample:
        from . import _functional

        swaps += _functional.SWAPS
    if not grid_sample or find_spec("torchvision"):
        from . import _torchvision

        swaps += _torchvision.SWAPS

    handle = Patch()
    with _lock:
        for swap in swaps:
            if not _holders[swap]:
                swap.apply()
            _holders[swap] += 1
            handle._swaps.append(swap)
    return handle
