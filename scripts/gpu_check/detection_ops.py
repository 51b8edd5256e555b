"""Each op besides roi_align on its workload: its values, its bits, its memory, and its time beside its peer."""

import torch

import gatherfuse
from detection import CASES
from measures import peak_mib
from report import EQUAL_RUNS, Row, brief
from timing import milliseconds
from torch_cases import are_equal


def check(name: str, device: torch.device) -> None:
    case = CASES[name]
    ours, peer = case.build(device)
    results = list(ours())
    # A case with no peer for its job is held to our own results on the CPU.
    on_cpu = case.build(torch.device("cpu"))
    is_right, nearness = case.compare(results, on_cpu[0 if case.tolerance is None else 1]())
    repeats = all(are_equal(list(ours()), results) for _ in range(EQUAL_RUNS))
    peak, held = peak_mib(ours, device)
    gatherfuse.check(device)
    limit = case.gpu_spare_mib if case.gpu_spare_mib and device.type == "cuda" else case.spare_mib
    bits = f"bits {'equal' if repeats else 'DIFFER'} over {EQUAL_RUNS} runs"
    detail = f"{nearness}, {bits}, {peak - held:.1f} MiB beyond the results (limit {limit})"
    passes = is_right and repeats and peak - held <= limit
    Row(name, "ok" if passes else "FAILED", detail, {"ours": milliseconds(ours, device)}).send()
    try:
        Row(name, "skipped", milliseconds={"peer": milliseconds(peer, device)}).send()
    except torch.OutOfMemoryError as error:
        Row(name, "skipped", f"the peer: {brief(error)}").send()
