"""Lift: functional array programs, turned into fast code by named, checked rewrites.

The names in `__all__` are the public interface; everything else may change.
"""

from lift import edition, strategies, vision  # noqa: F401 - `edition` notes the time, first of all
from lift.compiled import Compiled
from lift.ir.errors import LiftError, LiftWarning
from lift.nn.onnx import from_onnx
from lift.nn.quantize.quantized import quantize
from lift.program import Program, load, parse
from lift.runtime.opencl_queue import opencl_queue
from lift.streaming.stream import Stream

__all__ = [
    "Compiled",
    "LiftError",
    "LiftWarning",
    "Program",
    "Stream",
    "from_onnx",
    "load",
    "opencl_queue",
    "parse",
    "quantize",
    "strategies",
    "vision",
]


def load_ipython_extension(shell: object) -> None:
    """IPython calls this for `%load_ext lift`, which adds the `%%lift` cell."""
    from lift.display.magic import register

    register(shell)
