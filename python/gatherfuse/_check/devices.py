"""Chooses a device, and says what it is."""

import argparse
import ctypes
import platform
import re
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch

from .. import _gpus


def parse(text: str) -> torch.device:
    """For argparse. Where torch can count the GPUs without opening one, this opens none."""
    if not (found := re.fullmatch(r"cpu|cuda(?::([0-9]+))?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no device: give cpu, cuda or cuda:N")
    if text == "cpu":
        return torch.device(text)
    index, count = int(found[1] or 0), torch.cuda.device_count()
    if index >= count:
        why = f"torch sees {count} GPUs" if torch.backends.cuda.is_built() else "this build of torch has no CUDA"
        raise argparse.ArgumentTypeError(f"there is no {text}: {why}")
    return torch.device("cuda", index)


def _first_match(file: str, pattern: str) -> str | None:
    found = re.search(pattern, Path(file).read_text()) if Path(file).exists() else None
    return found[1] if found else None


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"{package} (not installed by pip)" if find_spec(package) else f"no {package}"


def driver() -> str:
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    release = _first_match("/proc/driver/nvidia/version", r"( \d+\.[\d.]+) ") or ""
    return f"driver{release} for CUDA {version.value // 1000}.{version.value % 1000 // 10}"


def describe(device: torch.device) -> list[str]:
    """The hardware and the software. Raises for a GPU that cannot run our kernels."""
    if device.type == "cuda":
        _gpus.require_kernels(device.index)
        major, minor = torch.cuda.get_device_capability(device)
        hardware = [torch.cuda.get_device_name(device), f"compute capability {major}.{minor}", driver()]
    else:
        hardware = [_first_match("/proc/cpuinfo", r"model name\s*: (.*)") or platform.machine()]
    return [*hardware, *map(_version, ("gatherfuse", "torch", "torchvision"))]
