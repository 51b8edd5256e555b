"""Trains torchvision's Mask R-CNN for a few steps in deterministic mode, stock and then patched.

The weights are random and the images are generated, so nothing is downloaded. Run it twice: the hashes repeat.
"""

import argparse
import hashlib
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.models.detection import maskrcnn_resnet50_fpn

import gatherfuse

# cuBLAS needs this in deterministic mode, before its first use.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

CLASSES = 4
IMAGES = 2
OBJECTS = 3


@dataclass(frozen=True)
class Settings:
    device: torch.device
    steps: int
    size: int
    proposals: int


def build_model(settings: Settings) -> nn.Module:
    torch.manual_seed(0)
    model: nn.Module = maskrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=CLASSES,
        min_size=settings.size,
        max_size=settings.size,
        rpn_post_nms_top_n_train=4 * settings.proposals,
        box_batch_size_per_image=settings.proposals,
    )
    return model.to(settings.device).train()


def generate_image(settings: Settings, random: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
    """Noise with a few ellipses, whose colours are their classes."""
    size = settings.size
    corners = torch.rand(OBJECTS, 2, generator=random) * size / 2
    sides = (0.2 + 0.3 * torch.rand(OBJECTS, 2, generator=random)) * size
    labels = torch.randint(1, CLASSES, (OBJECTS,), generator=random)
    points = torch.stack(torch.meshgrid(torch.arange(size), torch.arange(size), indexing="xy"), -1)
    masks = (2 * (points - corners[:, None, None]) / sides[:, None, None] - 1).square().sum(-1) <= 1
    image = torch.rand(3, size, size, generator=random) / 4
    for label, mask in zip(labels, masks, strict=True):
        image[label - 1][mask] = 1
    target = {"boxes": torch.cat([corners, corners + sides], 1), "labels": labels, "masks": masks.to(torch.uint8)}
    return image.to(settings.device), {name: value.to(settings.device) for name, value in target.items()}


def train(model: nn.Module, settings: Settings, seed: int = 0) -> Iterator[dict[str, float]]:
    """Yields the losses of each step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    random = torch.Generator().manual_seed(seed)
    for _ in range(settings.steps):
        images, targets = zip(*(generate_image(settings, random) for _ in range(IMAGES)), strict=True)
        losses = model(list(images), list(targets))
        optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        optimizer.step()
        yield {name: loss.item() for name, loss in losses.items()}


def hash_weights(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for weights in model.parameters():
        digest.update(weights.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def peak_mib(device: torch.device) -> float:
    """Of torch's tensors on a GPU, or of the whole process on the CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def report(settings: Settings, is_patched: bool) -> None:
    torch.use_deterministic_algorithms(True)
    if is_patched:
        gatherfuse.patch()
    model = build_model(settings)
    start = time.perf_counter()
    for step, losses in enumerate(train(model, settings), 1):
        figures = "  ".join(f"{name.removeprefix('loss_')} {loss:.6f}" for name, loss in losses.items())
        print(f"  step {step}  {time.perf_counter() - start:.2f} s  {figures}", flush=True)
        start = time.perf_counter()
    print(f"  weights {hash_weights(model)}  peak memory {peak_mib(settings.device):.0f} MiB")
    launches = {name: count for name, count in gatherfuse.stats().items() if count}
    print(f"  {launches}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--steps", type=int, default=3, help="default: 3")
    parser.add_argument("--size", type=int, default=256, help="the side of an image (default: 256)")
    parser.add_argument("--proposals", type=int, default=64, help="boxes pooled for each image (default: 64)")
    args = parser.parse_args()
    if min(args.steps, args.proposals) < 1 or args.size < 32:
        parser.error("--steps and --proposals must be at least 1, and --size at least 32")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if args.device != "cpu" and args.device not in gpus and not (args.device == "cuda" and gpus):
        parser.error(f"there is no device {args.device}")
    settings = Settings(torch.device(args.device), args.steps, args.size, args.proposals)

    for is_patched in (False, True):
        print("patched" if is_patched else "stock", flush=True)
        # Each run has its own process, so that its peak memory is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                process.submit(report, settings, is_patched).result()
            except torch.OutOfMemoryError as error:
                if is_patched:
                    raise
                print(f"  {error}")


if __name__ == "__main__":
    main()
