"""What each workload should reach: its speed as a multiple of stock's, and its memory."""

from gatherfuse._workloads.data import ROI_ALIGN
from gatherfuse._workloads.layers import PATCHED

FORWARD, BACKWARD, BOTH = ("forward",), ("backward",), ("forward", "backward")
Speeds = dict[tuple[str, ...], float]

TINY_CALL_US = 50
#: At 2 threads.
_CPU_SPEEDS: dict[str, Speeds] = {
    "box": {FORWARD: 18, BACKWARD: 45},
    "mask": {FORWARD: 14, BACKWARD: 45},
    "adaptive": {FORWARD: 25, BACKWARD: 70},
    "yolo": {FORWARD: 5, BACKWARD: 40},
    "one_box": {FORWARD: 3, BACKWARD: 20},
    "mask_targets": {FORWARD: 10, BACKWARD: 5},
    "crowd": {FORWARD: 100},
    "roi_pool": {BOTH: 4},
    "crowd_iou": {FORWARD: 15},
    "fpn": {BOTH: 10},
    "paste": {FORWARD: 2},
    "deformable": {BOTH: 5},
    "warp": {FORWARD: 2, BOTH: 3},
    "warp_rgb": {FORWARD: 1.3, BOTH: 1.3},
    **{name: {BACKWARD: 1} for name, case in PATCHED.items() if "forward" not in case.directions},
    **{name: {FORWARD: 3, BACKWARD: 3} for name in ("deform", "deform_8")},
}

_GATHERS = "crowd_label crowd_iou giou diou ciou giou_gradient byte_targets paste paste_binary resize_masks resize_pad"
_SCATTERS = "deformable warp warp_rgb warp_one_pixel warp_nearest warp_bicubic volume volume_nearest rotated"
#: The most MiB that a call may take beyond its results, on the CPU and on a GPU.
SPARE_MIB: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_GATHERS.split(), (16, 16)),
    **dict.fromkeys(("yolo", "one_box", "mask_targets", "fpn", "wide_and_tall"), (32, 32)),
    **dict.fromkeys((*_SCATTERS.split(), "box", "mask", "adaptive", "ps_roi_align", *PATCHED), (32, 128)),
    # With its 2.05 MiB of labels, a match stays under 16 MiB.
    **dict.fromkeys(("crowd", "crowd_5000"), (13.9, 13.9)),
    # As torchvision does, it keeps the position of each maximum, which takes 49 MiB.
    "roi_pool": (49 + 32, 49 + 128),
}


def speeds(name: str, is_gpu: bool) -> Speeds:
    """A GPU's are for an H100."""
    if not is_gpu:
        return _CPU_SPEEDS.get(name, {})
    return {FORWARD: 1.5, BACKWARD: 2} if name in ROI_ALIGN else {BOTH: 1}
