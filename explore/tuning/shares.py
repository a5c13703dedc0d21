"""Sharing a budget among the parts of a program, in whole turns, as seats are among parties."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

_MOST_TURNS = 10_000


def next_share(claims: Sequence[tuple[float, float]], turns: int) -> tuple[int, float]:
    """Which part goes next, and its fraction of the turns.

    A claim is the time that a part takes, and the turns that it has had in earlier runs. Each turn
    goes to the part with the most time for each of its turns (Sainte-Laguë's method), so many
    short runs reach the same parts as one long one.
    """

    def rank(k: int, turns: int) -> tuple[float, int]:
        seconds, had = claims[k]
        return -seconds / (had + turns + 0.5), k

    turns, given = min(turns, _MOST_TURNS), [0] * len(claims)
    queue = sorted(rank(k, 0) for k in range(len(claims)))
    first = queue[0][1]
    for _ in range(turns):
        k = queue[0][1]
        given[k] += 1
        heapq.heapreplace(queue, rank(k, given[k]))
    return first, given[first] / turns
