"""Symbolic values, and when two of them are equal.

A scalar is a z3 integer: for an integer type, one with the right low bits; for `Bool`, 0 or not;
for any other type, a name for a value. An array is a function from an index to a value. Any value
also has a *code*, an integer that names it, through which unknown functions take and give it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import z3

from lift.ir.sizes import Size, minimum, size
from lift.ir.types import BOOL, Array, Scalar, Tuple, Type
from lift.verification.arithmetic import Arithmetic, wrapped
from lift.verification.schemas import lengths_of

Value = Any
"""A z3 integer, a tuple of values, or `Elements`."""

_MAX_PAIRS = 60


class UnprovableError(Exception):
    """Why the prover gives up."""


@dataclass(frozen=True, eq=False)
class Elements:
    at: Callable[[Size], Value]
    code: Any = None


@dataclass(frozen=True, eq=False)
class Loop:
    """A fold: `count` steps, each from a state and the step's number."""

    count: Size
    start: Value
    step: Callable[[Value, Size], Value]


@dataclass(frozen=True, eq=False)
class _Named:
    """An array or a fold that has been given a code, on one side of a rule."""

    code: Any
    what: Elements | Loop
    type: Type
    side: str


class Universe:
    def __init__(self, numbers: Arithmetic) -> None:
        self.numbers = numbers
        self.has_folds = False
        self.tests: list[Any] = []
        """The comparisons of integers that have been evaluated."""
        self._functions: dict[Hashable, Any] = {}
        self._named: list[_Named] = []

    def unknown(self, key: Hashable, *args: Any) -> Any:
        """An uninterpreted function, which is the same one wherever the key is."""
        if (key, len(args)) not in self._functions:
            sorts = [z3.IntSort()] * (len(args) + 1)
            self._functions[key, len(args)] = z3.Function(f"u{len(self._functions)}", *sorts)
        return self._functions[key, len(args)](*args)

    def decoded(self, code: Any, type: Type) -> Value:
        if isinstance(type, Tuple):
            parts = (self.unknown("part", code, z3.IntVal(k)) for k in range(len(type.items)))
            return tuple(map(self.decoded, parts, type.items))
        if not isinstance(type, Array):
            return code

        def at(i: Size) -> Value:
            return self.decoded(self.unknown("part", code, self.numbers.size(i)), type.element)

        return Elements(at, code)

    def codes(self, value: Value, type: Type, side: str) -> list[Any]:
        if isinstance(type, Tuple):
            pairs = zip(value, type.items, strict=True)
            return [code for part, item in pairs for code in self.codes(part, item, side)]
        if not isinstance(type, Array):
            return [value]
        code = self.numbers.fresh("array") if value.code is None else value.code
        self._named.append(_Named(code, value, type, side))
        return [code]

    def folded(self, loop: Loop, type: Type, side: str) -> Value:
        self.has_folds = True
        self._named.append(_Named(self.numbers.fresh("fold"), loop, type, side))
        return self.decoded(self._named[-1].code, type)

    def choose(self, test: Any, yes: Value, no: Value) -> Value:
        if isinstance(yes, tuple):
            return tuple(self.choose(test, a, b) for a, b in zip(yes, no, strict=True))
        if isinstance(yes, Elements):
            return Elements(lambda i: self.choose(test, yes.at(i), no.at(i)))
        return z3.If(test, yes, no)

    def differ(
        self, a: Value, b: Value, type: Type, indices: Callable[[int], Size] | None = None
    ) -> Any:
        """That two values differ at some indices, which are free for z3 to choose.

        With `indices`, which gives one for each depth, scalars are compared by what they mean.
        Without, they are compared as they are written, as an unknown function would see them.
        """
        if isinstance(type, Tuple):
            return z3.Or(
                [self.differ(*each, indices) for each in zip(a, b, type.items, strict=True)]
            )
        if isinstance(type, Array):
            k = indices(0) if indices else self.numbers.index()
            deeper = indices and (lambda depth: indices(depth + 1))
            inside = self.numbers.size(k) < self.numbers.size(type.length)
            return z3.And(inside, self.differ(a.at(k), b.at(k), type.element, deeper))
        assert isinstance(type, Scalar)
        if indices and type.is_integer:
            return z3.And(a != b, wrapped(a, type) != wrapped(b, type))
        return (a == 0) != (b == 0) if indices and type == BOOL else a != b

    def congruences(self) -> list[Any]:
        """That arrays with equal elements, and folds with equal steps, have equal codes.

        Each fact says that the codes are equal unless the two differ at a place of z3's choice.
        Stating one may name more arrays and folds, which are then paired too.
        """
        facts: list[Any] = []
        for position, new in enumerate(self._named):
            for old in self._named[:position]:
                if len(facts) < _MAX_PAIRS and old.side != new.side and _are_alike(old, new):
                    facts.append(z3.Or(old.code == new.code, self._unlike(old, new)))
        return facts

    def _unlike(self, a: _Named, b: _Named) -> Any:
        number = self.numbers.size
        pairs = zip(lengths_of(a.type), lengths_of(b.type), strict=True)
        reasons = [number(m) != number(n) for m, n in pairs]
        if isinstance(a.what, Loop) and isinstance(b.what, Loop):
            k, state = self.numbers.index(), self.decoded(self.numbers.fresh("state"), a.type)
            steps = self.differ(a.what.step(state, k), b.what.step(state, k), a.type)
            return z3.Or(
                *reasons,
                number(a.what.count) != number(b.what.count),
                self.differ(a.what.start, b.what.start, a.type),
                z3.And(number(k) < number(a.what.count), steps),
            )
        return z3.Or(*reasons, self.differ(a.what, b.what, a.type))

    def chained(self, first: Loop, second: Loop) -> Loop:
        """A fold that starts from the result of another takes the steps of both, in turn."""

        def step(state: Value, t: Size) -> Value:
            is_first = self.numbers.size(t) < self.numbers.size(first.count)
            return self.choose(is_first, first.step(state, t), second.step(state, t - first.count))

        return Loop(first.count + second.count, first.start, step)

    def flattened(
        self,
        outer: Loop,
        inner: Callable[[Value, Size], Loop],
        result: Value,
        type: Type,
        side: str,
    ) -> Value:
        """A fold whose steps are folds that go on from its state is one long fold.

        That is so if all the inner folds have the first one's length, but for a shorter last one.
        """
        number, any_state = self.numbers.size, outer.start

        def length(o: Size) -> Size:
            return inner(any_state, o).count

        width, last, o = length(size(0)), length(outer.count - 1), self.numbers.index()
        regular = z3.And(
            number(outer.count) >= 0,
            z3.Or(number(outer.count) == 0, z3.And(number(last) >= 0, number(last - width) <= 0)),
        )
        # z3 chooses o, and may choose one that shows a difference, if there is one.
        varies = z3.And(number(o) < number(outer.count - 1), number(length(o)) != number(width))
        some = minimum(outer.count, size(1))
        flat = Loop(
            some * ((outer.count - 1) * width + last),
            outer.start,
            lambda state, t: inner(state, t // width).step(state, t % width),
        )
        return self.choose(z3.And(regular, z3.Not(varies)), self.folded(flat, type, side), result)


def _are_alike(a: _Named, b: _Named) -> bool:
    return type(a.what) is type(b.what) and _skeleton(a.type) == _skeleton(b.type)


def _skeleton(type: Type) -> object:
    if isinstance(type, Array):
        return [_skeleton(type.element)]
    return tuple(map(_skeleton, type.items)) if isinstance(type, Tuple) else type
