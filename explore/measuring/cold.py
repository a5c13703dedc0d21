"""Timing a part of a program as it runs in the whole, where other data passes between its calls.

Run in a loop, a layer finds its weights in the cache, and a plan that reads them badly looks good.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from lift.ir.machine import Machine
from lift.ir.scalars import Values
from lift.runtime.host import shared_cache_bytes

_LINE_BYTES = 64
_MOST_BYTES = 128 << 20


@dataclass(frozen=True)
class Surroundings:
    passing_bytes: int
    """What the rest of the program reads from one call of the part to the next."""
    fresh: frozenset[str]
    """The part's inputs that have just been computed, and so are in the cache."""


class Cooler:
    def __init__(self, passing_bytes: int, machine: Machine, fresh: Sequence[Values]) -> None:
        caches = machine.cores * machine.l2_bytes + shared_cache_bytes()
        count = min(passing_bytes, 2 * caches, _MOST_BYTES)
        # Each core has a cache of its own to fill. Untouched pages would all be the same page.
        self._shares = np.ones((machine.cores, count // machine.cores), np.uint8)
        self._fresh, self._threads = fresh, ThreadPoolExecutor(machine.cores)

    def __call__(self) -> None:
        list(self._threads.map(_read, self._shares))
        for array in self._fresh:
            _read(array)


def _read(array: Values) -> None:
    np.count_nonzero(array.reshape(-1)[:: _LINE_BYTES // array.itemsize])
