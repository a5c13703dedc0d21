"""The Pareto front of a set of points."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def on_front(costs: Sequence[ArrayLike]) -> NDArray[np.bool_]:
    """Which points no other beats: by being no worse in any cost, and better in one.

    Each cost has a number for each point, and less is better. Equal points all stay.
    """
    from moocore import is_nondominated  # type: ignore[import-untyped]

    # The library compares finite floats. Ranks keep infinities and large integers apart.
    ranks = [np.unique(cost, return_inverse=True)[1] for cost in costs]
    return np.asarray(is_nondominated(np.transpose(ranks), keep_weakly=True), bool)
