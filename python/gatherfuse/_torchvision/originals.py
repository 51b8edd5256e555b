"""torchvision's own functions, to tell them from those that a user has put in their place."""

import torchvision  # noqa: F401

from .._swap import original

# Found before anything is patched. Comparing with these is also something that Dynamo can follow.
BOX_IOU = original("torchvision.ops.boxes", "box_iou")
ROI_ALIGN = original("torchvision.ops.roi_align", "roi_align")
MAP_LEVELS = original("torchvision.ops.poolers", "LevelMapper.__call__")
MATCH = original("torchvision.models.detection._utils", "Matcher.__call__")
KEEP_LOW_QUALITY = original("torchvision.models.detection._utils", "Matcher.set_low_quality_matches_")
