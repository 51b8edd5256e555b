"""The roi_align problems to compare on: the named workloads, and real boxes from a CSV file."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from workloads import ROI_ALIGN, RoiAlign

# The longest side of a COCO image, in pixels.
IMAGE_SIDE = 640
CSV_CHANNELS = 32


@dataclass(frozen=True)
class Problem:
    """The arguments of a forward and a backward call, as float32."""

    name: str
    options: RoiAlign
    input: np.ndarray
    rois: np.ndarray
    grad: np.ndarray


def named(name: str) -> Problem:
    """One of the workloads that the speed targets refer to."""
    return Problem(name, ROI_ALIGN[name], *ROI_ALIGN[name].arrays())


def from_csv(path: Path) -> list[Problem]:
    """The boxes of a file with columns image_id, x, y, width and height, on random features, with two samplings."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    if not rows:
        raise ValueError("it has no boxes")
    images, batch = np.unique([row["image_id"] for row in rows], return_inverse=True)
    x, y, width, height = (np.array([float(row[key]) for row in rows]) for key in ("x", "y", "width", "height"))
    rois = np.stack([batch, x, y, x + width, y + height], 1).astype(np.float32)

    def problem(name: str, like: RoiAlign) -> Problem:
        side = round(IMAGE_SIDE * like.spatial_scale)
        options = replace(like, shape=(len(images), CSV_CHANNELS, side, side), count=len(rois))
        features, _, grad = options.arrays()
        return Problem(name, options, features, rois, grad)

    return [problem("csv_fixed", ROI_ALIGN["box"]), problem("csv_adaptive", ROI_ALIGN["adaptive"])]
