"""The cache lines that an access brings in from each level of memory, and the wait for them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from lift.analysis.accesses import LINE_BYTES, PAGE_BYTES
from lift.analysis.cost import Work
from lift.ir.machine import Machine

Loops = tuple[tuple[float, float], ...]
"""The loops around an access, outermost first: each one's stride in bytes, and its trips."""

PREFETCHED_BYTES = 4 * LINE_BYTES
"""A CPU fetches lines ahead of a loop that moves by no more than this."""


def footprint(loops: Iterable[tuple[float, float]], width: int, in_sets: bool = False) -> float:
    """The bytes of the cache lines that an access to scalars of `width` bytes touches.

    With `in_sets`, it is the size of the cache that can hold them. Rows that lie a power of two
    apart compete for the same few sets, so that each takes up as much as the gap between them.
    """
    run: float = width
    runs: float = 1
    gap, reach = 0, 0.0
    for stride, trips in sorted(loops):
        if stride <= max(run, LINE_BYTES):
            run += stride * max(trips - 1, 0)
        else:
            # A loop that moves by less than the rows so far have reached finds most of them again.
            runs *= 1 + (trips - 1) * stride / max(reach, stride)
            reach = max(reach, stride) + (trips - 1) * stride
            gap = math.gcd(gap, int(stride), PAGE_BYTES)
    # Unlike a cache as a whole, a set evicts nothing before it is full.
    return runs * max(run, LINE_BYTES, gap * in_sets / 2)


def evicted(between: float, cache_bytes: float) -> float:
    """The chance that a line has left a cache, if so many bytes are touched between its uses."""
    return min(max(between / cache_bytes - 1 / 2, 0), 1)


def missed_bytes(
    loops: Sequence[tuple[float, float]], width: int, array_bytes: float, cache_bytes: float
) -> float:
    """What an access brings into an empty cache.

    A loop fetches each of its lines once, and again in each trip if a trip evicts them.
    """
    missed: float = LINE_BYTES
    for depth in reversed(range(len(loops))):
        once = min(footprint(loops[depth:], width), array_bytes)
        trip = min(footprint(loops[depth + 1 :], width, in_sets=True), array_bytes)
        missed = once + evicted(trip, cache_bytes) * (missed * loops[depth][1] - once)
    return missed


@lru_cache(maxsize=4096)
def traffic(
    machine: Machine,
    loops: Loops,
    shared: int,
    width: int,
    array_bytes: int,
    since: float | None,
    spread: float,
) -> Work:
    """Of an access that uses the same lines as an earlier one, in each trip of `shared` loops.

    If there is none, `since` bytes have been touched since its lines were last in use. A stride is
    infinite where an index from data picks any place in `spread` bytes.
    """
    picking = max((k + 1 for k, (stride, _) in enumerate(loops) if stride == math.inf), default=0)
    outer, inner = loops[: max(shared, picking)], loops[max(shared, picking) :]
    once, misses = min(footprint(inner, width), array_bytes), []
    between = min(footprint(inner, width, in_sets=True), array_bytes) if since is None else since
    for cache in (
        machine.l1_bytes,
        machine.l2_bytes,
        machine.l3_bytes,
    ):
        lost = 1 - cache / max(spread, cache) if picking > shared else evicted(between, cache)
        again = max(missed_bytes(inner, width, array_bytes, cache) - once, 0)
        misses.append(math.prod(trips for _, trips in outer) * (once * lost + again))
    l1, l2, l3 = misses
    return Work(l2_bytes=max(l1 - l2, 0), l3_bytes=max(l2 - l3, 0), memory_bytes=l3)
