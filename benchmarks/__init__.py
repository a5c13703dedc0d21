"""Lift's speed beside the libraries that it is meant to match: `python -m benchmarks --help`."""

import os

# OpenBLAS reads these once, as NumPy is imported. They can pin it to another processor's kernels,
# and a slowed peer would flatter us.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
