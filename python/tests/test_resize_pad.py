"""`resize_pad` beside `interpolate`, and the DETR example."""

import random
import re
from itertools import islice

import pytest
import torch
from torch.testing import assert_close

import detr_batches
from gatherfuse._workloads import peers
from gatherfuse._workloads.measures import distance
from gatherfuse.ops import resize_pad
from support import gradients

SHAPES, SIZES = [(20, 31), (45, 12), (1, 1), (9, 9)], [(33, 50), (17, 5), (4, 6), (9, 9)]
MEAN, STD = (120, 110.5, 100), (60, 55.5, 50)


def images(dtype):
    # As a decoder gives them, with the channels last.
    return [torch.randint(256, (*shape, 3)).permute(2, 0, 1).to(dtype) for shape in SHAPES]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_batch_and_its_mask(dtype):
    args = (images(dtype), SIZES, MEAN, STD)
    (batch, mask), (expected, expected_mask) = resize_pad(*args), peers.resize_pad(*args, (33, 50))
    assert (batch.shape, batch.dtype) == (expected.shape, expected.dtype)
    assert distance(batch, expected) <= (1e-12 if dtype == torch.float64 else 1e-5)
    assert_close(mask, expected_mask)
    assert not (batch * mask[:, None]).any()


@pytest.mark.parametrize(
    ("options", "canvas"),
    [
        ({"size_divisible": 32}, (64, 64)),
        ({"size_divisible": 11}, (33, 55)),
        ({"pad_to": (33, 70)}, (33, 70)),
        ({"pad_to": 51}, (51, 51)),
        ({"pad_to": (33, 70), "size_divisible": 8}, (40, 72)),
    ],
)
def test_the_canvas(options, canvas):
    args = (images(torch.float64), SIZES, MEAN, STD)
    assert_close(resize_pad(*args, **options), peers.resize_pad(*args, canvas))


def test_every_image_gets_a_gradient():
    given = images(torch.float64)
    ours = gradients(lambda images: resize_pad(images, SIZES, MEAN, STD, pad_to=60)[0], given)
    assert_close(ours, gradients(lambda images: peers.resize_pad(images, SIZES, MEAN, STD, (60, 60))[0], given))


def test_sizes_and_statistics_may_be_tensors():
    given = images(torch.uint8)
    as_tensors = resize_pad(given, *map(torch.tensor, (SIZES, MEAN, STD)), size_divisible=4)
    assert_close(as_tensors, resize_pad(given, SIZES, MEAN, STD, size_divisible=4), rtol=0, atol=0)


def test_the_example_groups_every_sample_and_would_pad_more_without():
    samples = list(islice(detr_batches.augmented(random.Random(0)), 41))
    groups = list(detr_batches.by_orientation(samples, 2))
    assert sorted(id(sample) for group, _ in groups for sample in group) == sorted(map(id, samples))
    assert {canvas for _, canvas in groups} == {(800, 1333), (1333, 800)}
    assert all(height <= canvas[0] and width <= canvas[1] for group, canvas in groups for _, (height, width) in group)
    tallest, widest = (max(samples, key=lambda sample, axis=axis: sample.size[axis]) for axis in (0, 1))
    assert detr_batches.collate([tallest, widest], None, torch.device("cpu"))[1][0].numel() > 800 * 1333


def test_the_example_meets_its_planned_worst_batch_on_the_first_step(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["detr_batches.py", "--steps", "4"])
    detr_batches.main()
    mixed, grouped, *steps = map(int, re.findall(r"takes (\d+) bytes", capsys.readouterr().out))
    assert steps == [grouped] * 4
    assert (mixed, grouped) == (2 * 13 * 1333 * 1333, 2 * 13 * 800 * 1333)
