"""Holds a call to CUDA's order of work: on a side stream, and in a captured graph."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .._private import keep_gpu_busy, tree_map_only
from .._workloads.case import Arguments, Side, tensors
from .._workloads.measures import are_identical
from .report import Row

# Some tens of milliseconds, which is far longer than a call takes to queue its launches.
DELAY_CYCLES = 50_000_000


def _overwrite(targets: Arguments, sources: Arguments) -> None:
    for target, source in zip(tensors(targets), tensors(sources), strict=True):
        target.detach().copy_(source.detach())


def check_ordering(ours: Side, stale: Arguments, expected: Sequence[Tensor], row: Row) -> None:
    """Each call is given tensors that hold the `stale` data until its stream reaches it."""
    held = tree_map_only(Tensor, lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad), stale)
    side, stream, graph = replace(ours, arguments=held), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # A first call waits for the device, as it uploads the incoming gradient and fills the allocator's cache.
        side.results()
        keep_gpu_busy(DELAY_CYCLES)
        _overwrite(held, ours.arguments)
        results = side.results()
    stream.synchronize()
    row.faults += ["other bits on a side stream"] * (not are_identical(results, expected))

    # A call that waits for the device raises here.
    _overwrite(held, stale)
    with torch.cuda.graph(graph, stream=stream):
        results = side.results()
    _overwrite(held, ours.arguments)
    graph.replay()
    row.faults += ["other bits from a graph's replay"] * (not are_identical(results, expected))
