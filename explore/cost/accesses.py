"""Where an array's elements lie, reduced to strides, and the cache lines that loops touch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lift.ir import patterns as p
from lift.ir.primitives import Primitive
from lift.ir.sizes import Operation, Size, size
from lift.ir.types import Array, Scalar, Tuple, Type

LINE_BYTES = 64
OPEN_LENGTH = 64
_DIVISION, _CLAMP = 3, 2
"""The operations that they add to an index."""


@dataclass(frozen=True, eq=False, slots=True)
class Level:
    """One of the loops around an access."""

    kind: Primitive
    trips: float
    turns: float
    """The trips that run one after another."""


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    bytes: float
    width: int
    """The bytes of one element."""
    is_temporary: bool = True
    is_local: bool = False
    """In a GPU's local memory."""


@dataclass(frozen=True, slots=True)
class Index:
    steps: Mapping[Level, float]
    """How far a step of each loop moves it."""
    work: Mapping[Level, float] = field(default_factory=dict)
    """The operations beyond additions that each step of a loop needs for it."""


FIXED = Index({})


@dataclass(frozen=True, slots=True)
class Axis:
    stride: float
    """In bytes."""
    work: float = 0


@dataclass(frozen=True, slots=True)
class View:
    buffer: Buffer
    axes: tuple[Axis, ...]
    offset: Index = FIXED

    def at(self, index: Index) -> View:
        axis, steps, work = self.axes[0], dict(self.offset.steps), dict(self.offset.work)
        for level, step in index.steps.items():
            steps[level] = steps.get(level, 0) + step * axis.stride
            if extra := axis.work + index.work.get(level, 0):
                work[level] = work.get(level, 0) + extra
        return View(self.buffer, self.axes[1:], Index(steps, work))

    def reshaped(self, depth: int, count: int, *axes: Axis) -> View:
        """With other axes for `count` of its own, `depth` in."""
        return View(
            self.buffer, (*self.axes[:depth], *axes, *self.axes[depth + count :]), self.offset
        )

    def transposed(self, depth: int = 0) -> View:
        return self.reshaped(depth, 2, self.axes[depth + 1], self.axes[depth])

    def windowed(self, step: float, depth: int = 0) -> View:
        """After `Split` or `Slide`."""
        axis = self.axes[depth]
        return self.reshaped(depth, 1, Axis(axis.stride * step, axis.work), axis)

    def joined(self, row: float, depth: int = 0) -> View:
        outer, inner = self.axes[depth : depth + 2]
        digits = 0 if outer.stride == inner.stride * row else 2 * _DIVISION
        return self.reshaped(depth, 2, Axis(inner.stride, max(outer.work, inner.work) + digits))

    def padded(self) -> View:
        return self.reshaped(0, 1, Axis(self.axes[0].stride, self.axes[0].work + _CLAMP))


Value = Any
"""A `View`; a tuple of values, also for an array of tuples; or None, for a computed scalar."""


def number(length: Size) -> float:
    """A length, or the most that it can be."""
    if (constant := length.constant) is not None:
        return max(constant, 0)
    if (most := length.interval[1]) == math.inf:
        most = int(length.substitute(dict.fromkeys(length.symbols, size(OPEN_LENGTH))))
    return max(most, 0)


def allocate(type: Type, shape: tuple[float, ...] = (), **traits: bool) -> Value:
    """Dense buffers for a value of a type."""
    while isinstance(type, Array):
        shape, type = (*shape, number(type.length)), type.element
    if isinstance(type, Tuple):
        return tuple(allocate(item, shape, **traits) for item in type.items)
    width = (type.bits if isinstance(type, Scalar) and type.bits else 32) // 8
    axes = tuple(Axis(width * math.prod(shape[k + 1 :])) for k in range(len(shape)))
    return View(Buffer(width * math.prod(shape), width, **traits), axes) if shape else None


def index_of(value: Size, known: Mapping[Any, Index]) -> Index:
    """As if it were linear: a remainder or a clamp moves as its operand does."""
    steps: dict[Level, float] = {}
    work: dict[Level, float] = {}
    for monomial, factor in value.terms:
        for atom in monomial:
            scale, extra = float(factor), 0
            if isinstance(atom, Operation):
                is_division = atom.operator in "/%"
                inner = index_of(atom.left if is_division else atom.left + atom.right, known)
                scale /= max(number(atom.right), 1) if atom.operator == "/" else 1
                extra = _DIVISION if is_division else _CLAMP // 2
            else:
                inner = known.get(atom, FIXED)
            for level, step in inner.steps.items():
                steps[level] = steps.get(level, 0) + step * scale
                if total := extra + inner.work.get(level, 0):
                    work[level] = work.get(level, 0) + total
    return Index(steps, work)


def is_written_out(level: Level) -> bool:
    """Whether a loop's index is a constant in the code."""
    return level.kind in (p.GENERATE_UNROLL, p.FOLD_UNROLL, p.GENERATE_VEC) or level.trips <= 1


def missed_bytes(view: View, levels: Sequence[Level], cache: float) -> float:
    """What an access brings into a cache: its loops from the inside out, while their lines fit."""
    whole = view.buffer.bytes
    if whole <= cache:
        return 0
    moving: list[tuple[float, float]] = []
    touched: float = LINE_BYTES
    for depth in reversed(range(len(levels))):
        if touched > cache:
            return touched * math.prod(level.trips for level in levels[: depth + 1])
        if stride := abs(view.offset.steps.get(levels[depth], 0)):
            moving.append((stride, levels[depth].trips))
            touched = min(_footprint(moving, view.buffer.width), whole)
    return touched


def _footprint(loops: list[tuple[float, float]], width: int) -> float:
    run: float = width
    runs: float = 1
    for stride, trips in sorted(loops):
        if stride <= max(run, LINE_BYTES):
            run += stride * max(trips - 1, 0)
        else:
            runs *= trips
    return runs * max(run, LINE_BYTES)
