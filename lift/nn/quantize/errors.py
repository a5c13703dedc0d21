"""The error of quantised values, gathered over samples."""

from __future__ import annotations

import math

import numpy as np

from lift.ir.scalars import Values

_CHUNK = 1 << 20


class Tally:
    """Elements whose true value isn't finite are left out."""

    def __init__(self) -> None:
        self._squared_error = self._squared = self._worst = self._largest = 0.0
        self._is_comparable = True

    def add(self, actual: Values, expected: Values) -> None:
        # A loop may take another number of steps once its test sees other values.
        if np.size(actual) != np.size(expected):
            self._is_comparable = False
            return
        actual, expected = np.ravel(actual), np.ravel(expected)
        for start in range(0, expected.size, _CHUNK):
            ours, true = (x[start : start + _CHUNK].astype(np.float64) for x in (actual, expected))
            finite = np.isfinite(true)
            true = true[finite]
            errors = np.nan_to_num(np.abs(ours[finite] - true), nan=math.inf, posinf=math.inf)
            self._squared_error += float(np.square(errors).sum())
            self._squared += float(np.square(true).sum())
            self._worst = max(self._worst, float(errors.max(initial=0)))
            self._largest = max(self._largest, float(np.abs(true).max(initial=0)))

    @property
    def error(self) -> float:
        """The errors' root mean square, as a part of that of the true values."""
        return math.sqrt(self._ratio(self._squared_error, self._squared))

    @property
    def largest_error(self) -> float:
        """As a part of the largest true magnitude."""
        return self._ratio(self._worst, self._largest)

    def _ratio(self, error: float, size: float) -> float:
        if not self._is_comparable:
            return math.nan
        return error / size if size else math.inf if error else 0.0


def top_classes(result: object) -> Values | None:
    """Of a result that could be scores: floats for some classes, or a batch of them."""
    if not isinstance(result, np.ndarray) or result.dtype.kind != "f" or not result.size:
        return None
    scores = result.squeeze(tuple(k for k in range(2, result.ndim) if result.shape[k] == 1))
    return np.ravel(scores.argmax(-1)) if scores.ndim in (1, 2) and scores.shape[-1] > 1 else None
