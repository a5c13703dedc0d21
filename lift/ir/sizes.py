"""Index arithmetic: unbounded integers with floor division, in a normal form, with ranges.

A `Size` is a polynomial whose atoms are symbols and the operations that aren't polynomial.
Division and remainder by zero give zero, as in the language. Every constructor simplifies, and
uses an identity only where the ranges of the operands make it true.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, Literal

import numpy as np

from lift.ir.memo import cached_property

Interval = tuple[float, float]
"""The least and greatest value: integers, or infinite."""

UNBOUNDED: Interval = (-math.inf, math.inf)
NATURAL: Interval = (0, math.inf)

_serials = itertools.count()


class NotConstantError(ValueError):
    """A size was needed as a number, but it depends on a symbol."""


class Symbol:
    """An integer unknown. Symbols are equal only to themselves, whatever their names."""

    def __init__(self, name: str, interval: Interval = NATURAL, extent: Size | None = None) -> None:
        self.name = name
        self.extent = extent
        """For an index, the size that it stays below."""
        self.interval = interval if extent is None else (0, max(extent.interval[1] - 1, 0))
        self.order: tuple[object, ...] = (0, next(_serials))

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset([self])

    def __repr__(self) -> str:
        return self.name


Operator = Literal["/", "%", "Min", "Max"]


@dataclass(frozen=True, eq=False)
class Operation:
    """An atom that the polynomial form can't express."""

    operator: Operator
    left: Size
    right: Size

    @cached_property
    def order(self) -> tuple[object, ...]:
        return (1, self.operator, self.left.order, self.right.order)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return self.left.symbols | self.right.symbols

    @cached_property
    def interval(self) -> Interval:
        (low, high), (least, most) = self.left.interval, self.right.interval
        if self.operator == "Min":
            return min(low, least), min(high, most)
        if self.operator == "Max":
            return max(low, least), max(high, most)
        if self.operator == "%":
            return min(0, least + 1), max(0, most - 1)
        if least == most and least > 0:
            return _floor(low, least), _floor(high, least)
        reach = max(abs(low), abs(high))
        return (0 if low >= 0 and least >= 0 else -reach), reach

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and self.order == other.order

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.operator, self.left, self.right))


Atom = Symbol | Operation
Monomial = tuple[Atom, ...]


@dataclass(frozen=True)
class Size:
    """A sum of products of atoms, each with a non-zero coefficient, in a fixed order."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def order(self) -> tuple[object, ...]:
        return tuple((_order(monomial), factor) for monomial, factor in self.terms)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for atom in self.atoms()))

    @cached_property
    def interval(self) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, factor in self.terms:
            part: Interval = (factor, factor)
            for atom in monomial:
                corners = [a * b if a and b else 0 for a in part for b in atom.interval]
                part = min(corners), max(corners)
            low, high = low + part[0], high + part[1]
        return low, high

    @cached_property
    def weight(self) -> int:
        """Roughly, the length of its text."""
        inner = [a.left.weight + a.right.weight for a in self.atoms() if isinstance(a, Operation)]
        return 1 + sum(len(monomial) for monomial, _ in self.terms) + sum(inner)

    @property
    def constant(self) -> int | None:
        if not self.terms:
            return 0
        return self.terms[0][1] if len(self.terms) == 1 and not self.terms[0][0] else None

    @property
    def atom(self) -> Atom | None:
        """The atom that is all of this size, if there is one."""
        match self.terms:
            case (((atom,), 1),):
                return atom
        return None

    def atoms(self) -> Iterator[Atom]:
        return (atom for monomial, _ in self.terms for atom in monomial)

    def operations(self) -> Iterator[Operation]:
        """Every operation in it, inner ones first."""
        for atom in self.atoms():
            if isinstance(atom, Operation):
                yield from atom.left.operations()
                yield from atom.right.operations()
                yield atom

    def within(self, low: float, high: float) -> bool:
        return low <= self.interval[0] and self.interval[1] <= high

    def stride(self, symbol: Symbol) -> Size | None:
        """How much it grows when `symbol` grows by one, if it is linear in `symbol`."""
        parts = []
        for monomial, factor in self.terms:
            users = [atom for atom in monomial if symbol in atom.symbols]
            if users == [symbol]:
                parts.append((tuple(atom for atom in monomial if atom is not symbol), factor))
            elif users:
                return None
        return _sum(parts)

    def map_atoms(self, change: Callable[[Atom], Size]) -> Size:
        terms: list[tuple[Monomial, int]] = []
        for monomial, factor in self.terms:
            product = reduce(Size.__mul__, map(change, monomial)) if monomial else size(1)
            terms += [(atoms, k * factor) for atoms, k in product.terms]
        return _sum(terms)

    def substitute(self, values: Mapping[Symbol, Size]) -> Size:
        def change(atom: Atom) -> Size:
            if isinstance(atom, Symbol):
                return values[atom] if atom in values else size(atom)
            left, right = atom.left.substitute(values), atom.right.substitute(values)
            return OPERATORS[atom.operator](left, right)

        return self if values.keys().isdisjoint(self.symbols) else self.map_atoms(change)

    def evaluate(self, value_of: Callable[[Symbol], Any]) -> Any:
        """Its value, given each symbol's: an integer, or an array of them."""

        def atom(each: Atom) -> Any:
            if isinstance(each, Symbol):
                return value_of(each)
            sides = each.left.evaluate(value_of), each.right.evaluate(value_of)
            return ON_NUMBERS[each.operator](*sides)

        return sum(math.prod(map(atom, monomial), start=k) for monomial, k in self.terms)

    def __int__(self) -> int:
        if self.constant is None:
            raise NotConstantError(f"{self} is not a constant")
        return self.constant

    def __add__(self, other: Size | int) -> Size:
        other = size(other)
        if not (self.terms and other.terms):
            return self if self.terms else other
        return _sum(self.terms + other.terms)

    def __mul__(self, other: Size | int) -> Size:
        if factor := size(other).constant:
            return self if factor == 1 else Size(tuple([(m, k * factor) for m, k in self.terms]))
        return _sum(
            (tuple(sorted(a + b, key=lambda atom: atom.order)), j * k)
            for a, j in self.terms
            for b, k in size(other).terms
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return Size(tuple((monomial, -factor) for monomial, factor in self.terms))

    def __sub__(self, other: Size | int) -> Size:
        return self + -size(other)

    def __floordiv__(self, other: Size | int) -> Size:
        return _divide(self, size(other))

    def __mod__(self, other: Size | int) -> Size:
        return _remainder(self, size(other))

    def __str__(self) -> str:
        return show(self)


def size(value: Size | Atom | int) -> Size:
    if isinstance(value, Size):
        return value
    if isinstance(value, int):
        return _constant(value)
    return Size((((value,), 1),))


@lru_cache(maxsize=1024, typed=True)
def _constant(value: int) -> Size:
    """Shared, with all that has been computed of it."""
    return Size((((), value),) if value else ())


def minimum(a: Size, b: Size) -> Size:
    low, high = (a - b).interval
    return a if high <= 0 else b if low >= 0 else _unordered("Min", a, b)


def maximum(a: Size, b: Size) -> Size:
    low, high = (a - b).interval
    return b if high <= 0 else a if low >= 0 else _unordered("Max", a, b)


def exact_quotient(a: Size, b: Size) -> Size:
    """`a / b` where `b` is known to be positive and to divide `a`: `M * N / N` is then `M`."""
    if isinstance(b.atom, Symbol) and (rest := a.stride(b.atom)) is not None and rest * b == a:
        return rest
    return a // b


def divide_terms(a: Size, b: Size) -> tuple[Size, Size]:
    """`q` and `r` with `a = b * q + r`, where `q` has the terms that a product `b` divides."""
    quotient = size(0)
    for atoms, factor in b.terms if len(b.terms) == 1 else ():
        for monomial, k in a.terms:
            if k % factor == 0 and Counter(atoms) <= Counter(monomial):
                rest = (Counter(monomial) - Counter(atoms)).elements()
                quotient += reduce(Size.__mul__, map(size, rest), size(k // factor))
    return quotient, a - quotient * b


def recombine(offset: Size, lengths: Collection[object] = ()) -> Size:
    """Join the digits of an index again, as in `i / n * n + i % n`, if that is simpler.

    `n` must be positive, as the `lengths` of an array are wherever one of its elements is in use.
    """

    def expand(atom: Atom) -> Size:
        if not (isinstance(atom, Operation) and atom.operator == "%"):
            return size(atom)
        is_positive = atom.right.within(1, math.inf) or atom.right in lengths
        return atom.left - atom.left // atom.right * atom.right if is_positive else size(atom)

    if not any(offset.operations()):
        return offset
    return min(offset, offset.map_atoms(expand), key=lambda candidate: candidate.weight)


def _floor(value: float, divisor: float) -> float:
    return value if value in UNBOUNDED else value // divisor


def _order(monomial: Monomial) -> tuple[object, ...]:
    return (not monomial, *[atom.order for atom in monomial])


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Size:
    totals: dict[Monomial, int] = {}
    for monomial, factor in terms:
        totals[monomial] = totals.get(monomial, 0) + factor
    kept = [term for term in totals.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: _order(term[0]))
    return Size(tuple(kept))


def _unordered(operator: Operator, a: Size, b: Size) -> Size:
    a, b = sorted((a, b), key=lambda operand: (operand.constant is not None, operand.order))
    return size(Operation(operator, a, b))


def _multiples(a: Size, n: int) -> tuple[Size, Size]:
    """`q` and `r` with `a = n * q + r`, where `q` has all the terms that `n` divides."""
    whole = [(m, k // n) for m, k in a.terms if k % n == 0 or not m]
    quotient = _sum(whole)
    rest = a - quotient * n
    low, high = (_floor(bound, n) for bound in rest.interval)
    if low == high:
        return quotient + int(low), rest - int(low) * n
    return quotient, rest


def _digits(a: Size, n: int) -> tuple[int, Size, Size] | None:
    """A factor `g` of `n`, `p` and `s` with `a = g * p + s` and `0 <= s < g`."""
    for g in sorted({math.gcd(k, n) for m, k in a.terms if m} - {1, n}, reverse=True):
        high, low = _multiples(a, g)
        if low.within(0, g - 1):
            return g, high, low
    return None


def _is_remainder_by_multiple(atom: Operation, n: int) -> bool:
    return atom.operator == "%" and (atom.right.constant or 1) % n == 0


def _divide(a: Size, b: Size) -> Size:
    n = b.constant
    if n == 0 or a.constant == 0:
        return size(0)
    if n is None:
        return size(Operation("/", a, b))
    if n < 0:
        return _divide(-a, -b)
    quotient, rest = _multiples(a, n)
    if rest.within(0, n - 1):
        return quotient
    if digits := _digits(rest, n):
        return quotient + digits[1] // (n // digits[0])
    added = dict(rest.terms).get((), 0)
    inner = (rest - added).atom
    if isinstance(inner, Operation) and inner.operator == "/" and inner.right.constant:
        return quotient + (inner.left + inner.right * added) // (inner.right * n)
    inner = rest.atom
    if isinstance(inner, Operation) and _is_remainder_by_multiple(inner, n):
        return quotient + inner.left // n % (inner.right // n)
    return quotient + size(Operation("/", rest, b))


def _remainder(a: Size, b: Size) -> Size:
    n = b.constant
    if n is None:
        divisible = b.atom is not None and all(b.atom in monomial for monomial, _ in a.terms)
        return size(0) if divisible else size(Operation("%", a, b))
    if n <= 0:
        return -_remainder(-a, -b) if n else size(0)
    _, rest = _multiples(a, n)
    if rest.within(0, n - 1):
        return rest
    if digits := _digits(rest, n):
        g, high, low = digits
        return high % (n // g) * g + low
    inner = rest.atom
    if isinstance(inner, Operation) and _is_remainder_by_multiple(inner, n):
        return inner.left % n
    return size(Operation("%", rest, b))


OPERATORS: dict[str, Callable[[Size, Size], Size]] = {
    "+": Size.__add__,
    "-": Size.__sub__,
    "*": Size.__mul__,
    "/": _divide,
    "%": _remainder,
    "Min": minimum,
    "Max": maximum,
}
ON_NUMBERS: dict[Operator, Callable[[Any, Any], Any]] = {
    "/": lambda a, b: a // (b + (b == 0)) * (b != 0),
    "%": lambda a, b: a % (b + (b == 0)),
    "Min": lambda a, b: min(a, b) if type(a) is type(b) is int else np.minimum(a, b),
    "Max": lambda a, b: max(a, b) if type(a) is type(b) is int else np.maximum(a, b),
}
"""The same on integers and on arrays of them. Python's own integers never wrap."""


def show(value: Size, name: Callable[[Symbol], str] = repr) -> str:
    """Source text. Terms are ordered by stride and text, so equal sizes read the same."""

    def operand(part: Size) -> str:
        simple = isinstance(part.atom, Symbol) or (part.constant or -1) >= 0
        return show(part, name) if simple else f"({show(part, name)})"

    def factor(atom: Atom, alone: bool) -> str:
        if isinstance(atom, Symbol):
            return name(atom)
        if atom.operator in ("Min", "Max"):
            texts = sorted((p.constant is not None, show(p, name)) for p in (atom.left, atom.right))
            return f"{atom.operator}({texts[0][1]}, {texts[1][1]})"
        text = f"{operand(atom.left)} {atom.operator} {operand(atom.right)}"
        return text if alone else f"({text})"

    parts = []
    for monomial, k in value.terms:
        factors = sorted(factor(atom, len(monomial) == 1 and k == 1) for atom in monomial)
        if abs(k) != 1 or not factors:
            factors.insert(0, str(abs(k)))
        parts.append((k < 0, not monomial, -abs(k), " * ".join(factors)))
    text = "".join(f" {'-' if part[0] else '+'} {part[3]}" for part in sorted(parts))
    return "0" if not text else text[3:] if text[1] == "+" else f"-{text[3:]}"
