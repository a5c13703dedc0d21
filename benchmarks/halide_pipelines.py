"""The stencil examples in Halide, and their scheduling by its Adams2019 autoscheduler."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache, reduce
from operator import add
from pathlib import Path

import halide as hl
import numpy as np

from benchmarks.case import Array
from benchmarks.timing import Call
from examples.reference import BINOMIAL, GAUSSIAN

Correlate = Callable[[hl.Func, Sequence[float], Sequence[float]], hl.Func]
Pipeline = Callable[[hl.ImageParam], hl.Func]

x, y = hl.Var("x"), hl.Var("y")


def direct(image: hl.Func, down: Sequence[float], across: Sequence[float]) -> hl.Func:
    """The correlation with `outer(down, across)`, centred, as one stage."""
    taps = [
        hl.f32(float(a * b)) * image[x + j, y + i]
        for i, a in enumerate(down, -(len(down) // 2))
        for j, b in enumerate(across, -(len(across) // 2))
        if a * b != 0
    ]
    return _stage(reduce(add, taps))


def separated(image: hl.Func, down: Sequence[float], across: Sequence[float]) -> hl.Func:
    """The same correlation, as a stage for each direction."""
    return direct(direct(image, down, [1]), [1], across)


def blur(correlate: Correlate, image: hl.ImageParam) -> hl.Func:
    return correlate(hl.BoundaryConditions.repeat_edge(image), BINOMIAL, BINOMIAL)


def harris(correlate: Correlate, image: hl.ImageParam) -> hl.Func:
    inner = _stage(image[x + 2, y + 2])
    smooth, slope, box = [1, 2, 1], [-1, 0, 1], [1, 1, 1]
    gx, gy = correlate(inner, smooth, slope)[x, y], correlate(inner, slope, smooth)[x, y]
    xx, yy, xy = (correlate(_stage(e), box, box)[x, y] for e in (gx * gx, gy * gy, gx * gy))
    return _stage(xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))


def unsharp(amount: float, image: hl.ImageParam) -> hl.Func:
    blurred = separated(hl.BoundaryConditions.repeat_edge(image), GAUSSIAN, GAUSSIAN)
    return _stage(image[x, y] + hl.f32(amount) * (image[x, y] - blurred[x, y]))


def jacobi(image: hl.ImageParam) -> hl.Func:
    g = hl.BoundaryConditions.repeat_edge(image)
    return _stage(hl.f32(0.2) * (g[x, y - 1] + g[x - 1, y] + g[x, y] + g[x + 1, y] + g[x, y + 1]))


def autoscheduled(
    pipeline: Pipeline, image: Array, shape: tuple[int, int], margin: int = 0
) -> Call:
    """A call that gives a new array of `shape`. Like us, Halide compiles for the exact sizes.

    The autoscheduler rounds its tiles up, so a pipeline with no boundary condition may read past
    its input. It is given a copy with a `margin`, which is made once and not timed.
    """
    _load_autoscheduler()
    padded = np.pad(image, margin)
    source = hl.Buffer(padded)
    source.set_min([-margin, -margin])
    parameter = hl.ImageParam(hl.Float(32), 2)
    output = pipeline(parameter)
    _fix_layout(parameter, -margin, *padded.shape)
    _fix_layout(output.output_buffer(), 0, *shape)
    parameter.set_estimates([(0, extent) for extent in reversed(image.shape)])
    output.set_estimates([(0, extent) for extent in reversed(shape)])

    target, scheduled = hl.get_host_target(), hl.Pipeline(output)
    settings = hl.AutoschedulerParams("Adams2019", {"parallelism": str(os.cpu_count())})
    scheduled.apply_autoscheduler(target, settings)
    kernel = scheduled.compile_to_callable([parameter], target)

    def call() -> Array:
        result = np.empty(shape, np.float32)
        kernel(source, result)
        return result

    return call


def _fix_layout(buffer: hl.OutputImageParam, start: int, height: int, width: int) -> None:
    buffer.dim(0).set_bounds(start, width)
    buffer.dim(1).set_bounds(start, height).set_stride(width)


@cache
def _load_autoscheduler() -> None:
    hl.load_plugin(str(next(Path(hl.__file__).parent.rglob("*autoschedule_adams2019.*"))))


def _stage(value: hl.Expr) -> hl.Func:
    stage = hl.Func()
    stage[x, y] = value
    return stage
