"""Turns the patch of torchvision on and off."""

import threading

_lock = threading.Lock()
_handles: set["Patch"] = set()


class Patch:
    """What `patch()` returns. torchvision stays patched until every handle has been undone."""

    def undo(self) -> None:
        """Withdraws this handle's patch. Doing so again has no effect."""
        with _lock:
            if _handles == {self}:
                from ._torchvision import SWAPS

                for swap in SWAPS:
                    swap.undo()
            _handles.discard(self)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch() -> Patch:
    """Puts our kernels under torchvision's pooling, box IoU, masks and target assignment, in this process.

    It reaches earlier imports and existing models. A spawned worker starts unpatched, so call this at module level.
    The result is a context manager, and has `undo()`.
    """
    from ._torchvision import SWAPS

    handle = Patch()
    with _lock:
        if not _handles:
            for swap in SWAPS:
                swap.apply()
        _handles.add(handle)
    return handle
