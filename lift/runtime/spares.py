"""Memory that comes from arrays which nobody holds any longer.

That spares the page faults of fresh memory on the host, and the wait for an idle device that
freeing costs on a GPU.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from lift.ir.types import Leaf
from lift.process.bounded import BoundedCache

B = TypeVar("B")


class Spares(Generic[B]):
    """Blocks of memory, each of which comes back when the object that uses it is dropped."""

    def __init__(self, allocate: Callable[[int], B], sizes: int, blocks: int) -> None:
        """It keeps so many `blocks` for each of the last `sizes` that were asked for."""
        self._allocate, self._blocks = allocate, blocks
        self._free: BoundedCache[int, deque[B]] = BoundedCache(sizes)

    def lend(self, count: int, user: Callable[[B], Any]) -> Any:
        free = self._free.get_or_make(count, lambda: deque(maxlen=self._blocks))
        try:
            block = free.pop()
        except IndexError:
            block = self._allocate(count)
        made = user(block)
        # Weakly, so that a result which outlives its stream keeps no other block alive.
        weakref.finalize(made, _give_back, weakref.ref(free), block).atexit = False
        return made


def _give_back(free: weakref.ref[deque[B]], block: B) -> None:
    if (blocks := free()) is not None:
        blocks.append(block)


def recycled(spares: Spares[Any], leaf: Leaf) -> Any:
    """An array in the host's memory, whose block comes back when it and all its views are gone."""
    shape, dtype = leaf[0], leaf[1].dtype
    # A view keeps alive the last array in its chain of bases. The memoryview ends that chain.
    whole = spares.lend(math.prod(shape) * dtype.itemsize, lambda block: np.asarray(block.data))
    return whole.view(dtype).reshape(shape)
