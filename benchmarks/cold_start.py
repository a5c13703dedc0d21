"""Run in a new process with no caches: print our seconds and the driver's for a first product."""

from __future__ import annotations

import time

import lift
from benchmarks.case import EXAMPLES, check, operands, wide
from benchmarks.timing import seconds
from lift.runtime import devices

_SIDE = 1024


def main() -> None:
    a, b = operands((_SIDE, _SIDE), (_SIDE, _SIDE), terms=_SIDE)
    # Finding a device belongs to neither side; nor does the start of the driver's compiler, which
    # takes seconds, once in a process, and would flatter us.
    devices.opencl_device().build("kernel void start(global int *x) { x[0] = 1; }")

    start = time.perf_counter()
    program = lift.load(EXAMPLES / "gemm.lift")
    program.emit(a, b)
    emitted = time.perf_counter()
    kernel = program.compile(a, b, target="opencl")
    result = kernel(a, b)
    launched = time.perf_counter()

    # Only the runtime knows how to launch the source, so the driver's share is what is left after
    # taking away the product itself, and whatever work `compile` repeats from `emit`.
    repeated = seconds(lambda: program.emit(a, b)) + seconds(lambda: kernel(a, b))
    check("the first call", result, wide(a) @ wide(b).T)
    print(emitted - start, launched - emitted - repeated)


if __name__ == "__main__":
    main()
