"""The table that sets a group of cases, on OpenCL and on C, beside a peer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.case import Case, Cases, Options
from benchmarks.report import at_least, duration, header, rate, ratio, row

_C_TARGET = 0.9


@dataclass(frozen=True)
class Throughput:
    """A group whose speed should be `target` times the peer's, in each case or else in the mean."""

    cases: Cases
    peer: str
    target: float | None
    in_the_mean: bool = False

    def __call__(self, options: Options) -> Iterator[str]:
        cases = options.select(self.cases)
        if not cases:
            return
        yield header(
            *("work", self.peer, "opencl", "Gop/s", "speed / peer's", "target"),
            *("c", "Gop/s", "speed / opencl's", "target"),
        )
        speeds, c_speeds = [], []
        for name, make in cases.items():
            case = make()
            peer, opencl, c = _measure(case, options.rounds)
            speeds.append(peer / opencl)
            c_speeds.append(opencl / c)
            yield row(
                *(name, duration(peer), duration(opencl), rate(case.operations, opencl)),
                *_judged(speeds[-1], None if self.in_the_mean else self.target),
                *(duration(c), rate(case.operations, c)),
                *_judged(c_speeds[-1], None if self.in_the_mean else _C_TARGET),
            )
        if self.in_the_mean:
            yield row(
                *(f"geometric mean of {len(cases)}", "", "", ""),
                *_judged(geometric_mean(speeds), self.target),
                *("", ""),
                *_judged(geometric_mean(c_speeds), _C_TARGET),
            )


def _measure(case: Case, rounds: int) -> tuple[float, float, float]:
    sides = {"the peer": case.peer, "opencl": case.compiled("opencl"), "c": case.compiled("c")}
    times = case.measure(sides, rounds)
    return times["the peer"], times["opencl"], times["c"]


def _judged(speed: float, target: float | None) -> tuple[str, str]:
    return ratio(speed), "" if target is None else at_least(target, speed)
