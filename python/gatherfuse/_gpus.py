"""Which of torch's CUDA devices can run our kernels."""

from functools import cache

import torch

# The target of our PTX.
_LEAST_CAPABILITY = (7, 0)


@cache
def obstacle(index: int) -> str | None:
    """Why the GPU with this index cannot, if it cannot."""
    # ROCm's devices are also called cuda.
    if torch.version.hip is not None:
        return "this build of torch is for ROCm"
    try:
        major, minor = torch.cuda.get_device_capability(index)
    except (AssertionError, RuntimeError):
        # Only a fake tensor can be on a GPU that is not there, and it launches nothing.
        return None
    return f"it has compute capability {major}.{minor}" if (major, minor) < _LEAST_CAPABILITY else None


def require_kernels(index: int) -> None:
    if reason := obstacle(index):
        needed = "an NVIDIA GPU of compute capability {}.{} or later".format(*_LEAST_CAPABILITY)
        raise RuntimeError(f"gatherfuse cannot run on cuda:{index}: {reason}, and the kernels need {needed}")
