"""Farnebäck's optical flow at 640x480, beside OpenCV's. Each call expands both frames."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import lift
from benchmarks.case import EXAMPLES, Options, WrongResultError
from benchmarks.report import at_least, duration, header, ratio, row
from benchmarks.timing import interleaved
from tests import moving

_SHIFT = (6.4, -4.7)
_MAX_ERROR = 0.05
"""In pixels."""


def table(options: Options) -> Iterator[str]:
    rows = options.select({f"flow.lift 640x480, {name}": name for name in ("opencl", "c")})
    if rows:
        errors = "our error, pixels", "OpenCV's"
        yield header("flow", "ours", "OpenCV", "speed-up", "target", *errors, "ready in")
    for name, target in rows.items():
        yield row(name, *_measure(target, options.rounds))


def _measure(target: str, rounds: int) -> Iterator[str]:
    pair = tuple(moving.frames(480, 640, _SHIFT))
    start = time.perf_counter()
    program = lift.load(EXAMPLES / "streams" / "flow.lift", entry="flow")
    ours = partial(program.compile(*pair, target=target, strategy="default"), *pair)
    ours()
    wait = time.perf_counter() - start

    sides = {target: ours, "OpenCV": partial(moving.opencv_flow, *pair)}
    errors = {name: moving.error(call(), _SHIFT) for name, call in sides.items()}
    for name, error in errors.items():
        if not error <= _MAX_ERROR:
            raise WrongResultError(f"the flow of {name} is {error:.3g} pixels from the truth")
    times = interleaved(sides, rounds)
    gain = times["OpenCV"] / times[target]
    yield from (*map(duration, times.values()), ratio(gain), at_least(1, gain))
    yield from (f"{error:.4f}" for error in errors.values())
    yield duration(wait)
