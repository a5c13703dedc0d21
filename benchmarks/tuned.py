"""Tuned programs, beside hand-tuned libraries and beside the default strategy.

A tuner's own figures would flatter it, so its result is timed afresh, like any other side.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from unittest.mock import patch

import explore
from benchmarks.case import Case, Cases, Options
from benchmarks.report import at_least, duration, header, ratio, row

_ROUNDS_FACTOR = 5
"""Gains of a few per cent need more turns to show than the other groups take."""


@contextmanager
def empty_store() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, LIFT_CACHE_DIR=folder):
        yield


def tuned(case: Case, budget: float, target: str = "opencl", **options: object) -> explore.Tuning:
    """From nothing: no earlier trial, and no near shape."""
    with empty_store():
        return explore.tune(case.program, *case.inputs, budget=budget, target=target, **options)


def choices(result: explore.Tuning) -> str:
    """Without the names of their loops."""
    return ", ".join(f"{k.rpartition(': ')[2]} = {value}" for k, value in result.choices.items())


def against_default(
    case: Case, result: explore.Tuning, rounds: int, **more: object
) -> dict[str, float]:
    sides = {"default": case.compiled("opencl"), "tuned": partial(result.best, *case.inputs)}
    return case.measure(sides | more, _ROUNDS_FACTOR * rounds)


@dataclass(frozen=True)
class Tuned:
    """With the multiples of the peer's speed that `each` case and the `mean` should reach."""

    cases: Cases
    peer: str
    each: float | None
    mean: float

    def __call__(self, options: Options) -> Iterator[str]:
        if not (cases := options.select(self.cases)):
            return
        yield header(
            "work", self.peer, "default", "tuned", "trials", "speed / peer's", "target", "choices"
        )
        speeds = []
        for name, make in cases.items():
            case = make()
            result = tuned(case, options.budget or 120)
            times = against_default(case, result, options.rounds, peer=case.peer)
            speeds.append(times["peer"] / times["tuned"])
            yield row(
                name,
                *(duration(times[side]) for side in ("peer", "default", "tuned")),
                *(str(len(result.trials)), ratio(speeds[-1])),
                at_least(self.each, speeds[-1]) if self.each else "",
                choices(result),
            )
        mean = geometric_mean(speeds)
        yield row(
            f"geometric mean of {len(cases)}", *[""] * 4, ratio(mean), at_least(self.mean, mean), ""
        )
