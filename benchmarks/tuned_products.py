"""Matrix products after tuning, beside OpenBLAS."""

from functools import partial

from benchmarks.products import gemm
from benchmarks.tuned import Tuned

_SHAPES = [
    *((n, n, n) for n in (256, 1024, 2048)),
    *((1000, 1013, 997), (64, 4096, 1024), (3136, 64, 576)),
]

CASES = {"gemm.lift {}x{}x{}".format(*shape): partial(gemm, *shape) for shape in _SHAPES}

table = Tuned(CASES, "NumPy", each=0.85, mean=1)
