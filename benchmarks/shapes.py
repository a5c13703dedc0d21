"""Transpositions of extreme shapes, which suit no tile."""

from __future__ import annotations

from functools import partial

import lift
from benchmarks.case import Case, Cases, uniform
from benchmarks.throughput import Throughput

_SHAPES = ((65536, 2, 16), (1, 1, 1_000_000), (1, 2048, 2048))


def _transposed(shape: tuple[int, ...]) -> Case:
    xs = uniform(*shape)
    turned = xs.swapaxes(1, 2)
    return Case(lift.parse("xs >> Map(Transpose)"), (xs,), turned.copy, turned, xs.size)


CASES: Cases = {
    f"inner two of {'x'.join(map(str, shape))}": partial(_transposed, shape) for shape in _SHAPES
}

table = Throughput(CASES, "NumPy", each=1.0)
