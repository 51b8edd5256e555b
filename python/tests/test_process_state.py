"""Calls under the state that a process or a thread may have: signals, and the floating-point mode."""

import subprocess
import sys

import pytest
import torch

from gatherfuse import ops

# Each would run for days, in another schedule.
ENDLESS = """
import signal, sys, torch, gatherfuse
from gatherfuse import ops

torch.set_num_threads(int(sys.argv[1]))
one, huge = torch.ones(1), 2**22
square, boxes = one.expand(huge, huge), torch.tensor([0.0, 0, 4, 4]).expand(huge, 4)
plane = one.expand(1, 32, 2**18, 2**18)
whole = torch.tensor([[0.0, 0, 0, 2**18, 2**18]]).expand(64, 5)
run = lambda text, *args: gatherfuse.compile(text)(*args)
calls = [
    lambda: run("fn f(x: f32[N]) -> f32[] { out = max(i => x[i]); }", one.expand(2**47)),
    lambda: run("fn f(x: f32[R, N]) -> f32[R] { out[r] = max(i => x[r, i]); }", square),
    lambda: run('fn f(x: f32[N]) -> f32[] { require[i](x[i] > 0, "no"); out = x[0]; }', one.expand(2**47)),
    lambda: ops.match_boxes(boxes, boxes, 0.7, 0.3, True),
    lambda: ops.roi_align(plane, whole, 1),
]
signal.signal(signal.SIGALRM, signal.default_int_handler)
for call in calls:
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        call()
    except KeyboardInterrupt:
        print("interrupted")

# A handler that returns lets the call go on.
seen = []
signal.signal(signal.SIGALRM, lambda *_: seen.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
total = run("fn f(x: f32[N]) -> i64[] { out = sum(i => x[i] as i64); }", one.expand(2**28))
signal.setitimer(signal.ITIMER_REAL, 0)
print(total.item() == 2**28, bool(seen))
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_a_signal_ends_a_long_call_if_its_handler_raises(threads):
    done = subprocess.run([sys.executable, "-c", ENDLESS, str(threads)], capture_output=True, text=True, timeout=300)
    assert done.stdout == "interrupted\n" * 5 + "True True\n", done.stderr


@pytest.mark.parametrize("threads", [1, 2])
def test_flushing_denormals_changes_no_bit_and_stays_on(threads):
    maps, rois = torch.full((1, 64, 64, 64), 1e-39), torch.tensor([0, 1.0, 2, 9, 11]).expand(600, 5)
    expected, before = ops.roi_align(maps, rois, 7, 1.0, 2).view(torch.int32), torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    try:
        found = ops.roi_align(maps, rois, 7, 1.0, 2).view(torch.int32)
        flushed = (maps[0, 0, 0, 0] * 2).view(torch.int32)
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
    assert expected.all() and torch.equal(found, expected)
    assert flushed == 0
