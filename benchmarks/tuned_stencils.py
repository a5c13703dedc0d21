"""Image pipelines after tuning, beside Halide's autoscheduler."""

from benchmarks.stencils import CASES
from benchmarks.tuned import Tuned

table = Tuned(CASES, "Halide", each=0.9, mean=1.2)
