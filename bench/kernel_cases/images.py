"""Resizing, padding, filtering and normalising images."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import deform_conv2d

from .case import Arguments, Case, normal, uniform

UPSAMPLE = """
#[grad(x)]
fn upsample<T: Float>(x: T[N, C, H, W], size: [OH, OW]) -> T[N, C, OH, OW] {
    out[n, c, i, j] = bilinear(x[n, c], (i + 0.5) * H / OH - 0.5, (j + 0.5) * W / OW - 0.5);
}
"""

ANTIALIASED = """
fn cubic(x) {
    let t = abs(x);
    if t < 1 { (1.5 * t - 2.5) * t * t + 1 } else if t < 2 { (((t - 5) * t + 8) * t - 4) * -0.5 } else { 0 }
}

fn window(i, size, bins) {
    let scale = 1.0 * size / bins;
    let centre = scale * (i + 0.5);
    let first = max((centre - 2 * scale + 0.5) as i64, 0);
    (first, min((centre + 2 * scale + 0.5) as i64, size) - first, centre, scale)
}

#[grad(x)]
fn bicubic_aa<T: Float>(x: T[N, C, H, W], size: [OH, OW]) -> T[N, C, OH, OW] {
    let (y0[i in 0..OH], ny[i], cy[i], sy[i]) = window(i, H, OH);
    let (x0[j in 0..OW], nx[j], cx[j], sx[j]) = window(j, W, OW);
    let wy[i, a in 0..ny[i]] = cubic((y0[i] + a + 0.5 - cy[i]) / sy[i]);
    let wx[j, b in 0..nx[j]] = cubic((x0[j] + b + 0.5 - cx[j]) / sx[j]);
    let ty[i] = sum(a => wy[i, a]);
    let tx[j] = sum(b => wx[j, b]);
    out[n, c, i, j] = sum(a, b => wy[i, a] * wx[j, b] * x[n, c, y0[i] + a, x0[j] + b]) / (ty[i] * tx[j]);
}
"""

REFLECTION = """
fn reflect(i, size) { size - 1 - abs(size - 1 - abs(i)) }

#[grad(x)]
fn reflect_pad<T: Float>(x: T[N, C, H, W], pad: Size) -> T[N, C, H + 2 * pad, W + 2 * pad] {
    out[n, c, i, j] = x[n, c, reflect(i - pad, H), reflect(j - pad, W)];
}
"""

BLUR = """
#[grad(image)]
fn blur<T: Float>(image: T[N, C, H, W], g: T[K]) -> T[N, C, H, W] {
    let rows[n, c, y, x in 0..W] = sum(j => g[j] * image[n, c, y, x + j - K / 2]);
    let both[n, c, y in 0..H, x] = sum(i => g[i] * rows[n, c, y + i - K / 2, x]);
    out[n, c, y, x] = both[n, c, y, x];
}
"""


def blur(image: Tensor, taps: Tensor) -> Tensor:
    """Depthwise convolutions are fastest with channels last."""
    channels, image = image.shape[1], image.contiguous(memory_format=torch.channels_last)
    for shape in (1, len(taps)), (len(taps), 1):
        image = F.conv2d(image, taps.view(shape).expand(channels, 1, *shape), padding="same", groups=channels)
    return image


DEPTHWISE = """
#[grad(x, w)]
fn depthwise_conv<T: Float>(x: T[N, C, H, W], w: T[C, K, K]) -> T[N, C, H, W] {
    out[n, c, y, z] = sum(i, j => w[c, i, j] * x[n, c, y + i - K / 2, z + j - K / 2]);
}
"""

DEFORMABLE = """
#[grad(input, offset, mask, weight)]
fn deform_conv<T: Float>(
    input: T[N, C, H, W], offset: T[N, 18, H, W], mask: T[N, 9, H, W], weight: T[O, C, 3, 3],
) -> T[N, O, H, W] {
    let column[n, c in 0..C, k, y, x] = mask[n, k, y, x]
        * sample(input[n, c], y + k / 3 - 1 + offset[n, 2 * k, y, x], x + k % 3 - 1 + offset[n, 2 * k + 1, y, x]);
    out[n, o, y, x] = sum(c, k => weight[o, c, k / 3, k % 3] * column[n, c, k, y, x]);
}
"""


def deformable_inputs(channels: int, side: int) -> Arguments:
    features, weights = normal(1, channels, side, side), normal(channels, channels, 3, 3)
    return features, normal(1, 18, side, side), uniform(0, 1, 1, 9, side, side), weights


GROUP_NORM = """
#[grad(x)]
fn group_norm<T: Float>(x: T[N, C, H, W], G: Size) -> T[N, C, H, W] {
    let D = C / G;
    let mean[n, g in 0..G] = sum(d in 0..C / G, h, w => x[n, g * D + d, h, w]) / (D * H * W);
    let spread[n, g in 0..G] = sum(d in 0..C / G, h, w => { let e = x[n, g * D + d, h, w] - mean[n, g]; e * e })
        / (D * H * W);
    out[n, c, h, w] = (x[n, c, h, w] - mean[n, c / D]) / sqrt(spread[n, c / D] + 1e-5);
}
"""

CASES = [
    Case(
        "upsample_x2_c19",
        UPSAMPLE,
        lambda logits, size: F.interpolate(logits, size, mode="bilinear"),
        lambda n, c, h, w: (normal(n, c, h, w), (2 * h, 2 * w)),
        (2, 19, 128, 256),
        (2, 5, 6, 9),
    ),
    Case(
        "bicubic_aa",
        ANTIALIASED,
        lambda image, size: F.interpolate(image, size, mode="bicubic", antialias=True),
        lambda h, w, *size: (normal(1, 3, h, w), size),
        (1080, 1920, 224, 398),
        (23, 31, 7, 6),
    ),
    Case(
        "reflect_pad",
        REFLECTION,
        lambda image, margin: F.pad(image, (margin,) * 4, "reflect"),
        lambda *shape: (normal(*shape), 3),
        (4, 64, 128, 128),
        (2, 3, 5, 9),
    ),
    Case(
        "blur",
        BLUR,
        blur,
        lambda h, w, taps: (normal(1, 3, h, w), torch.rand(taps).softmax(0)),
        (512, 512, 11),
        (9, 14, 5),
    ),
    Case(
        "depthwise_conv",
        DEPTHWISE,
        lambda x, w: F.conv2d(x, w[:, None], padding="same", groups=len(w)),
        lambda c, side, taps: (normal(4, c, side, side), normal(c, taps, taps)),
        (32, 56, 7),
        (3, 6, 3),
    ),
    Case(
        "deform_conv",
        DEFORMABLE,
        lambda features, offsets, gates, weights: deform_conv2d(features, offsets, weights, padding=1, mask=gates),
        deformable_inputs,
        (64, 64),
        (5, 7),
    ),
    Case(
        "group_norm",
        GROUP_NORM,
        F.group_norm,
        lambda c, side, groups: (normal(2, c, side, side), groups),
        (64, 64, 8),
        (6, 5, 2),
    ),
]
