"""Runs the mode that the first argument names, or else the table of every op."""

import sys
from importlib import import_module

# Each is imported only when it is asked for, since some need packages that the others do not.
MODES = {"peers": "field", "sweep": "sweep", "kernels": "kernel_table", "detectron2": "detectron"}

module = MODES[sys.argv.pop(1)] if sys.argv[1:] and sys.argv[1] in MODES else "table"
sys.exit(import_module(f"bench.{module}").main())
