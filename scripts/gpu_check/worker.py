"""Runs some cases of one kind in a process of their own, so that a fault or a hang costs no other rows.

python worker.py DEVICE KIND [NAME...]

With no name, it runs every case of `torch_cases`.
"""

import sys
from collections.abc import Callable

import torch

import detection_ops
import roi_align
from report import Row, brief
from torch_cases import CASES

KINDS: dict[str, Callable[[str, torch.device], None]] = {
    "workloads": roi_align.check,
    "deterministic": roi_align.time_deterministic,
    "detection": detection_ops.check,
    "torch": lambda name, device: Row(name, detail=CASES[name](device)).send(),
}


def main(device: str, kind: str, *names: str) -> None:
    for name in names or CASES:
        try:
            KINDS[kind](name, torch.device(device))
        except Exception as error:
            Row(name, "FAILED", brief(error)).send()


if __name__ == "__main__":
    main(*sys.argv[1:])
