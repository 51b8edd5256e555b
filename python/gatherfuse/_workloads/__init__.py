"""The named workloads of every op, which `python -m gatherfuse check` and the benchmark share.

A name that `gatherfuse bench` also has is the same shapes. Nothing here needs NumPy, and only stock needs torchvision.
"""

from . import detection, layers

CASES = detection.CASES | layers.CASES
