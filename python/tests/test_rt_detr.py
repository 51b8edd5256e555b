"""A small RT-DETR from transformers, with random weights, trains on our `grid_sample`."""

import re

import pytest
import torch

import gatherfuse
from gatherfuse._workloads.measures import distance
from support import counting

LAYERS, LEVELS, STEPS = 2, 3, 2


def train():
    """The losses, the first gradients of deformable attention's layers, the last weights and our launches."""
    # Only the worker that runs this test pays for the import.
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    torch.manual_seed(0)
    backbone = RTDetrResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4, out_indices=[2, 3, 4])
    widths = dict.fromkeys(("d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"), 32)
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[16, 24, 32],
        decoder_in_channels=[32] * LEVELS,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        decoder_layers=LAYERS,
        num_queries=20,
        num_denoising=10,
        num_labels=4,
        **widths,
    )
    model = RTDetrForObjectDetection(config).train()
    optimizer, images = torch.optim.SGD(model.parameters(), 1e-4), torch.rand(2, 3, 96, 128)
    labels = [{"class_labels": torch.randint(4, (count,)), "boxes": torch.rand(count, 4) / 2 + 0.2} for count in (2, 3)]
    layers = re.compile(r"encoder_attn\.(value_proj|sampling_offsets|attention_weights)\.weight")
    watched, losses, gradients = [part for name, part in model.named_parameters() if layers.search(name)], [], []
    with counting() as grown:
        for _ in range(STEPS):
            optimizer.zero_grad()
            losses.append(model(pixel_values=images, labels=labels).loss)
            losses[-1].backward()
            gradients.append([part.grad for part in watched])
            optimizer.step()
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    return [loss.item() for loss in losses], gradients[0], weights, grown


def test_stocks_loss_and_the_same_bits_twice():
    torch.use_deterministic_algorithms(True)
    stock_losses, stock_gradient, _, stock_launches = train()
    with gatherfuse.patch(grid_sample=True):
        (losses, gradient, weights, launches), (same_losses, _, same_weights, _) = train(), train()
    errors = [distance(*pair) for pair in zip(gradient, stock_gradient, strict=True)]
    print(f"losses {losses}, stock's {stock_losses}, gradients within {max(errors):.1e}")
    assert losses[0] == pytest.approx(stock_losses[0], rel=1e-5)
    assert len(errors) == 3 * LAYERS and all(error <= 1e-4 for error in errors), errors
    assert losses == same_losses and weights.numpy().tobytes() == same_weights.numpy().tobytes()
    assert not stock_launches
    assert launches["grid_sample"] == launches["grid_sample_backward"] == LAYERS * LEVELS * STEPS
