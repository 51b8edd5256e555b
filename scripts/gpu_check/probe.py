"""Has the driver compile and run a tiny PTX kernel, without gatherfuse or torch. Prints the GPU and the driver."""

import ctypes
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

# With the header of our own modules.
PTX = b"""
.version 6.3
.target sm_70
.address_size 64

.visible .entry probe(.param .u64 target)
{
    .reg .b64 %address;
    .reg .b32 %answer;
    ld.param.u64 %address, [target];
    mov.b32 %answer, 42;
    st.global.b32 [%address], %answer;
    ret;
}
"""
JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE = 5, 6


def main() -> None:
    driver, log = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(4096)

    def call(name: str, *args: object) -> None:
        if code := getattr(driver, name)(*args):
            error = c_char_p()
            driver.cuGetErrorName(code, byref(error))
            sys.exit(f"error: {name} gives {(error.value or b'%d' % code).decode()} {log.value.decode()}")

    version, device, answer, name = c_int(), c_int(), c_int(), ctypes.create_string_buffer(256)
    context, module, function, address = c_void_p(), c_void_p(), c_void_p(), c_uint64()
    call("cuInit", 0)
    call("cuDriverGetVersion", byref(version))
    call("cuDeviceGet", byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    print(f"{name.value.decode()}, driver for CUDA {version.value // 1000}.{version.value % 1000 // 10}")
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    options = (c_int * 2)(JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE)
    call("cuModuleLoadDataEx", byref(module), PTX, 2, options, (c_void_p * 2)(ctypes.addressof(log), len(log) - 1))
    call("cuModuleGetFunction", byref(function), module, b"probe")
    call("cuMemAlloc_v2", byref(address), c_size_t(4))
    call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, None, (c_void_p * 1)(ctypes.addressof(address)), None)
    call("cuMemcpyDtoH_v2", byref(answer), address, c_size_t(4))
    if answer.value != 42:
        sys.exit(f"error: the kernel stored {answer.value}, not 42")


if __name__ == "__main__":
    main()
