"""The matrix product in three spellings, which should all run at one speed."""

from __future__ import annotations

from functools import partial

import lift
from benchmarks.case import EXAMPLES, Case, Cases, operands, wide
from benchmarks.throughput import Throughput

_SHAPES = [(1024, 1024, 1024), (2048, 2048, 2048), (1000, 1013, 997)]
_SIGNATURE = "def product(A: [M][K]Float32, B: [K][N]Float32) = "
_BODIES = {
    "MatMul": "MatMul(A, B)",
    "Generate": "Generate(M, i => Generate(N, j => Sum(Generate(K, k => A[i][k] * B[k][j]))))",
}


def gemm(m: int, n: int, k: int) -> Case:
    """The example program, whose B holds columns."""
    a, b = operands((m, k), (n, k), terms=k)
    program = lift.load(EXAMPLES / "gemm.lift")
    return Case(program, (a, b), lambda: a @ b.T, wide(a) @ wide(b).T, 2 * m * n * k)


def _spelled(body: str, m: int, n: int, k: int) -> Case:
    a, b = operands((m, k), (k, n), terms=k)
    program = lift.parse(_SIGNATURE + body)
    return Case(program, (a, b), lambda: a @ b, wide(a) @ wide(b), 2 * m * n * k)


_SPELLINGS = {"gemm.lift": partial(gemm)} | {
    name: partial(_spelled, body) for name, body in _BODIES.items()
}

CASES: Cases = {
    f"{spelling} {m}x{n}x{k}": partial(make, m, n, k)
    for m, n, k in _SHAPES
    for spelling, make in _SPELLINGS.items()
}

table = Throughput(CASES, "NumPy", each=0.8)
