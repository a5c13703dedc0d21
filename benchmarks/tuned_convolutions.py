"""The convolutions after tuning, beside onnxruntime."""

from benchmarks.convolutions import CASES
from benchmarks.tuned import Tuned

table = Tuned(CASES, "onnxruntime", each=None, mean=1)
