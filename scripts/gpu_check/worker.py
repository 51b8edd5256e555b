"""Runs some cases of one part, and ends at the first that raises or hangs, which may have spoilt the GPU's context.

python worker.py DEVICE SECONDS [PART NAME...]

Each case has so many seconds. With no part, it lists the cases of all.
"""

import faulthandler
import json
import sys
from collections.abc import Callable, Iterable

import torch
import torchvision

import detection
import detection_ops
import launches
import roi_align
import torch_cases
from report import Row, brief
from workers import CASES, DONE
from workloads import ROI_ALIGN


def torch_case(name: str, device: torch.device) -> None:
    if name in torch_cases.NEED_CUDA and device.type != "cuda":
        Row(f"torch:{name}", "skipped", "it needs a GPU").send()
    else:
        Row(f"torch:{name}", detail=torch_cases.CASES[name](device)).send()


PARTS: dict[str, tuple[Iterable[str], Callable[[str, torch.device], None]]] = {
    "torch": (torch_cases.CASES, torch_case),
    "roi_align": (ROI_ALIGN, roi_align.check),
    "ops": (detection.CASES, detection_ops.check),
    "launches": ([*ROI_ALIGN, *detection.CASES], launches.time),
    "deterministic": (ROI_ALIGN, roi_align.time_deterministic),
}


def survey(device: torch.device) -> None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    Row("python", detail=f"torch {torch.__version__} and torchvision {torchvision.__version__} on {name}").send()
    print(CASES + json.dumps({part: list(names) for part, (names, _) in PARTS.items()}))


def run(device: torch.device, seconds: float, part: str, *names: str) -> None:
    for name in names:
        faulthandler.dump_traceback_later(seconds, exit=True)
        PARTS[part][1](name, device)
        if device.type == "cuda":
            # A fault shows at the next wait, which must not be the next case's.
            torch.cuda.synchronize(device)
        print(DONE + name, flush=True)
    faulthandler.cancel_dump_traceback_later()


def main(device: str, seconds: str, *words: str) -> None:
    faulthandler.enable()
    try:
        if words:
            run(torch.device(device), float(seconds), *words)
        else:
            survey(torch.device(device))
    except Exception as error:
        sys.exit(f"error: {brief(error)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
