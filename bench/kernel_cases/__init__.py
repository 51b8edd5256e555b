"""Kernels as a user would first write them, with no thought for the compiler, each beside its PyTorch formula."""

from . import attention, audio, gallery, geometry, graphs, images, medical, physics, statistics
from .case import Case

FIELDS = (images, geometry, attention, graphs, audio, physics, medical, statistics, gallery)
CASES: dict[str, Case] = {case.name: case for field in FIELDS for case in field.CASES}
