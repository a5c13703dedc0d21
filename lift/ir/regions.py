"""Bounds inference: the part of an array that each iteration of a loop reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lift.ir.prover import in_range, prove
from lift.ir.sizes import Atom, Size, Symbol, size
from lift.ir.terms import Idx, size_of
from lift.ir.varying import with_sizes

_MAX_POINTS = 1 << 20
_SAMPLE_SIZE = 1021
"""A prime, so that no chunk divides it and every clamp shows."""
_MAX_LISTED = 64
"""An inner index with more values than this is taken as an interval, not value by value."""

Bounds = tuple[Any, Any]
"""The least and greatest values, as arrays over the indices that are taken value by value."""


@dataclass(frozen=True)
class Window:
    """Iteration `i` stays within the `length` positions from `step * i + start`."""

    step: int
    start: int
    length: int


def window(positions: Iterable[Size], index: Symbol) -> Window | None:
    """A window that holds these positions for all values of the other indices in them.

    Where sizes vary, it is found for one value of them, and then proved for all.
    """
    positions = list(dict.fromkeys(positions))
    if not (sizes := _sizes_in([size(index), *positions])):
        return _by_listing(positions, index)
    fixed = with_sizes(dict.fromkeys(sizes, _SAMPLE_SIZE))
    own, *samples = (size_of(fixed(Idx(each))) for each in (size(index), *positions))
    found = _by_listing(samples, own.atom) if isinstance(own.atom, Symbol) else None
    if found is None:
        return None
    start, length = size(index) * found.step + found.start, size(found.length)
    return found if all(prove(in_range(each - start, length)) for each in positions) else None


def _sizes_in(values: Iterable[Size]) -> set[Symbol]:
    """The symbols that aren't indices, with those that bound the indices."""
    symbols = {symbol for value in values for symbol in value.symbols}
    extents = [symbol.extent for symbol in symbols if symbol.extent is not None]
    return {s for s in symbols if s.extent is None} | (_sizes_in(extents) if extents else set())


def _by_listing(positions: Iterable[Size], index: Symbol) -> Window | None:
    count = index.interval[1] + 1
    if count > _MAX_POINTS:
        return None
    iterations = np.arange(int(count))
    lows, highs = list[Any](), list[Any]()
    for position in positions:
        low, high = _bounds(position, _grid(position, index, iterations))
        for bound, extreme, found in ((low, np.min, lows), (high, np.max, highs)):
            rows = np.atleast_1d(bound)
            found.append(extreme(rows.reshape(len(rows), -1), axis=1) + 0 * iterations)
    least, most = np.min(lows, axis=0), np.max(highs, axis=0)
    steps = {0, *np.diff(least).tolist(), *np.diff(most).tolist()}
    candidates = []
    for step in sorted(steps, key=abs)[:_MAX_LISTED]:
        start = int((least - step * iterations).min())
        candidates.append(Window(step, start, int((most - step * iterations).max()) - start + 1))
    return min(candidates, key=lambda candidate: candidate.length)


def _grid(position: Size, index: Symbol, iterations: Any) -> dict[Symbol, Bounds]:
    """The values of a position's indices, with the loop's own along the first axis."""
    others = sorted(position.symbols - {index}, key=lambda symbol: symbol.order)
    own = iterations.reshape(-1, *[1] * len(others))
    grid: dict[Symbol, Bounds] = {index: (own, own)}
    points = len(iterations)
    for axis, symbol in enumerate(others, 1):
        low, high = map(int, symbol.interval)
        shape = [-1 if k == axis else 1 for k in range(len(others) + 1)]
        if high - low < _MAX_LISTED and points * (high - low + 1) <= _MAX_POINTS:
            points *= high - low + 1
            grid[symbol] = (np.arange(low, high + 1).reshape(shape),) * 2
        else:
            grid[symbol] = np.array([low]).reshape(shape), np.array([high]).reshape(shape)
    return grid


def _bounds(value: Size, grid: Mapping[Symbol, Bounds]) -> Bounds:
    low: Any = 0
    high: Any = 0
    for monomial, factor in value.terms:
        part: Bounds = (factor, factor)
        for atom in monomial:
            corners = np.broadcast_arrays(*(a * b for b in _atom(atom, grid) for a in part))
            part = np.min(corners, axis=0), np.max(corners, axis=0)
        low, high = low + part[0], high + part[1]
    return low, high


def _atom(atom: Atom, grid: Mapping[Symbol, Bounds]) -> Bounds:
    if isinstance(atom, Symbol):
        return grid[atom]
    (low, high), (least, most) = _bounds(atom.left, grid), _bounds(atom.right, grid)
    if atom.operator in ("Min", "Max"):
        choose = np.minimum if atom.operator == "Min" else np.maximum
        return choose(low, least), choose(high, most)
    n = atom.right.constant
    if n is None:
        return int(atom.interval[0]), int(atom.interval[1])
    if atom.operator == "/":
        return low // n, high // n
    unbroken = low // n == high // n
    return np.where(unbroken, low % n, 0), np.where(unbroken, high % n, n - 1)
