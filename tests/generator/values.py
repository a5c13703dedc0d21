"""Source text with its type, and the bounds that keep a random program exact and quick.

Every float is a whole number, NaN or infinite, and no sum or product leaves the range where Float32
is exact. So regrouping changes nothing, and results are compared for equality.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from lift.ir.types import BOOL, SCALARS, Array, Scalar, Tuple, Type, leaves

SMALL = 8
"""The bound of inputs, of literals and of what `tame` gives."""
LARGE = 2**10
"""The greatest bound of an operand. Thousands of these, or the product of two, are still exact."""

SCALAR_TYPES = (
    *[SCALARS["Int"], SCALARS["Float32"]] * 8,
    *[BOOL, SCALARS["Float64"], SCALARS["UInt8"]],
    *SCALARS.values(),
)
"""Every scalar type, and the usual ones more often."""


@dataclass(frozen=True)
class Value:
    text: str
    """It binds as tightly as a name does."""
    type: Type
    bound: float = SMALL
    """No finite float in it is further from 0."""

    def __str__(self) -> str:
        return self.text

    @property
    def length(self) -> int:
        assert isinstance(self.type, Array)
        return int(self.type.length)

    @property
    def element(self) -> Type:
        assert isinstance(self.type, Array)
        return self.type.element

    def then(self, stage: str, type: Type) -> Value:
        """The value piped into a pattern that makes no new numbers."""
        return Value(f"({self} >> {stage})", type, self.bound)


@dataclass(frozen=True)
class Scope:
    values: tuple[Value, ...] = ()
    depth: int = 0
    """How much further expressions may nest."""
    trips: int = 1
    """How often an expression here is evaluated."""

    def inside(self, *values: Value, trips: int = 1) -> Scope:
        return Scope((*self.values, *values), self.depth - 1, self.trips * max(trips, 1))


def widest(values: Iterable[Value]) -> float:
    return max(value.bound for value in values)


def elements(type: Type) -> int:
    return sum(math.prod(max(n, 1) for n in shape) for shape, _ in leaves(type))


def tame(value: Value, limit: float = LARGE) -> Value:
    """The value, or if its floats may be past the limit, their remainders."""
    if not any(scalar.is_float for _, scalar in leaves(value.type)):
        return replace(value, bound=SMALL)
    return value if value.bound <= limit else Value(_remainders(value.text, value.type), value.type)


def _remainders(text: str, type: Type) -> str:
    if isinstance(type, Array):
        return f"({text} >> Map(r => {_remainders('r', type.element)}))"
    if isinstance(type, Tuple):
        names = [f"r{k}" for k in range(len(type.items))]
        parts = map(_remainders, names, type.items)
        return f"(let ({', '.join(names)}) = {text} in ({', '.join(parts)}))"
    assert isinstance(type, Scalar)
    return f"({text} % 7)" if type.is_float else text
