"""torchvision's own functions, to tell them from those that a user has put in their place."""

import inspect
from importlib import import_module
from operator import attrgetter
from types import FunctionType


def original(module: str, name: str) -> FunctionType | None:
    """The function with this qualified name, from under any wrappers; or None if it has been replaced."""
    owner = import_module(f"torchvision.{module}")
    function = inspect.unwrap(attrgetter(name)(owner))
    is_own = isinstance(function, FunctionType) and function.__globals__ is vars(owner)
    return function if is_own and function.__qualname__ == name else None


# Found before anything is patched. Comparing with these is also something that Dynamo can follow.
BOX_IOU = original("ops.boxes", "box_iou")
ROI_ALIGN = original("ops.roi_align", "roi_align")
MAP_LEVELS = original("ops.poolers", "LevelMapper.__call__")
MATCH = original("models.detection._utils", "Matcher.__call__")
KEEP_LOW_QUALITY = original("models.detection._utils", "Matcher.set_low_quality_matches_")
