"""Values over a batch of iterations, and the variables that hold them.

A value is an array, or nested tuples of arrays: an array of tuples is held as a tuple of arrays.
Each enclosing `Map` or `Generate` adds a leading batch axis, of length 1 where the value doesn't
vary along it, and runs over as many elements at a time as keeps the batch's memory bounded.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from lift.ir import patterns as p
from lift.ir.primitives import FIELD, INDEX, TUPLE, indexed, is_call
from lift.ir.scalars import Values
from lift.ir.sizes import Symbol
from lift.ir.terms import Call, Lam, Let, Term, Var
from lift.ir.types import Type, assemble, leaves, map_leaves

_BATCH_ELEMENTS = 1 << 21

Value = Any
Picks = Sequence[Values]
"""The positions to compute along each leading dimension of a result."""


@dataclass(frozen=True)
class Frame(ABC):
    """The variables in scope, over a batch of iterations of which only the `active` ones count."""

    values: ChainMap[Symbol, tuple[int, Value]]
    batch: tuple[int, ...]
    active: Values
    exact: bool

    @property
    def axis(self) -> int:
        """The axis of an array value's outer dimension."""
        return len(self.batch)

    def bind(self, var: Var, value: Value) -> None:
        self.values[var] = self.axis, value

    def lookup(self, var: Symbol) -> Value:
        depth, value = self.values[var]
        added = (slice(None),) * depth + (None,) * (self.axis - depth) + (...,)
        return map_leaves(lambda a: a[added], value)

    def constant(self, value: Any, dtype: Any) -> Values:
        return np.full((1,) * self.axis, value, dtype)

    def child(self) -> Self:
        return type(self)(self.values.new_child(), self.batch, self.active, self.exact)

    def nested(self, count: int) -> Self:
        return replace(self, batch=(*self.batch, count), active=self.active[..., None])

    def only(self, where: Values) -> Self:
        return replace(self, active=self.active & where)

    @abstractmethod
    def evaluate(self, term: Term, picks: Picks = ()) -> Value:
        """A term's value, or only the picked positions of it."""

    @abstractmethod
    def index(self, term: Term) -> Values:
        """An integer term as an index, which doesn't wrap."""

    def apply(self, function: Term, *args: Value, picks: Picks = ()) -> Value:
        assert isinstance(function, Lam)
        inner = self.child()
        for param, arg in zip(function.params, args, strict=True):
            inner.bind(param, arg)
        return inner.evaluate(function.body, picks)

    def chunks(self, count: int, *bodies: Term) -> Iterator[tuple[Self, slice]]:
        """Frames that run `bodies` for `count` iterations in all, with those that each covers."""
        step = max(1, _BATCH_ELEMENTS // (math.prod(self.batch) * max(map(_footprint, bodies))))
        for start in range(0, count, step):
            stop = min(start + step, count)
            yield self.nested(stop - start), slice(start, stop)

    def positions(self, indices: Values) -> Values:
        return indices.reshape((1,) * self.axis + (-1,))

    def along(self, value: Value, key: Any) -> Value:
        """Index the outer dimension of an array value."""
        return map_leaves(lambda a: a[(slice(None),) * self.axis + (key, ...)], value)

    def zeros(self, type: Type) -> Value:
        lead = (1,) * self.axis
        return assemble(type, [np.zeros(lead + s, t.computed.dtype) for s, t in leaves(type)])

    def concatenate(self, values: Sequence[Value]) -> Value:
        def join(*arrays: Values) -> Values:
            lead = tuple(map(max, zip(*{a.shape[: self.axis] for a in arrays}, strict=True)))
            full = [np.broadcast_to(a, lead + a.shape[self.axis :]) for a in arrays]
            return full[0] if len(full) == 1 else np.concatenate(full, self.axis)

        return map_leaves(join, *values)

    def stack(self, values: Sequence[Value]) -> Value:
        return self.concatenate([self.along(value, None) for value in values])

    def select(self, test: Values, yes: Value, no: Value) -> Value:
        return map_leaves(lambda a, b: np.where(_align(test, a), a, b), yes, no)

    def filled(self, value: Value) -> Value:
        """A value with its innermost batch axis at full length."""
        k = self.axis - 1
        return map_leaves(
            lambda a: np.broadcast_to(a, (*a.shape[:k], self.batch[k], *a.shape[k + 1 :])), value
        )


def _align(lead: Values, array: Values) -> Values:
    return lead.reshape(lead.shape + (1,) * (array.ndim - lead.ndim))


_footprints: WeakKeyDictionary[Term, int] = WeakKeyDictionary()


def _footprint(term: Term) -> int:
    """Roughly, the most elements that one iteration over `term` holds at a time."""
    if term not in _footprints:
        inner = list(term.children)
        own = 1
        if isinstance(term, Call) and term.op not in (FIELD, p.ZIP, TUPLE):
            inner += [term.op.definition] if term.op.definition else []
            own = _elements(term.type)
        if is_call(term, INDEX):
            # The rows on the way to `xs[i][j]` are never made.
            array, indices = indexed(term)
            inner = [array, *indices]
        held = [var.type for var, _ in term.bindings] if isinstance(term, Let) else []
        _footprints[term] = max([1, own, *map(_footprint, inner)]) + sum(map(_elements, held))
    return _footprints[term]


def _elements(type: Type) -> int:
    return sum(math.prod(shape) for shape, _ in leaves(type))
