"""`audit()` names what would keep a step from repeating on CUDA, and where it is."""

import inspect

import pytest
import torch
import torchvision
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F

import gatherfuse
from gatherfuse import _torch
from layers import IMAGE, LAYERS
from support import counting, deterministic, scene


@pytest.fixture(autouse=True)
def _cublas(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def audited(step):
    with gatherfuse.audit(quiet=True) as report:
        step()
    return report


def summary(report):
    return [(finding.kind, finding.name) for finding in report.findings]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(number for number, line in enumerate(lines) if text in line)}"


def step():
    input = torch.randn(IMAGE, requires_grad=True)
    for _ in range(2):
        resized = F.interpolate(input, 5, mode="bilinear")
        pooled = torch.nn.AdaptiveAvgPool2d(3)(resized)
    pooled.sum().backward()


def test_it_gives_the_line_of_each_forward(capsys):
    torch.use_deterministic_algorithms(True)
    with gatherfuse.audit() as report:
        step()
    assert [(finding.kind, finding.name, finding.line) for finding in report.findings] == [
        ("decomposes", "torch.nn.functional.interpolate", line_of(step, "interpolate")),
        ("raises", "aten::_adaptive_avg_pool2d_backward", line_of(step, "AdaptiveAvgPool2d")),
    ]
    assert not report.is_clean
    printed = capsys.readouterr().err
    assert printed == f"{report}\n" and line_of(step, "interpolate") in printed and "patch() is not in force" in printed


@pytest.mark.parametrize("name", sorted(LAYERS))
def test_each_layer_is_found_until_it_is_patched(name):
    _, shape, function = LAYERS[name]

    def step():
        function(torch.randn(shape, requires_grad=True)).sum().backward()

    with deterministic():
        assert audited(step).findings == []
    torch.use_deterministic_algorithms(True)
    [finding] = audited(step).findings
    assert finding.kind in ("raises", "decomposes")


@pytest.mark.parametrize("name", ["bilinear", "replication_pad2d"])
def test_a_subclass_or_a_mode_leaves_a_patched_step_clean(name):
    _, shape, function = LAYERS[name]
    subclass = type("Subclass", (torch.Tensor,), {})
    with deterministic():
        assert audited(lambda: function(torch.randn(shape).as_subclass(subclass))).findings == []
        with torch.device("cpu"):
            assert audited(lambda: function(torch.randn(shape))).findings == []


@pytest.mark.parametrize("name", ["replication_pad2d", "cross_entropy"])
def test_inference_mode_hides_nothing(name):
    _, shape, function = LAYERS[name]
    torch.use_deterministic_algorithms(True)
    with torch.inference_mode():
        assert not audited(lambda: function(torch.randn(shape))).is_clean


def test_any_op_in_a_backward_has_the_line_of_its_forward():
    def step():
        taken = torch.ones(3, requires_grad=True).take(torch.tensor([1, 1]))
        taken.sum().backward()

    with deterministic():
        [finding] = audited(step).findings
    assert (finding.name, finding.line) == ("aten::put", line_of(step, ".take("))


def test_a_forward_alone_raises_nothing():
    torch.use_deterministic_algorithms(True)
    assert audited(lambda: F.adaptive_avg_pool2d(torch.randn(IMAGE, requires_grad=True), 3)).is_clean


def test_what_the_patch_does_not_cover_is_reported_and_does_not_raise():
    def step():
        values = torch.randn(9)
        values.median(), values.histc(), values.median(0)
        values.scatter(0, torch.tensor([1]), values, reduce="multiply")
        values.put_(torch.tensor([1]), torch.tensor([2.0]))

    with deterministic():
        report = audited(step)
        assert not torch.is_deterministic_algorithms_warn_only_enabled()
    assert summary(report) == [("raises", f"aten::{name}") for name in ("histc", "median", "scatter", "put")]
    assert {finding.reason for finding in report.findings} == {"the patch does not cover it"}


def test_a_decomposition_on_cuda_is_found():
    torch.use_deterministic_algorithms(True)
    with FakeTensorMode():
        input = torch.empty(IMAGE, device="cuda")
        report = audited(lambda: F.pad(input, [1] * 4, "replicate"))
    assert summary(report) == [("decomposes", "torch.nn.functional.pad")]


def test_calls_left_to_stock_have_their_reasons():
    def step():
        torchvision.ops.box_iou(*[torch.ones(2, 4, dtype=torch.int64)] * 2)
        rpn.assign_targets_to_anchors([torch.ones(2, 4)], [{"boxes": torch.ones(0, 4)}])

    rpn = torchvision.models.detection.rpn.RegionProposalNetwork(None, None, 0.7, 0.3, 8, 0.5, {}, {}, 0.7)
    rpn.box_similarity = lambda *boxes: None
    with deterministic():
        report = audited(step)
    first, second = report.findings
    assert report.is_clean
    assert (first.kind, first.name, first.line) == ("stock", "torchvision.ops.boxes.box_iou", line_of(step, "box_iou"))
    assert "types" in first.reason
    assert second.name.endswith("assign_targets_to_anchors") and "your own" in second.reason


def test_a_library_s_line_comes_with_the_user_s():
    def step():
        torchvision.ops.RoIAlign(2, 1.0, 2)(input.requires_grad_(), rois).sum().backward()

    input, rois = scene()
    torch.use_deterministic_algorithms(True)
    [finding] = audited(step).findings
    assert (finding.kind, finding.line) == ("decomposes", line_of(step, "RoIAlign"))
    assert "roi_align.py" in finding.inner_line


def test_settings(monkeypatch):
    def convolve():
        with torch.backends.cudnn.flags(benchmark=True):
            F.conv2d(torch.ones(1, 1, 2, 2), torch.ones(1, 1, 1, 1))

    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":0:0")
    names = ["torch.use_deterministic_algorithms", "torch.backends.cudnn.benchmark", "CUBLAS_WORKSPACE_CONFIG"]
    assert summary(audited(convolve)) == [("setting", name) for name in names]
    torch.use_deterministic_algorithms(True, warn_only=True)
    assert "warn_only" in audited(lambda: None).findings[0].reason


def test_outside_deterministic_mode_it_says_why_the_patch_did_nothing(patched):
    report = audited(step)
    assert ("raises", "aten::_adaptive_avg_pool2d_backward") in summary(report)
    assert {finding.reason for finding in report.findings if finding.kind != "setting"} == {"deterministic mode is off"}


def test_it_looks_into_a_compiled_model_and_changes_no_bit():
    def gradient():
        return torch.autograd.grad(model(input).square().sum(), input)[0]

    model, input = torch.compile(LAYERS["area"][2], backend="aot_eager"), torch.randn(IMAGE, requires_grad=True)
    torch.use_deterministic_algorithms(True)
    expected = gradient()
    with gatherfuse.audit(quiet=True) as report:
        assert torch.equal(gradient(), expected)
    assert summary(report) == [("raises", "aten::_adaptive_avg_pool2d_backward")]
    assert not torch.is_anomaly_enabled()


def test_every_function_and_op_is_as_expected_in_this_torch():
    with gatherfuse.patch(grid_sample=True):
        assert {change.name: change.obstacle for change in gatherfuse._patch.held() if change.obstacle} == {}


def test_a_function_with_other_parameters_stays_stock(monkeypatch):
    module = torchvision.ops.boxes
    monkeypatch.setattr(module, "box_iou", None)
    exec("def box_iou(boxes1, boxes2, fmt='xyxy', *, eps=0): return 'stock'", vars(module))
    with deterministic(), counting() as grown:
        assert module.box_iou(torch.ones(1, 4), torch.ones(1, 4)) == "stock"
        torchvision.ops.roi_align(*scene(), 2)
        [finding] = audited(lambda: None).findings
    assert (finding.kind, finding.name) == ("stock", "torchvision.ops.boxes.box_iou")
    assert "(boxes1, boxes2, fmt, *, eps)" in finding.reason
    assert grown["roi_align"] == 1


@pytest.mark.parametrize(("name", "params"), [("aten::gone", None), (None, "grad_output, self, more")])
def test_an_op_that_has_changed_stays_stock(name, params, monkeypatch):
    [change] = [change for change in _torch.CHANGES if change.name == "aten::_adaptive_avg_pool2d_backward"]
    monkeypatch.setattr(change, *(("name", name) if name else ("_params", params)))
    with deterministic():
        assert summary(audited(step)) == [("raises", "aten::_adaptive_avg_pool2d_backward"), ("stock", change.name)]


def test_a_function_that_dynamo_cannot_be_told_of_stays_stock(monkeypatch):
    monkeypatch.delattr(torch._dynamo.trace_rules, "get_torch_obj_rule_map")
    with deterministic():
        assert ("stock", "torch.nn.functional.pad") in summary(audited(lambda: None))
        assert not hasattr(F.pad, "__wrapped__")


def test_a_patch_that_fails_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(_torch.CHANGES[-1], "apply", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        gatherfuse.patch()
    assert gatherfuse._patch.held() == [] and not hasattr(F.pad, "__wrapped__")
