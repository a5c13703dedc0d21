"""The course's matrix product, scheduled by hand: what does each idea gain?"""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.case import Options
from benchmarks.products import gemm
from docs.course import ladder

_SIDE = 1024


def table(options: Options) -> Iterator[str]:
    """Each gain is over the row before, so choosing any step gives them all."""
    lanes = ladder.native_lanes()
    if not options.select(ladder.steps(lanes)):
        return
    case = gemm(_SIDE, _SIDE, _SIDE)
    sides = ladder.contenders(*case.inputs, lanes, "opencl")
    yield from ladder.table(case.measure(sides, options.rounds), _SIDE)
