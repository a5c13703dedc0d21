"""A stream's step, beside NumPy and beside a plain copy that moves as many bytes."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lift
from benchmarks.case import EXAMPLES, Options, WrongResultError, check, uniform
from benchmarks.report import at_least, duration, header, rate, ratio, row
from benchmarks.timing import interleaved
from examples.reference import background, truth
from lift.runtime.host import host_machine

_SHAPE = (1080, 1920, 3)


def table(options: Options) -> Iterator[str]:
    rows = options.select({f"background.lift 1080p, {name}": name for name in ("opencl", "c")})
    if rows:
        peers = "NumPy", "speed-up", "target", "GB/s", "a copy's GB/s", "share", "target"
        yield header("step", "ours", *peers)
    for name, target in rows.items():
        times, moved = _measure(target, options.rounds)
        ours, copy = times["ours"], min(times["copy"], times["parallel copy"])
        gain, share = times["NumPy"] / ours, copy / ours
        yield row(
            *(name, duration(ours), duration(times["NumPy"]), ratio(gain), at_least(5, gain)),
            *(rate(moved, ours), rate(moved, copy), ratio(share), at_least(0.7, share)),
        )


def _measure(target: str, rounds: int) -> tuple[dict[str, float], int]:
    """Each side's seconds, and the bytes that a step must read and write."""
    start, frame = uniform(*_SHAPE), uniform(*_SHAPE, seed=1)
    program = lift.load(EXAMPLES / "background.lift")
    if program.compile(start, frame, target=target, strategy="default").stats.kernels != 1:
        raise WrongResultError("the step is not one kernel")
    stream = program.stream(background=start, target=target, strategy="default")
    output = stream.step(frame)
    check(target, (stream.state["background"], output), truth("background", start, frame))

    moved, cores = 3 * frame.nbytes + output.nbytes, host_machine().cores
    source, copy = (np.ones(moved // 2, np.uint8) for _ in range(2))
    parts = np.array_split(copy, cores), np.array_split(source, cores)
    with ThreadPoolExecutor(cores) as pool:
        sides = {
            "ours": lambda: stream.step(frame),
            "NumPy": lambda: background(start, frame),
            "copy": lambda: np.copyto(copy, source),
            "parallel copy": lambda: list(pool.map(np.copyto, *parts)),
        }
        return interleaved(sides, rounds), moved
