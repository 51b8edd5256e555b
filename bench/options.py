"""The command-line options that the modes share."""

import argparse
import csv
from collections.abc import Collection
from dataclasses import replace

from gatherfuse._check import devices
from gatherfuse._workloads.data import ROI_ALIGN, RoiAlign

# The longest side of a COCO image, in pixels.
IMAGE_SIDE = 640
CSV_CHANNELS = 32


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def boxes(path: str) -> dict[str, RoiAlign]:
    """The boxes of a file with columns image_id, x, y, width and height, on random features, with two samplings."""
    images: dict[str, int] = {}
    rois = []
    try:
        with open(path, newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                x, y, width, height = (float(row[key]) for key in ("x", "y", "width", "height"))
                rois.append((images.setdefault(row["image_id"], len(images)), x, y, x + width, y + height))
    except KeyError as column:
        raise argparse.ArgumentTypeError(f"{path} has no column {column}") from None
    except (OSError, TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from None
    if not rois:
        raise argparse.ArgumentTypeError(f"{path} has no boxes")

    def on_features(like: RoiAlign) -> RoiAlign:
        side = round(IMAGE_SIDE * like.spatial_scale)
        return replace(like, shape=(len(images), CSV_CHANNELS, side, side), rois=rois)

    return {"csv_fixed": on_features(ROI_ALIGN["box"]), "csv_adaptive": on_features(ROI_ALIGN["adaptive"])}


def parser(mode: str, about: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"scripts/bench {mode}".strip(), description=about)
    parser.add_argument("--repeats", type=positive, default=9, help="timed calls of each side (default: 9)")
    return parser


def add_names(parser: argparse.ArgumentParser, what: str, known: Collection[str]) -> None:
    def name(text: str) -> str:
        if text not in known:
            raise argparse.ArgumentTypeError(f"no {what} is named {text}")
        return text

    parser.add_argument("names", nargs="*", type=name, metavar=what.upper(), help=f"default: {', '.join(known)}")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=devices.parse, default="cpu", help="cpu (the default), cuda or cuda:N")
