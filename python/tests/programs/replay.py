"""Runs pickled calls on the stand-in driver, and puts their outputs in the same file.

The kernels are the library's, or those of a source text that follows the file's path.
"""

import pickle
import sys
from pathlib import Path

from device import DEVICE, counters, launch, native, stream, upload

FORWARDS = native.compile(sys.argv[3]) if sys.argv[3:] else native.library()
KERNELS = {kernel.name: kernel for kernel in FORWARDS}


def on_device(arg):
    if isinstance(arg, dict):
        return upload(**arg)
    return [on_device(part) for part in arg] if isinstance(arg, list) else arg


def run(name, is_keeping, wanted, args):
    """A backward that gives only some of the gradients has their positions in `wanted`."""
    kernel = KERNELS[name.removesuffix("_backward")]
    kernel = kernel.keeping() if is_keeping else kernel
    if name.endswith("_backward"):
        kernel = kernel.backward_for(wanted or kernel.differentiable)
    args, before = on_device(args), counters()
    outputs = launch(kernel, args, stream.value)
    grown = {counter for counter, count in counters().items() if count > before[counter]}
    # Loading a module may allocate the word in which bad rows are reported.
    allowed = {"launches", "module_loads", "allocations"} if "module_loads" in grown else {"launches"}
    assert grown <= allowed, f"{name} made {grown}"
    native.check(DEVICE)
    return [(block.read(), block.dtype, block.shape) for block in outputs]


file = Path(sys.argv[2])
file.write_bytes(pickle.dumps([run(*call) for call in pickle.loads(file.read_bytes())]))
