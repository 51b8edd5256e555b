"""Drives roi_align through the native module's CUDA entry, on the stand-in driver. Prints JSON."""

import json
import sys
from array import array

import device
from device import DEVICE, call, counters, launch, native, stream


def upload(values, shape):
    return device.upload(native.dtypes().index("f32"), shape, array("f", values).tobytes())


def download(outputs):
    [block] = outputs
    return array("f", block.read()).tolist()


features, boxes, incoming = json.loads(sys.argv[2])
input, rois, grad = upload(features, [2, 3, 6, 7]), upload(boxes, [4, 5]), upload(incoming, [4, 3, 2, 2])
forward = next(kernel for kernel in native.library() if kernel.name == "roi_align")


def run(kernel, *tensors, budget=None, stream=stream.value):
    return launch(kernel, [*tensors, [2, 2], 1.0, -1, False], stream, budget)


def both_ways():
    return run(forward, input, rois), run(forward.backward(), grad, input, rois)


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
