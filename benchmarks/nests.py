"""Nests in the shape of a matrix product but with other operators, which no BLAS can run."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

import lift
from benchmarks.case import Case, Cases, operands, wide
from benchmarks.throughput import Throughput

_SIDE = 768
_POINTS, _DIMENSIONS = 2048, 128
_BLOCK_ROWS = 64

_MIN_PLUS = """
def minPlus(A: [M][K]Float32, B: [K][N]Float32) =
  Generate(M, i => Generate(N, j => Generate(K, k => A[i][k] + B[k][j]) >> Reduce(Min, Inf)))
"""

_DISTANCES = """
def distances(X: [M][D]Float32, Y: [N][D]Float32) =
  X >> Map(x => Y >> Map(y => Zip(x, y) >> Map((a, b) => (a - b) * (a - b)) >> Sum))
"""


def _blocked_min_plus(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """A block of the result stays in the cache while each term is folded into it."""
    result = np.full((len(a), b.shape[1]), np.inf, dtype=a.dtype)
    for start in range(0, len(a), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = result[rows]
        term = np.empty_like(block)
        for k, b_row in enumerate(b):
            np.minimum(block, np.add(a[rows, k, None], b_row, out=term), out=block)
    return result


def _min_plus() -> Case:
    a, b = operands((_SIDE, _SIDE), (_SIDE, _SIDE), terms=1)
    columns = wide(b)
    truth = np.array([(row[:, None] + columns).min(axis=0) for row in wide(a)])
    peer = partial(_blocked_min_plus, a, b)
    return Case(lift.parse(_MIN_PLUS), (a, b), peer, truth, 2 * _SIDE**3)


def _distances() -> Case:
    x, y = operands((_POINTS, _DIMENSIONS), (_POINTS, _DIMENSIONS), terms=1)
    p, q = wide(x), wide(y)
    truth = (p * p).sum(axis=1)[:, None] + (q * q).sum(axis=1) - 2 * p @ q.T
    peer = partial(cdist, x, y, "sqeuclidean")
    return Case(lift.parse(_DISTANCES), (x, y), peer, truth, 3 * _POINTS**2 * _DIMENSIONS)


CASES: Cases = {
    f"min-plus {_SIDE}x{_SIDE}x{_SIDE}, against blocked NumPy": _min_plus,
    f"squared distances {_POINTS}x{_POINTS}x{_DIMENSIONS}, against SciPy's cdist": _distances,
}

table = Throughput(CASES, "peer")
