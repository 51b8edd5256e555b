"""Threads, forks, memory and streams are torch's to decide."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.profiler import profile
from torch.testing import assert_close
from torch.utils.data import DataLoader

from gatherfuse import _fork, _launch
from gatherfuse.ops import roi_align
from support import counting, pooled_both_ways, scene


def large():
    return (*scene(200, (2, 64, 40, 50)), torch.randn(200, 64, 7, 7), 1.0)


def in_forked_worker(function):
    loader = DataLoader(
        [0], num_workers=1, multiprocessing_context="fork", collate_fn=lambda _: function(), timeout=120
    )
    return next(iter(loader))


def test_follows_torchs_thread_count_with_the_same_bits():
    input, rois, *_ = large()
    expected = roi_align(input, rois, 7).numpy().tobytes()

    def helpers_started():
        counts = []
        for threads in (1, 3):
            torch.set_num_threads(threads)
            before = len(os.listdir("/proc/self/task"))
            assert roi_align(input, rois, 7).numpy().tobytes() == expected
            counts.append(len(os.listdir("/proc/self/task")) - before)
        return counts

    # A forked worker starts with no pool.
    assert in_forked_worker(helpers_started) == [0, 2]


def test_python_runs_while_a_kernel_does():
    input, rois = scene(100, (1, 64, 100, 100))
    stop, native_calls = threading.Event(), []

    def watch(frame, event, function):
        if getattr(function, "__qualname__", None) == "Kernel.run":
            native_calls.append(event)

    def work():
        sys.setprofile(watch)
        while not stop.is_set():
            roi_align(input, rois, 7)

    def is_seen_inside():
        stop.wait(0.001)
        return native_calls[-1:] == ["c_call"]

    # With no forced switches, this thread runs only when the other gives up the GIL.
    interval, worker = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1000)
    worker.start()
    try:
        sightings = sum(is_seen_inside() for _ in range(200))
    finally:
        stop.set()
        worker.join()
        sys.setswitchinterval(interval)
    assert sightings > 0


def test_several_python_threads():
    problems = [large() for _ in range(4)]
    expected = [pooled_both_ways(roi_align, *problem) for problem in problems]
    with counting() as grown, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda problem: pooled_both_ways(roi_align, *problem), problems * 5))
    assert_close(results, expected * 5, rtol=0, atol=0)
    assert (grown["roi_align"], grown["roi_align_backward"]) == (20, 20)


def test_forking_while_another_thread_compiles():
    input, rois = scene()
    for box_dtype in (torch.int32, torch.int64, torch.uint8):
        for dtype in (torch.float16, torch.float32, torch.float64):
            args = (input.to(dtype), rois.abs().to(box_dtype), 3)
            with ThreadPoolExecutor(1) as pool:
                in_thread = pool.submit(roi_align, *args)
                in_worker = in_forked_worker(lambda args=args: roi_align(*args).tolist())
            assert in_worker == in_thread.result().tolist()


def test_a_fork_waits_for_a_running_call_and_holds_back_a_new_one():
    has_started, may_end, order = threading.Event(), threading.Event(), []

    def running():
        has_started.set()
        may_end.wait()
        order.append(_fork.call(str, "nested in the running call"))

    def fork():
        if (child := os.fork()) == 0:
            os._exit(len(order))
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    with ThreadPoolExecutor(3) as pool:
        pool.submit(_fork.call, running)
        has_started.wait()
        calls_before_the_fork = pool.submit(fork)
        while not _fork._is_forking:
            time.sleep(0.001)
        pool.submit(_fork.call, order.append, "new")
        time.sleep(0.05)
        may_end.set()
    assert (calls_before_the_fork.result(), order) == (1, ["nested in the running call", "new"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_memory_is_torchs_and_nothing_is_copied_or_filled(dtype):
    torch.use_deterministic_algorithms(True)
    input, rois, *_ = large()
    input = input.to(dtype)[:, :, 1:]
    with profile(profile_memory=True, record_shapes=True) as profiler, torch.autocast("cpu"):
        output = roi_align(input, rois, 7)
    events = profiler.profiler.kineto_results.events()
    sizes = [event.nbytes() for event in events if event.name() == "[memory]"]
    assert sizes == [output.nbytes, sizes[1], -sizes[1]], "the output, then the workspace, which is freed"
    assert all(event.shapes()[0] == [0] for event in events if event.name() in ("aten::copy_", "aten::fill_"))


@pytest.mark.parametrize(("shape", "strides"), [((2, 3), (3, 1)), ((), ()), ((4, 0), (1, 1))])
def test_the_way_to_make_a_tensor_on_a_gpu_fills_nothing(shape, strides):
    torch.use_deterministic_algorithms(True)
    with profile(record_shapes=True) as profiler:
        made = _launch.create_on(torch.device("cpu"), shape, strides, torch.float64)
    assert (made.shape, made.stride(), made.dtype) == (shape, strides, torch.float64)
    assert made.untyped_storage().nbytes() == made.nbytes
    assert all(event.input_shapes[0] == [0] for event in profiler.events() if event.name == "aten::fill_")


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs transparent huge pages")
def test_a_large_output_is_advised_to_use_huge_pages():
    output = roi_align(*scene(64, (1, 64, 8, 8)), 32)
    middle, flags, is_inside = output.data_ptr() + output.nbytes // 2, [], False
    for first, *rest in map(str.split, Path("/proc/self/smaps").read_text().splitlines()):
        if not first.endswith(":"):
            start, end = (int(bound, 16) for bound in first.split("-"))
            is_inside = start <= middle < end
        elif first == "VmFlags:" and is_inside:
            flags = rest
    assert "hg" in flags
