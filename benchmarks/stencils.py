"""Image pipelines, beside the same ones under Halide's autoscheduler."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

import lift
from benchmarks import halide_pipelines as pipelines
from benchmarks.case import EXAMPLES, PHOTOGRAPH, Case, Cases, uniform
from benchmarks.halide_pipelines import autoscheduled, direct, separated
from benchmarks.throughput import Throughput
from benchmarks.timing import Call, interleaved
from examples.reference import truth

_AMOUNT = 1.5
_MARGIN = 128
_TRIAL_ROUNDS = 3


def _fastest(spellings: Iterable[Call]) -> Call:
    """We may separate a stencil and the autoscheduler can't, so Halide gets its better spelling."""
    calls = {str(k): call for k, call in enumerate(spellings)}
    times = interleaved(calls, _TRIAL_ROUNDS)
    return calls[min(times, key=times.__getitem__)]


def _harris() -> Case:
    image = uniform(*PHOTOGRAPH)
    expected = truth("harris", image)
    spellings = [partial(pipelines.harris, correlate) for correlate in (direct, separated)]
    peer = _fastest(autoscheduled(each, image, expected.shape, _MARGIN) for each in spellings)
    return Case(lift.load(EXAMPLES / "harris.lift"), (image,), peer, expected)


def _blur() -> Case:
    image = uniform(*PHOTOGRAPH)
    spellings = [partial(pipelines.blur, correlate) for correlate in (direct, separated)]
    peer = _fastest(autoscheduled(each, image, PHOTOGRAPH) for each in spellings)
    return Case(lift.load(EXAMPLES / "blur.lift"), (image,), peer, truth("blur", image))


def _unsharp() -> Case:
    inputs = uniform(*PHOTOGRAPH), np.float32(_AMOUNT)
    peer = autoscheduled(partial(pipelines.unsharp, _AMOUNT), inputs[0], PHOTOGRAPH)
    return Case(lift.load(EXAMPLES / "unsharp.lift"), inputs, peer, truth("unsharp", *inputs))


def _jacobi() -> Case:
    grid = uniform(*PHOTOGRAPH)
    step = lift.load(EXAMPLES / "jacobi2d.lift", entry="step")
    peer = autoscheduled(pipelines.jacobi, grid, PHOTOGRAPH)
    return Case(step, (grid,), peer, truth("jacobi2d", grid, 1))


_SIZE = "{}x{}".format(*PHOTOGRAPH)

CASES: Cases = {
    f"harris.lift {_SIZE}": _harris,
    f"blur.lift {_SIZE}": _blur,
    f"unsharp.lift {_SIZE}": _unsharp,
    f"jacobi2d.lift {_SIZE}, one step": _jacobi,
}

table = Throughput(CASES, "Halide", each=0.8, mean=1, rates=False)
