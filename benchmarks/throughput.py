"""The table that sets a group of cases, on OpenCL and on C, beside a peer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.case import Case, Cases, Options
from benchmarks.report import at_least, duration, header, rate, ratio, row

_C_TARGET = 0.9


@dataclass(frozen=True)
class Throughput:
    """A group, with the multiples of the peer's speed that `each` case and the `mean` should reach.

    `rates` adds columns of Gop/s, for cases that count their operations.
    """

    cases: Cases
    peer: str
    each: float | Mapping[str, float] | None = None
    mean: float | None = None
    rates: bool = True
    with_c: bool = True

    def __call__(self, options: Options) -> Iterator[str]:
        cases = options.select(self.cases)
        if not cases:
            return
        rates = ["Gop/s"] if self.rates else []
        yield header(
            *("work", self.peer, "opencl", *rates, "speed / peer's", "target"),
            *("c", *rates, "speed / opencl's", "target") * self.with_c,
        )
        speeds, c_speeds = [], []
        for name, make in cases.items():
            case = make()
            sides = {target: case.compiled(target) for target in ["opencl", *["c"] * self.with_c]}
            peer, opencl, *c = case.measure(
                {"the peer": case.peer, **sides}, options.rounds
            ).values()
            speeds.append(peer / opencl)
            target = self.each[name] if isinstance(self.each, Mapping) else self.each
            cells = [name, duration(peer), *self._timed(case, opencl), *_judged(speeds[-1], target)]
            for seconds in c:
                c_speeds.append(opencl / seconds)
                cells += self._timed(case, seconds)
                cells += _judged(c_speeds[-1], _C_TARGET if self.mean is None else None)
            yield row(*cells)
        if self.mean is not None:
            untimed = [""] * (1 + len(rates))
            cells = [*untimed, *_judged(geometric_mean(speeds), self.mean)]
            if c_speeds:
                cells += [*untimed, *_judged(geometric_mean(c_speeds), _C_TARGET)]
            yield row(f"geometric mean of {len(cases)}", "", *cells)

    def _timed(self, case: Case, seconds: float) -> list[str]:
        if self.rates:
            return [duration(seconds), rate(case.operations, seconds)]
        return [duration(seconds)]


def _judged(speed: float, target: float | None) -> tuple[str, str]:
    return ratio(speed), "" if target is None else at_least(target, speed)
