"""Checks of the Python package on one device. Each raises on failure, and returns a line that says what it saw."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product

import torch
import torchvision
from torch import Tensor

import gatherfuse
import mask_rcnn
from gatherfuse.ops import roi_align
from measures import MIB, distance, watch_memory
from workloads import ROI_ALIGN, RoiAlign

SMALL = RoiAlign((2, 40, 25, 31), 37, (8, 200), (7, 5), 1 / 8, 2, False)
PYRAMID = ("multi_scale_roi_align", "multi_scale_roi_align_backward")
REPORTED_FAILURES = {
    "one_box": ROI_ALIGN["one_box"],
    "yolo": ROI_ALIGN["yolo"],
    "mask_targets": ROI_ALIGN["mask_targets"],
    "1000_boxes": RoiAlign((1, 256, 200, 304), 1000, (32, 800), (7, 7), 1 / 4, 0, True),
}


def require(holds: object, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)


@contextmanager
def deterministic() -> Iterator[None]:
    before = torch.get_deterministic_debug_mode()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def tensors(workload: RoiAlign, device: torch.device, seed: int = 0) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in workload.arrays(seed)]


def both_ways(pool: Callable[..., Tensor], input: Tensor, rois: Tensor, grad: Tensor, *options: object) -> list[Tensor]:
    """The output and the input's gradient. The options are those after the output size."""
    input = input.detach().requires_grad_()
    output = pool(input, rois, tuple(grad.shape[2:]), *(options or (SMALL.spatial_scale,)))
    return [output.detach(), *torch.autograd.grad(output, input, grad)]


def are_equal(results: list[Tensor], expected: list[Tensor]) -> bool:
    return all(torch.equal(a, b) for a, b in zip(results, expected, strict=True))


def values(device: torch.device) -> str:
    """Against torchvision's CPU kernel, in every type, both layouts and each way of sampling."""
    tolerances = {torch.float32: 1e-5, torch.float64: 1e-12, torch.float16: 2**-10, torch.bfloat16: 2**-7}
    layouts = (torch.contiguous_format, torch.channels_last)
    worst = dict.fromkeys(tolerances, 0.0)
    for dtype, layout, ratio, aligned in product(tolerances, layouts, (2, -1), (False, True)):
        input, rois, grad = tensors(SMALL, device)
        wide, options = torch.promote_types(dtype, torch.float32), (SMALL.spatial_scale, ratio, aligned)
        args = (input.to(dtype, memory_format=layout), rois.to(wide), grad.to(dtype))
        results = both_ways(roi_align, *args, *options)
        require(are_equal(results, both_ways(roi_align, *args, *options)), f"two runs differ in {dtype}")
        input, rois, grad = (arg.to("cpu", wide) for arg in args)
        for result, oracle in zip(
            results, both_ways(torchvision.ops.roi_align, input, rois, grad, *options), strict=True
        ):
            error = distance(result, oracle)
            require(result.dtype == dtype and error <= tolerances[dtype], f"{dtype} {options} is off by {error:.1e}")
            worst[dtype] = max(worst[dtype], error)
    return "worst errors: " + ", ".join(f"{dtype} {error:.1e}" for dtype, error in worst.items())


def other_stream(device: torch.device) -> str:
    """The inputs are written late on a side stream, so a launch on any other stream would read zeros."""
    sources = tensors(SMALL, device)
    expected, late = both_ways(roi_align, *sources), [torch.zeros_like(source) for source in sources]
    torch.cuda.synchronize(device)
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        # This fills the allocator's cache for the stream, since a fresh allocation may wait for the device.
        both_ways(roi_align, *late)
        torch.cuda._sleep(1_000_000_000)
        for target, source in zip(late, sources, strict=True):
            target.copy_(source)
        results = both_ways(roi_align, *late)
        require(not stream.query(), "the calls waited for the stream")
    stream.synchronize()
    require(are_equal(results, expected), "the results differ from the default stream's")
    return "ordered on a side stream, without waiting for it"


def graph_capture(device: torch.device) -> str:
    held, graph = tensors(SMALL, device), torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        both_ways(roi_align, *held)
        with torch.cuda.graph(graph):
            results = both_ways(roi_align, *held)
        for seed in (1, 2):
            for target, source in zip(held, tensors(SMALL, device, seed), strict=True):
                target.copy_(source)
            graph.replay()
            require(are_equal(results, both_ways(roi_align, *held)), "a replay differs from a plain call")
    return "forward and backward replay on new data with a plain call's bits"


def bad_row(device: torch.device) -> str:
    """The CPU raises at once. A GPU gives zeros for the row, and raises once, later."""
    input, rois, _ = tensors(SMALL, device)
    expected, message = roi_align(input, rois, 7, SMALL.spatial_scale), ""
    rois[3, 0], expected[3] = 9, 0
    try:
        output = roi_align(input, rois, 7, SMALL.spatial_scale)
        require(torch.equal(output, expected), "the bad row is not zeros, or has changed another")
        gatherfuse.check(device)
    except ValueError as error:
        message = str(error)
    require(re.search("row 3 of `(boxes|rois)` has image index 9", message), f"the report is {message!r}")
    gatherfuse.check(device)
    return message


def repeatable_training(device: torch.device) -> str:
    size, proposals = (512, 256) if device.type == "cuda" else (64, 8)
    settings, before = mask_rcnn.Settings(device, 3, size, proposals), gatherfuse.stats()
    hashes = []
    with deterministic(), gatherfuse.patch():
        for _ in range(2):
            model = mask_rcnn.build_model(settings)
            losses = [list(step.values()) for step in mask_rcnn.train(model, settings)]
            require(torch.tensor(losses).isfinite().all(), f"the losses are {losses}")
            hashes.append(mask_rcnn.hash_weights(model))
    forward, backward = (gatherfuse.stats()[name] - before[name] for name in PYRAMID)
    require(forward and backward, "our kernels did not run")
    require(hashes[0] == hashes[1], f"the weights differ: {hashes}")
    return f"Mask R-CNN's weights are {hashes[0]} twice, after {forward} forward and {backward} backward launches"


def reported_memory_failures(device: torch.device) -> str:
    def excess_mib(workload: RoiAlign) -> float:
        input, rois, grad = tensors(workload, device)
        options = (workload.spatial_scale, workload.sampling_ratio, workload.aligned)
        peak = watch_memory(device)
        results = both_ways(torchvision.ops.roi_align, input, rois, grad, *options)
        return (peak() - sum(result.nbytes for result in results)) / MIB

    before = gatherfuse.stats()["roi_align_backward"]
    with deterministic(), gatherfuse.patch():
        excess = {name: excess_mib(workload) for name, workload in REPORTED_FAILURES.items()}
    line = "MiB beyond output + gradient: " + ", ".join(f"{name} {mib:.1f}" for name, mib in excess.items())
    require(gatherfuse.stats()["roi_align_backward"] == before + len(excess), "our kernels did not run")
    # Well under zero, the measurement has missed the results themselves.
    require(all(-8 < mib <= 32 for mib in excess.values()), line)
    return line


CASES: dict[str, Callable[[torch.device], str]] = {
    case.__name__: case
    for case in (values, other_stream, graph_capture, bad_row, repeatable_training, reported_memory_failures)
}
NEED_CUDA = ("other_stream", "graph_capture")
