"""Which GPUs and calls get our kernels. The tensors are fake, and torch's answers about the GPU are mocked."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import torchvision
from torch._subclasses import FakeTensorMode

import gatherfuse
from gatherfuse import _eligible, _gpus, _launch, _native
from gatherfuse._registry import OPS
from samples import Recorder


@pytest.fixture
def gpu(monkeypatch):
    def pretend(capability, hip=None):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
        monkeypatch.setattr(torch.version, "hip", hip)

    _gpus.obstacle.cache_clear()
    yield pretend
    _gpus.obstacle.cache_clear()


def is_ours(name, device="cuda:0", requires_grad=False):
    with gatherfuse.patch(), FakeTensorMode():
        input, rois = torch.empty(1, 4, 8, 8, device=device), torch.empty(3, 5, device=device)
        # Autograd would ask a real GPU for its stream.
        with Recorder() as recorder, torch._C._AutoDispatchBelowAutograd():
            assert len(getattr(torchvision.ops, name)(input.requires_grad_(requires_grad), rois, 2)) == 3
    return bool(recorder.calls)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
@pytest.mark.parametrize(
    ("capability", "hip", "expected"),
    [((7, 0), None, True), ((12, 0), None, True), ((6, 1), None, False), ((9, 4), "7.0.0", False)],
)
def test_the_patch_takes_only_gpus_that_can_run_the_ptx(gpu, name, capability, hip, expected):
    gpu(capability, hip)
    assert is_ours(name) == expected


def test_each_gpu_is_judged_alone(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(6, 1), (8, 0)].__getitem__)
    with FakeTensorMode():
        tensors = [torch.empty(1, device=f"cuda:{index}") for index in (0, 1)]
    assert [_eligible.device_obstacle(tensor) for tensor in tensors] == ["it has compute capability 6.1", None]


@pytest.mark.parametrize(
    ("capability", "hip", "reason"), [((6, 1), None, "compute capability 6.1"), ((9, 4), "7.0.0", "for ROCm")]
)
def test_an_op_on_another_gpu_says_why_it_cannot_run(gpu, capability, hip, reason):
    gpu(capability, hip)
    boxes = SimpleNamespace(device=torch.device("cuda:0"))
    with pytest.raises(RuntimeError, match=f"cannot run on cuda:0: .*{reason}, and the kernels need an NVIDIA GPU"):
        _launch.launch(OPS["generalized_box_iou"], [boxes, boxes])


@pytest.mark.parametrize(("capability", "hip", "calls"), [((7, 0), None, 1), ((6, 1), None, 0), ((9, 4), "7.0.0", 0)])
def test_check_asks_the_driver_only_where_kernels_run(gpu, monkeypatch, capability, hip, calls):
    gpu(capability, hip)
    monkeypatch.setattr(_native, "check", check := Mock())
    gatherfuse.check("cuda:0")
    assert check.call_count == calls


@pytest.mark.parametrize("name", ["roi_pool", "ps_roi_align"])
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_a_call_that_needs_a_gradient_is_ours_on_a_gpu_in_either_mode(gpu, name, is_deterministic):
    gpu((9, 0))
    torch.use_deterministic_algorithms(is_deterministic)
    assert is_ours(name, requires_grad=True)
