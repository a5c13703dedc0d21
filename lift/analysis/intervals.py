"""Interval arithmetic: the least and the greatest value that each integer of a term can have.

The interval of an array is that of all its elements. A result that may wrap has its type's limits.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence

from lift.analysis.accesses import nested_steps
from lift.ir import patterns as p
from lift.ir.primitives import ARRAY, IF, INDEX, indexed, is_call
from lift.ir.scalars import CASTS
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Call, Idx, Lam, Let, Lit, Term, Var, size_of
from lift.ir.types import BOOL, Scalar, shape_of

Interval = tuple[int, int]

_MOST_STEPS = 256
"""Folds are followed step by step up to this length. A sum of more bytes exceeds 16 bits."""
_MONOTONIC: dict[str, Callable[..., int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "negation": operator.neg,
    "BitNot": operator.invert,
    "Min": min,
    "Max": max,
}
_SHIFTS = {"ShiftLeft": operator.lshift, "ShiftRight": operator.rshift}


def integer_of(term: Term) -> Scalar | None:
    """The type of an integer, or of the elements of an array of them."""
    scalar = shape_of(term.type)[1]
    return scalar if isinstance(scalar, Scalar) and scalar.is_integer else None


def hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def holds(scalar: Scalar, interval: tuple[float, float]) -> bool:
    return scalar.limits[0] <= interval[0] and interval[1] <= scalar.limits[1]


class Intervals:
    """Those of the terms that it has been asked about, and of all their parts."""

    def __init__(self, stages: Mapping[Var, Term]) -> None:
        self._values = dict(stages)
        self._found: dict[Term, Interval] = {}
        self._names: dict[Term, Interval] = {}
        self._steps: dict[Symbol, Size] = {}
        """The indices of the folds that are being followed."""

    def of(self, term: Term) -> Interval:
        """Over all the steps of the folds around it. For what is no integer, it means nothing."""
        if term in self._found:
            return self._found[term]
        # Each stage is followed once, since a chain of stencils has exponentially many paths.
        # One that holds bytes isn't followed at all: nothing is narrower.
        for var in (each for each in term.free if isinstance(each, Var) and each in self._values):
            if var not in self._names and (scalar := integer_of(var)) and scalar.bits > 8:
                self._names[var] = self.of(self._values[var])
        return self._evaluate(term)

    def _evaluate(self, term: Term) -> Interval:
        found = self._unwrapped(term)
        if (scalar := integer_of(term)) is None:
            found = (0, 1)
        elif found is None or not holds(scalar, found):
            found = scalar.limits
        self._found[term] = hull(found, self._found.get(term, found))
        return found

    def _unwrapped(self, term: Term) -> Interval | None:
        match term:
            case Idx(value):
                least, most = value.substitute(self._steps).interval
                return (int(least), int(most)) if max(-least, most) < 2**64 else None
            case Lit(value):
                return (int(value), int(value)) if integer_of(term) else None
            case Var():
                return self._names.get(term)
            case Lam(_, body):
                return self._evaluate(body)
            case Let(bindings, body):
                for var, value in bindings:
                    self._values[var] = value
                    self._name(var, self._evaluate(value))
                return self._evaluate(body)
        if is_call(term, *p.FOLDS) and isinstance(term.type, Scalar) and term.type.is_integer:
            count = term.args[0].size.constant if isinstance(term.args[0], Idx) else None
            if count is not None and 0 < nested_steps(term) <= _MOST_STEPS:
                return self._folded(term, count)
        parts = [self._evaluate(child) for child in term.children]
        if not (isinstance(term, Call) and integer_of(term)):
            return None
        if term.op is INDEX:
            return self._evaluate(item) if (item := self._item(term)) else parts[0]
        if term.op in (ARRAY, IF, *p.GENERATES):
            return hull(*parts[term.op is not ARRAY :])
        if term.op in CASTS.values():
            return parts[0] if integer_of(term.args[0]) or term.args[0].type == BOOL else None
        return _operate(term.op.name, parts) if term.op.meaning else None

    def _name(self, var: Var, interval: Interval) -> None:
        self._names[var] = interval
        self._evaluate(var)

    def _folded(self, fold: Call, count: int) -> Interval:
        """Step by step, so that each meets its own weight."""
        state, step = self._evaluate(fold.args[1]), fold.args[2]
        assert isinstance(step, Lam)
        acc, index = step.params
        for k in range(count):
            self._name(acc, state)
            self._steps[index] = size(k)
            state = self._evaluate(step)
        # A rule that copies a fold keeps its variables, so another fold may have these too.
        del self._steps[index], self._names[acc]
        return state

    def _item(self, read: Call) -> Term | None:
        """The number that a read picks from a table at this step, if that is known."""
        array, indices = indexed(read)
        item = self._values.get(array) if isinstance(array, Var) else None
        for index in indices:
            if not (item and is_call(item, ARRAY) and isinstance(index, Idx)):
                return None
            at = size_of(index).substitute(self._steps).constant
            item = item.args[at] if at is not None and 0 <= at < len(item.args) else None
        return None if item is None or item.free else item


def _operate(name: str, operands: Sequence[Interval]) -> Interval | None:
    """An operation on unbounded integers."""
    (low, high), (least, most) = operands[0], operands[-1]
    function = _MONOTONIC.get(name)
    if name == "Div" and least > 0:
        function = operator.floordiv
    if name in _SHIFTS and 0 <= least <= most < 64:
        function = _SHIFTS[name]
    if function:
        corners = [function(*corner) for corner in itertools.product(*operands)]
        return min(corners), max(corners)
    if name == "Abs":
        return max(low, -high, 0), max(-low, high)
    if name == "remainder" and least > 0:
        return 0, most - 1
    if name == "BitAnd" and max(low, least) >= 0:
        return 0, min(top for bottom, top in operands if bottom >= 0)
    if name in ("BitOr", "BitXor") and min(low, least) >= 0:
        return 0, 2 ** max(high, most).bit_length() - 1
    return None
