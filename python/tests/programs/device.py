"""The preloaded stand-in driver, which torch cannot use, and the native module whose path is the first argument."""

import ctypes
import importlib.util
import math
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

native = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_native", sys.argv[1]))
native.__spec__.loader.exec_module(native)
driver = ctypes.CDLL("libcuda.so.1")
DEVICE = 1
BYTES = {name: 1 if name == "bool" else int(name.lstrip("bfiu")) // 8 for name in native.dtypes()}
COUNTERS = ["launches", "allocations", "copies", "memsets", "synchronisations", "module_loads"]


class Counters(ctypes.Structure):
    # The driver has more counters after these.
    _fields_ = [*((name, c_uint64) for name in COUNTERS), ("others", c_uint64 * 32)]


def call(name, *args):
    assert getattr(driver, name)(*args) == 0, name


class Block:
    """A row-major tensor that is its own storage. Its type is a code."""

    count = 0

    def __init__(self, dtype, shape):
        self.dtype, self.shape, self.address = dtype, shape, c_uint64()
        call("cuMemAlloc_v2", byref(self.address), c_size_t(max(self.nbytes(), 1)))
        Block.count += 1

    def stride(self):
        return [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    def untyped_storage(self):
        return self

    def nbytes(self):
        return math.prod(self.shape) * BYTES[native.dtypes()[self.dtype]]

    def data_ptr(self):
        return self.address.value

    def read(self):
        data = ctypes.create_string_buffer(self.nbytes())
        call("cuMemcpyDtoH_v2", data, self.address, c_size_t(self.nbytes()))
        return data.raw


def upload(dtype, shape, data):
    block = Block(dtype, shape)
    call("cuMemcpyHtoD_v2", block.address, data, c_size_t(len(data)))
    return block


def launch(kernel, args, on_stream, budget=None):
    codes = tuple(range(len(BYTES)))
    return kernel.run(args, codes, lambda shape, _strides, dtype: Block(dtype, shape), 1, (DEVICE, on_stream), budget)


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
