"""Run in a new process: load a model, run it once, and print the peak memory in bytes.

The arguments are the side (`onnxruntime`, or one of our targets), the model, its input, and where
to save its result. Neither side imports the other.
"""

from __future__ import annotations

import resource
import sys
from pathlib import Path

import numpy as np


def _peak_bytes() -> int:
    """On Linux, `getrusage` would start from the memory of the process that made this one."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(status.read_text().split("VmHWM:")[1].split()[0]) << 10


def main() -> None:
    side, model, given, saved = sys.argv[1:]
    image = np.load(given)
    if side == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        (result,) = session.run(None, {session.get_inputs()[0].name: image})
    else:
        import lift

        result = lift.from_onnx(model).compile(image, target=side)(image)
    np.save(saved, result)
    print(_peak_bytes())


if __name__ == "__main__":
    main()
