"""Work that reads each element once, so that memory sets its speed."""

from __future__ import annotations

import numpy as np

import lift
from benchmarks.case import Case, Cases, operands, wide
from benchmarks.throughput import Throughput

_SIDE = 4096
_LENGTH = 16_000_000


def _matrix_vector() -> Case:
    a, x = operands((_SIDE, _SIDE), (_SIDE,), terms=_SIDE)
    program = lift.parse("def mv(A: [M][K]Float32, x: [K]Float32) = MVMul(A, x)")
    return Case(program, (a, x), lambda: a @ x, wide(a) @ wide(x), 2 * a.size)


def _dot() -> Case:
    x, y = operands((_LENGTH,), (_LENGTH,), terms=_LENGTH)
    program = lift.parse("def dot(xs: [N]Float32, ys: [N]Float32) = Dot(xs, ys)")
    return Case(program, (x, y), lambda: x @ y, wide(x) @ wide(y), 2 * x.size)


def _sum() -> Case:
    # Terms of one sign make a plain Float32 running total lose digits, which the check then sees.
    x = np.random.default_rng(0).random(_LENGTH, dtype=np.float32)
    program = lift.parse("def total(xs: [N]Float32) = Sum(xs)")
    return Case(program, (x,), x.sum, wide(x).sum(), x.size)


CASES: Cases = {
    f"matrix-vector {_SIDE}x{_SIDE}": _matrix_vector,
    f"dot {_LENGTH:,}": _dot,
    f"sum {_LENGTH:,}": _sum,
}

table = Throughput(CASES, "NumPy", each=0.8)
