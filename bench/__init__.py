"""The benchmark, which `scripts/bench` runs. Its workloads and its timer are those of `python -m gatherfuse check`."""

import os

# By default idle OpenMP threads spin, which would take a core from the call timed next. Read when torch loads.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="0", KMP_BLOCKTIME="0")
