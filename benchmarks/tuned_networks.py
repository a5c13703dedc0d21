"""The networks after tuning, beside onnxruntime."""

from benchmarks.networks import CASES
from benchmarks.tuned import Tuned

table = Tuned(CASES, "onnxruntime", each=None, mean=0.8)
