"""`python -m gatherfuse`"""

import argparse
import sys

import torch

from . import _check
from ._check import devices, report

ABOUT = """Holds every op on one device to its own result on the CPU and to torch's or torchvision's, repeats it for
equal bits, tries it on a side stream and in a CUDA graph, and times it. The exit status is 1 if anything fails."""


def main() -> int:
    parser = argparse.ArgumentParser("python -m gatherfuse")
    check = parser.add_subparsers(required=True, dest="command").add_parser(
        "check", help="test every op on one device", description=ABOUT
    )
    check.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(_check.NAMES)}")
    check.add_argument("--device", type=devices.parse, help="cpu, cuda or cuda:N (default: cuda if there is one)")
    check.add_argument("--json", type=report.writable, metavar="FILE", help="also save the rows there")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in _check.NAMES]:
        check.error(f"nothing is named {unknown[0]}; --help lists the names")
    device = args.device or devices.parse("cuda" if torch.cuda.is_available() else "cpu")
    return _check.run(args.names or _check.NAMES, device, args.json)


if __name__ == "__main__":
    sys.exit(main())
