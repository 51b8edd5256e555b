"""Batches for DETR whose memory is met on the first step, and not hours into training.

DETR pads a batch to its tallest and its widest image, so one wide and one tall image make it 1333 x 1333. Grouping a
data set by orientation does not prevent that, because a random crop can turn a wide image into a tall one. So this
groups after augmentation, and pads every batch to the largest that its group can give.

The images are generated and the model is a small stand-in, so nothing is downloaded.
"""

import argparse
import random
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn

import gatherfuse
from gatherfuse.ops import resize_pad

SHORT_SIDES, LONGEST_SIDE = range(480, 801, 32), 1333
WIDE, TALL = (max(SHORT_SIDES), LONGEST_SIDE), (LONGEST_SIDE, max(SHORT_SIDES))
# ImageNet's, in bytes.
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Sample(NamedTuple):
    """An image of bytes, and the size that it is to be resized to. A real one also carries its targets."""

    image: Tensor
    size: tuple[int, int]


def augmented(rng: random.Random) -> Iterator[Sample]:
    """DETR's random crop and random size, of photos that are all wide. The resizing itself is left to the batch."""
    while True:
        photo = torch.randint(256, (3, 480, 640), dtype=torch.uint8)
        height, width = rng.randint(240, 480), rng.randint(240, 640)
        top, left = rng.randint(0, 480 - height), rng.randint(0, 640 - width)
        scale = min(rng.choice(SHORT_SIDES) / min(height, width), LONGEST_SIDE / max(height, width))
        yield Sample(photo[:, top : top + height, left : left + width], (round(height * scale), round(width * scale)))


def by_orientation(samples: Iterable[Sample], count: int) -> Iterator[tuple[list[Sample], tuple[int, int]]]:
    """Groups of `count` samples that are all wide or all tall, each with its canvas. The last two may be smaller."""
    waiting: dict[tuple[int, int], list[Sample]] = {}
    for sample in samples:
        canvas = TALL if sample.size[0] > sample.size[1] else WIDE
        waiting.setdefault(canvas, []).append(sample)
        if len(waiting[canvas]) == count:
            yield waiting.pop(canvas), canvas
    for canvas, group in waiting.items():
        yield group, canvas


def collate(group: list[Sample], canvas: tuple[int, int] | None, device: torch.device) -> tuple[Tensor, Tensor]:
    """The batch and its padding mask. Only bytes go to the device."""
    images, sizes = [sample.image.to(device) for sample in group], [sample.size for sample in group]
    return resize_pad(images, sizes, MEAN, STD, pad_to=canvas)


class Encoder(nn.Module):
    """As in DETR, its attention grows with the square of the batch's area."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Conv2d(3, 32, 32, stride=32)
        self.attention = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)

    def forward(self, batch: Tensor, mask: Tensor) -> Tensor:
        features = self.backbone(batch)
        padding = mask[:, ::32, ::32][:, : features.shape[2], : features.shape[3]]
        encoded: Tensor = self.attention(features.flatten(2).mT, src_key_padding_mask=padding.flatten(1))
        return encoded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--steps", type=int, default=6, help="default: 6")
    parser.add_argument("--images", type=int, default=2, help="in a batch (default: 2)")
    args = parser.parse_args()
    if min(args.steps, args.images) < 1:
        parser.error("--steps and --images must be at least 1")

    photos = [torch.empty(3, 480, 640, dtype=torch.uint8, device="meta")] * args.images
    for label, canvas in (("mixed", (LONGEST_SIDE, LONGEST_SIDE)), ("grouped", WIDE)):
        plan = gatherfuse.plan(resize_pad, photos, [WIDE] * args.images, MEAN, STD, pad_to=canvas, device=args.device)
        print(f"the worst {label} batch is {canvas[0]} x {canvas[1]}, and takes {plan.output_bytes} bytes")

    model = Encoder().to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    groups = by_orientation(augmented(random.Random(0)), args.images)
    for step, (group, canvas) in enumerate(islice(groups, args.steps), 1):
        batch, mask = collate(group, canvas, args.device)
        optimizer.zero_grad()
        model(batch, mask)[..., 0].square().mean().backward()
        optimizer.step()
        print(f"step {step} is {batch.shape[2]} x {batch.shape[3]}, and takes {batch.nbytes + mask.nbytes} bytes")


if __name__ == "__main__":
    main()
