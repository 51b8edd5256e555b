"""Real models with random weights, each with the loss of one training step. Their libraries are imported on use."""

import os
import tempfile

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

# Each builder returns a module, and a function that computes its training loss.
ZOO = {}


def model(name, *args, **kwargs):
    def add(builder):
        ZOO[name] = lambda: builder(*args, **kwargs)
        return builder

    return add


def total(out):
    values = out.values() if isinstance(out, dict) else out if isinstance(out, (list, tuple)) else [out]
    return sum(value.sum() for value in values)


def rectangles(size):
    boxes = torch.tensor([[0.1, 0.1, 0.6, 0.7], [0.4, 0.3, 0.9, 0.9], [0.05, 0.5, 0.4, 0.95]]) * size
    masks = torch.zeros(3, size, size, dtype=torch.uint8)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes.long(), strict=True):
        mask[y1:y2, x1:x2] = 1
    return boxes, masks


CXCYWH = torch.tensor([[0.35, 0.4, 0.5, 0.6], [0.65, 0.6, 0.5, 0.6]])
SMALL = dict(min_size=96, max_size=96)
RCNN = dict(SMALL, box_batch_size_per_image=16, rpn_post_nms_top_n_train=50)


@model("tv/maskrcnn", "maskrcnn_resnet50_fpn", **RCNN)
@model("tv/keypointrcnn", "keypointrcnn_resnet50_fpn", **RCNN)
@model("tv/retinanet", "retinanet_resnet50_fpn", **SMALL)
@model("tv/fcos", "fcos_resnet50_fpn", **SMALL)
@model("tv/ssd", "ssd300_vgg16")
@model("tv/ssdlite", "ssdlite320_mobilenet_v3_large")
def detector(name, **options):
    net = torchvision.models.get_model(name, weights=None, weights_backbone=None, num_classes=2, **options)
    boxes, masks = rectangles(80)
    points = torch.cat([boxes[:, None, :2] + 15 * torch.rand(3, 17, 2), torch.ones(3, 17, 1)], 2)
    target = dict(boxes=boxes, labels=torch.ones(3, dtype=torch.long), masks=masks, keypoints=points)
    images = list(torch.rand(1 if "vgg" in name else 2, 3, 80, 80))
    return net, lambda: total(net(images, [dict(target) for _ in images]))


@model("tv/deeplabv3", "deeplabv3_mobilenet_v3_large")
@model("tv/lraspp", "lraspp_mobilenet_v3_large")
def segmenter(name):
    net = torchvision.models.get_model(name, weights=None, weights_backbone=None, num_classes=3)
    x, y = torch.rand(2, 3, 64, 64), torch.randint(3, (2, 64, 64))
    return net, lambda: F.cross_entropy(net(x)["out"], y)


@model("tv/raft_small")
def raft():
    net, (a, b) = torchvision.models.optical_flow.raft_small(), torch.rand(2, 1, 3, 128, 128)
    return net, lambda: sum((flow - 1).abs().mean() for flow in net(a, b, num_flow_updates=3))


@model("tv/alexnet", torchvision.models.alexnet, 224)
@model("tv/vit", lambda: torchvision.models.VisionTransformer(32, 8, 2, 2, 32, 64), 32)
def classifier(make, size):
    net, x = make(), torch.rand(2, 3, size, size)
    return net, lambda: F.cross_entropy(net(x), torch.tensor([0, 1]))


def resnet(*stages):
    from transformers import ResNetConfig

    return ResNetConfig(embedding_size=16, hidden_sizes=[16, 32, 48, 64], depths=[1] * 4, out_indices=list(stages))


def swin(*stages):
    from transformers import SwinConfig

    return SwinConfig(embed_dim=16, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=list(stages))


DINO = dict(hidden_size=32, num_hidden_layers=4, num_attention_heads=2, image_size=70, patch_size=14)
DETR = dict(
    d_model=32, encoder_layers=1, decoder_layers=2, encoder_ffn_dim=32, decoder_ffn_dim=32, num_queries=10, num_labels=3
)


@model("hf/rt-detr", "RTDetr")
@model("hf/deformable-detr", "DeformableDetr")
@model("hf/d-fine", "DFine")
@model("hf/grounding-dino", "GroundingDino")
def hf_detector(kind):
    import transformers as hf

    inputs = dict(
        pixel_values=torch.rand(2, 3, 128, 128), labels=[dict(class_labels=torch.tensor([0, 1]), boxes=CXCYWH)] * 2
    )
    if kind == "RTDetr":
        backbone = hf.RTDetrResNetConfig(
            embedding_size=16, hidden_sizes=[16, 32, 48, 64], depths=[1] * 4, out_indices=[2, 3, 4]
        )
        options = dict(
            backbone_config=backbone,
            encoder_in_channels=[32, 48, 64],
            encoder_hidden_dim=32,
            decoder_in_channels=[32] * 3,
        )
    elif kind == "DFine":
        options = dict(encoder_hidden_dim=32, decoder_in_channels=[32] * 3)
    elif kind == "DeformableDetr":
        options = dict(backbone_config=resnet(2, 3, 4))
    else:
        text = hf.BertConfig(
            hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, vocab_size=2000
        )
        options = dict(backbone_config=swin(2, 3, 4), text_config=text)
        inputs["input_ids"] = torch.tensor([[101, 1500, 1012, 1600, 1012, 102]] * 2)
    net = getattr(hf, kind + "ForObjectDetection")(getattr(hf, kind + "Config")(**DETR, **options))
    return net, lambda: net(**inputs).loss


@model("hf/mask2former")
def mask2former():
    import transformers as hf

    sizes = dict(feature_size=32, mask_feature_size=32, hidden_dim=32, encoder_feedforward_dim=32, dim_feedforward=32)
    config = hf.Mask2FormerConfig(
        backbone_config=swin(1, 2, 3, 4),
        encoder_layers=1,
        decoder_layers=3,
        num_queries=10,
        train_num_points=256,
        **sizes,
    )
    net, x, masks = (
        hf.Mask2FormerForUniversalSegmentation(config),
        torch.rand(2, 3, 128, 128),
        rectangles(128)[1].float(),
    )
    return net, lambda: net(x, mask_labels=[masks] * 2, class_labels=[torch.tensor([0, 1, 1])] * 2).loss


@model("hf/segformer", "Segformer")
@model("hf/upernet", "UperNet")
def hf_segmenter(kind):
    import transformers as hf

    options = (
        dict(backbone_config=resnet(1, 2, 3, 4), hidden_size=32, auxiliary_in_channels=48)
        if kind == "UperNet"
        else dict(depths=[1] * 4)
    )
    net = getattr(hf, kind + "ForSemanticSegmentation")(getattr(hf, kind + "Config")(num_labels=3, **options))
    x, y = torch.rand(2, 3, 128, 128), torch.randint(3, (2, 128, 128))
    return net, lambda: net(x, labels=y).loss


@model("hf/dinov2")
def dinov2():
    """At another size than its position table's, as with the released weights (518) at 224."""
    import transformers as hf

    net, x = hf.Dinov2ForImageClassification(hf.Dinov2Config(**DINO)), torch.rand(2, 3, 56, 56)
    return net, lambda: net(x, labels=torch.tensor([0, 1])).loss


@model("hf/depth-anything")
def depth_anything():
    import transformers as hf

    backbone = hf.Dinov2Config(**DINO, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    config = hf.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=32,
        neck_hidden_sizes=[8, 16, 32, 32],
        fusion_hidden_size=16,
        initializer_range=0.1,
    )
    net, x = hf.DepthAnythingForDepthEstimation(config), torch.rand(2, 3, 56, 84)
    return net, lambda: (net(x).predicted_depth - 1).abs().mean()


@model("ultralytics/yolo11n", "DetectionModel", "yolo11n.yaml")
@model("ultralytics/yolo11n-seg", "SegmentationModel", "yolo11n-seg.yaml")
@model("ultralytics/rtdetr-l", "RTDETRDetectionModel", "rtdetr-l.yaml")
def ultralytics_model(kind, yaml):
    from ultralytics import settings

    settings.update(sync=False)
    from ultralytics.cfg import get_cfg
    from ultralytics.nn import tasks

    net = getattr(tasks, kind)(yaml, nc=3, verbose=False)
    net.args, net.nc = get_cfg(overrides=dict(overlap_mask=False)), 3
    masks = rectangles(32)[1][:2].float()
    batch = dict(
        img=torch.rand(2, 3, 128, 128),
        batch_idx=torch.tensor([0.0, 1]),
        cls=torch.ones(2, 1),
        bboxes=CXCYWH,
        masks=masks,
    )
    return net, lambda: net(batch)[0].sum()


@model("kornia/warps")
def kornia_warps():
    from kornia.geometry import transform as warps

    net = nn.ParameterDict(
        dict(
            x=torch.rand(2, 3, 32, 32),
            h=torch.eye(3) + 0.003 * torch.randn(2, 3, 3),
            noise=0.1 * torch.randn(2, 2, 32, 32),
        )
    )

    def loss():
        x = warps.warp_perspective(net["x"], net["h"], (32, 32))
        x = warps.warp_affine(x, net["h"][:, :2], (32, 32), padding_mode="reflection")
        x = warps.rotate(x, torch.tensor([10.0, -20]), mode="bicubic")
        return warps.elastic_transform2d(x, net["noise"], (7, 7), (2.0, 2.0)).square().mean()

    return net, loss


@model("own/deform-conv")
def deform_conv():
    net, x = (
        nn.ModuleList([nn.Conv2d(3, 8, 1), nn.Conv2d(3, 18, 3), torchvision.ops.DeformConv2d(8, 8, 3)]),
        torch.rand(2, 3, 16, 16),
    )
    return net, lambda: net[2](net[0](x), net[1](x)).square().mean()


@model("own/cyclegan")
def cyclegan():
    def block(inputs, outputs, kernel):
        return nn.Sequential(
            nn.ReflectionPad2d(kernel // 2), nn.Conv2d(inputs, outputs, kernel), nn.InstanceNorm2d(outputs), nn.ReLU()
        )

    net = nn.Sequential(
        block(3, 8, 7),
        nn.Conv2d(8, 16, 3, 2, 1),
        block(16, 16, 3),
        nn.ConvTranspose2d(16, 8, 3, 2, 1, 1),
        block(8, 3, 7),
    )
    x = torch.rand(1, 3, 32, 32)
    return net, lambda: F.l1_loss(net(x), x)


@model("monai/unet3d-trilinear")
def unet3d():
    from monai.losses import DiceCELoss
    from monai.networks.nets import BasicUNet

    net = BasicUNet(3, 1, 2, features=(4, 4, 8, 8, 16, 4), upsample="nontrainable")
    x, y = torch.rand(1, 1, 32, 32, 32), torch.randint(2, (1, 1, 32, 32, 32))
    return net, lambda: DiceCELoss(to_onehot_y=True, softmax=True)(net(x), y)


@model("monai/voxelmorph")
def voxelmorph():
    from monai.networks.nets import VoxelMorph

    net, (a, b) = VoxelMorph(), torch.rand(2, 1, 1, 32, 32, 32)
    return net, lambda: F.mse_loss(net(a, b)[0], b)
