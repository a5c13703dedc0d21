"""What calibration keeps of an activation: a histogram of its magnitudes, whatever their range."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lift.ir.scalars import Values

_DROPPED_BITS = 16
"""The floats in a bin share their exponent and 7 fraction bits, so it is under 1% wide."""
_BINS = 1 << (31 - _DROPPED_BITS)
_LEAST = 1e-30


class Magnitudes:
    def __init__(self) -> None:
        self._counts = np.zeros(_BINS)
        self._sums = np.zeros(_BINS)
        self._largest = 0.0
        self.is_finite = True

    def add(self, values: Values) -> None:
        sizes = np.abs(np.asarray(values, np.float32)).ravel()
        if not (finite := np.isfinite(sizes)).all():
            self.is_finite, sizes = False, sizes[finite]
        bins = sizes.view(np.int32) >> _DROPPED_BITS
        self._counts += np.bincount(bins, minlength=_BINS)
        self._sums += np.bincount(bins, sizes, minlength=_BINS)
        self._largest = max(self._largest, float(sizes.max(initial=0)))

    @property
    def is_zero(self) -> bool:
        return self._largest == 0

    @property
    def largest(self) -> float:
        """Zeros say nothing of the range, which is then taken as 1."""
        return 1.0 if self.is_zero else max(self._largest, _LEAST)

    @property
    def mean(self) -> float:
        return float(self._sums.sum() / max(self._counts.sum(), 1))

    def best_scale(self, most: int, scales: Sequence[float]) -> float:
        """The first with the least squared error, if the codes are the integers up to `most`.

        A smaller scale clips the outliers, and rounds all the others more finely.
        """
        seen = self._counts > 0
        counts, sizes = self._counts[seen], self._sums[seen] / self._counts[seen]

        def error(scale: float) -> float:
            rounding = np.minimum(sizes**2, scale**2 / 12)
            return float(counts @ (rounding + np.maximum(sizes - most * scale, 0) ** 2))

        return min(scales, key=error)
