"""Finds the line of the user's program that a call comes from."""

import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import PurePath

import torch

from . import _private

_PLUMBING = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def _is_installed(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) or not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)


def _frames(is_backward: bool) -> Iterable[tuple[str, int]]:
    """Innermost first. For a backward they are those of its forward, which anomaly mode keeps."""
    node = _private.running_node() if is_backward else None
    if node and (entries := node.metadata.get("traceback_")):
        places = (re.match(r'\s*File "(.*)", line (\d+)', entry) for entry in reversed(entries))
        return [(place[1], int(place[2])) for place in places if place]
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]


def callers(is_backward: bool) -> tuple[str, str]:
    """As `file:line`: the innermost caller in the user's own files, and the innermost outside torch."""
    frames = [
        (file, line)
        for file, line in _frames(is_backward)
        if not file.startswith((*_PLUMBING, "<gatherfuse", "<frozen", _STANDARD_LIBRARY + "contextlib"))
    ]
    own = [frame for frame in frames if not _is_installed(frame[0])]
    first, second = ("{}:{}".format(*found[0]) if found else "" for found in (own or frames, frames))
    return first, second
