"""Trains a narrow Mask R-CNN twice on two spawned gloo processes. Each prints a line of JSON."""

import json
import sys

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads

import gatherfuse

sys.path.append(sys.argv[1])

import mask_rcnn

# A spawned worker runs the module again, and so gets its own patch.
gatherfuse.patch()


def build_model(settings):
    torch.manual_seed(0)
    stages = [nn.Sequential(nn.Conv2d(*sizes), nn.ReLU()) for sizes in [(3, 16, 4, 4), *[(16, 16, 2, 2)] * 3]]
    backbone = BackboneWithFPN(nn.Sequential(*stages), {name: name for name in "0123"}, [16] * 4, 16)
    sizes = {"min_size": settings.size, "max_size": settings.size, "box_batch_size_per_image": settings.proposals}
    return MaskRCNN(backbone, mask_rcnn.CLASSES, mask_head=MaskRCNNHeads(16, [256], 1), **sizes).train()


def work(rank):
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
    settings, hashes = mask_rcnn.Settings(torch.device("cpu"), steps=3, size=64, proposals=4), []
    for _ in range(2):
        model = DistributedDataParallel(build_model(settings))
        losses = [sum(step.values()) for step in mask_rcnn.train(model, settings, seed=rank)]
        hashes.append(mask_rcnn.hash_weights(model))
    sys.stdout.write(json.dumps({"hashes": hashes, "losses": losses, "stats": gatherfuse.stats()}) + "\n")
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
