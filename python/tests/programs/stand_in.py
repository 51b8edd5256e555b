"""Drives the native module's CUDA entry on the preloaded stand-in driver, which torch cannot use. Prints JSON."""

import ctypes
import importlib.util
import json
import math
import sys
from ctypes import byref, c_float, c_size_t, c_uint64, c_void_p

native = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_native", sys.argv[1]))
native.__spec__.loader.exec_module(native)
driver = ctypes.CDLL("libcuda.so")
DEVICE, F32 = 1, native.dtypes().index("f32")
COUNTERS = ["launches", "allocations", "copies", "memsets", "synchronisations", "module_loads"]


class Counters(ctypes.Structure):
    # The driver has more counters after these.
    _fields_ = [*((name, c_uint64) for name in COUNTERS), ("others", c_uint64 * 32)]


def call(name, *args):
    assert getattr(driver, name)(*args) == 0, name


class Block:
    count = 0

    def __init__(self, size):
        self.address = c_uint64()
        call("cuMemAlloc_v2", byref(self.address), c_size_t(size))
        Block.count += 1

    def data_ptr(self):
        return self.address.value


def upload(values, shape):
    data, block = (c_float * len(values))(*values), Block(4 * len(values))
    call("cuMemcpyHtoD_v2", block.address, data, c_size_t(4 * len(values)))
    return F32, shape, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))], block.data_ptr()


def download(outputs):
    [(block, _, shape)] = outputs
    data = (c_float * math.prod(shape))()
    call("cuMemcpyDtoH_v2", data, block.address, c_size_t(4 * len(data)))
    return list(data)


def counters():
    """Without the allocations that were made here."""
    driver.gatherfuse_stand_in_counters.restype = Counters
    now = driver.gatherfuse_stand_in_counters()
    return {name: getattr(now, name) for name in COUNTERS} | {"allocations": now.allocations - Block.count}


context, stream = c_void_p(), c_void_p()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", byref(context), DEVICE)
call("cuCtxSetCurrent", context)
call("cuStreamCreate", byref(stream), 0)

features, boxes, incoming = json.loads(sys.argv[2])
input, rois, grad = upload(features, [2, 3, 6, 7]), upload(boxes, [4, 5]), upload(incoming, [4, 3, 2, 2])
forward = next(kernel for kernel in native.library() if kernel.name == "roi_align")


def run(kernel, *tensors, budget=None, stream=stream.value):
    return kernel.run([*tensors, [2, 2], 1.0, -1, False], Block, 1, (DEVICE, stream), budget)


def both_ways():
    return run(forward, input, rois), run(forward.backward(), grad, input[:2], rois)


both_ways()
before = counters()
output, gradient = both_ways()
seen = {"driver_calls": {name: count - before[name] for name, count in counters().items()}, "reports": []}
seen |= {"output": download(output), "gradient": download(gradient)}
seen["unfused"] = download(run(forward, input, rois, budget=2**20))

seen["bad_row"] = download(run(forward, input, upload([5, *boxes[1:]], [4, 5])))
for _ in range(2):
    try:
        native.check(DEVICE)
    except ValueError as error:
        seen["reports"].append(str(error))

# A launch on a stream that is gone fails, so the stream that we pass is the one that is used.
call("cuStreamDestroy_v2", stream)
try:
    run(forward, input, rois)
except RuntimeError as error:
    seen["bad_stream"] = str(error)
print(json.dumps(seen))
