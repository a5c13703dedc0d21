"""Timing the sides of a comparison fairly, on a machine whose speed drifts."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from statistics import median

Call = Callable[[], object]

# The threads of OpenMP and of most peers spin after a call, on the next side's cores.
_PAUSE = 0.2
_BURST = 0.05


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def interleaved(sides: Mapping[str, Call], rounds: int, pause: float = _PAUSE) -> dict[str, float]:
    """Each side's median seconds a call. The sides take turns, so that drift touches all alike."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, call in sides.items():
            time.sleep(pause)
            times[name].append(_burst(call))
    return {name: median(each) for name, each in times.items()}


def _burst(call: Call) -> float:
    """The median of several calls, since the first must wake the threads; a slow call runs once."""
    deadline = time.perf_counter() + _BURST
    times = [seconds(call)]
    while time.perf_counter() < deadline:
        times.append(seconds(call))
    return median(times)
