"""What Lift adds to the driver's own costs: in each call, and in compiling."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import pyopencl as cl

from benchmarks.case import Options, check
from benchmarks.products import gemm
from benchmarks.report import at_most, duration, header, ratio, row
from benchmarks.timing import Call, interleaved
from lift.runtime import devices

_MOST_PROCESSES = 3
_LONG_CHAIN, _SHORT_CHAIN = 1000, 100


def table(options: Options) -> Iterator[str]:
    rows = options.select(
        {
            "tiny call, against a bare launch and wait": (_tiny_call, 2),
            "compile gemm.lift, against the driver's build and first launch": (_compile_time, 2),
            f"compile a chain of {_LONG_CHAIN:,} stencils, against {_SHORT_CHAIN}": (_chains, 12),
        }
    )
    if rows:
        yield header("work", "ours", "peer", "time / peer's", "target")
    for name, (measure, target) in rows.items():
        ours, peer = measure(options.rounds)
        cost = ours / peer
        yield row(name, duration(ours), duration(peer), ratio(cost), at_most(target, cost))


def _tiny_call(rounds: int) -> tuple[float, float]:
    case = gemm(4, 4, 4)
    call = partial(case.program, *case.inputs)
    check("the tiny call", call(), case.truth)
    times = interleaved({"ours": call, "peer": _bare_launch()}, rounds)
    return times["ours"], times["peer"]


def _bare_launch() -> Call:
    """The least that a call could cost: one work-item, with its argument already on the device."""
    device = devices.opencl_device()
    source = "kernel void touch(global float *x) { x[0] = 1; }"
    kernel = cl.Kernel(cl.Program(device.context, source).build(), "touch")
    buffer = cl.Buffer(device.context, cl.mem_flags.WRITE_ONLY, size=4)

    def launch() -> None:
        kernel(device.queue, (1,), (1,), buffer).wait()

    launch()
    return launch


def _compile_time(rounds: int) -> tuple[float, float]:
    runs = [_in_new_process("cold_start") for _ in range(min(rounds, _MOST_PROCESSES))]
    return median(ours for ours, _ in runs), median(driver for _, driver in runs)


def _chains(_rounds: int) -> tuple[float, float]:
    """One run of each, since they last long enough to even out the noise."""
    (long,), (short,) = (_in_new_process("chain", str(n)) for n in (_LONG_CHAIN, _SHORT_CHAIN))
    return long, short


def _in_new_process(module: str, *arguments: str) -> list[float]:
    """The seconds that a module prints. This process has memoised the compiler's work."""
    with tempfile.TemporaryDirectory() as empty:
        caches = {"LIFT_CACHE_DIR": empty, "POCL_CACHE_DIR": empty, "PYOPENCL_NO_CACHE": "1"}
        output = subprocess.check_output(
            [sys.executable, "-m", f"benchmarks.{module}", *arguments],
            cwd=Path(__file__).parent.parent,
            env=os.environ | caches,
        )
    return [float(word) for word in output.split()]
