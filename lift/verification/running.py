"""Running one side of a test, which must end whatever functions and values it was given."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from lift.ir.errors import InputError, Source, Span
from lift.ir.interpreter import Evaluator, Picks
from lift.ir.patterns import ITERATE, WHILE
from lift.ir.primitives import ARRAY, INDEX, TUPLE, field, is_call
from lift.ir.scalars import ADD, CASTS, COMPARISONS, both
from lift.ir.terms import Call, Function, Lam, Term, Var, idx, instantiate, let, with_children
from lift.ir.types import INT, INT64, map_leaves
from lift.verification.limits import Allowance, TooLargeError, seconds_left
from lift.verification.reals import as_intervals, over_the_reals

_LIMIT = Span(Source("the limit on rounds", ""), 0, 0)
_BETWEEN_LOOKS = 64
"""Units of work. A look at the clock is a system call, and takes as long as a unit."""
_BATCHED = 2000
"""The elements that NumPy computes in the time that the interpreter takes over one term."""
_INTERVAL_COST = 4


@dataclass(frozen=True)
class Runner:
    """Gives a result, an `InputError` or a `TooLargeError`."""

    allowance: Allowance
    rounds: int
    """A `While` or an `Iterate` that takes more is an `InputError`."""
    picks: Picks = ()

    def floats(self, function: Function, inputs: Sequence[Any], exact: bool) -> Any:
        bounded = replace(function, body=_bounded(function.body, self.rounds))
        with self._evaluator(1) as evaluator:
            return evaluator.interpret(bounded, inputs, exact, self.picks)

    def intervals(self, function: Function, inputs: Sequence[Any]) -> Any:
        """The result over the reals, or an `UndecidedError`."""
        real = replace(function, body=over_the_reals(_bounded(function.body, self.rounds)))
        values = [map_leaves(as_intervals, value) for value in inputs]
        with self._evaluator(_INTERVAL_COST) as evaluator:
            return evaluator.run(real, values, True, self.picks)

    @contextmanager
    def _evaluator(self, cost: int) -> Iterator[type[Evaluator]]:
        allowance = self.allowance
        floor = allowance.left - allowance.for_one_run

        class Metered(Evaluator):
            def evaluate(self, term: Term, picks: Picks = ()) -> Any:
                work = cost * (1 + math.prod(self.batch) // _BATCHED)
                is_due = allowance.left % _BETWEEN_LOOKS < work
                allowance.left -= work
                if allowance.left < floor or (is_due and not seconds_left()):
                    raise TooLargeError
                return super().evaluate(term, picks)

        try:
            yield Metered
        except InputError as error:
            if error.span is _LIMIT:
                raise InputError(f"a loop goes on for more than {self.rounds} rounds") from None
            raise


def _bounded(term: Term, rounds: int) -> Term:
    term = with_children(term, [_bounded(child, rounds) for child in term.children])
    if isinstance(term, Call) and term.op.unit and term.op.definition:
        own = term.op.definition
        definition = Lam(own.params, _bounded(own.body, rounds))
        return replace(term, op=replace(term.op, definition=definition))
    if is_call(term, ITERATE):
        count = term.args[0]
        too_many = COMPARISONS[">"](CASTS[INT64](count), CASTS[INT64](idx(rounds)))
        return ITERATE(_unless(too_many, count), *term.args[1:])
    if is_call(term, WHILE):
        test, step, start = term.args
        first = TUPLE(idx(0), start)
        now, then, last = (Var(name, first.type) for name in ("now", "then", "last"))
        goes_on = both(
            COMPARISONS["<"](field(now, 0), idx(rounds)), instantiate(test, field(now, 1))
        )
        following = TUPLE(ADD(field(then, 0), idx(1)), instantiate(step, field(then, 1)))
        loop = WHILE(Lam((now,), goes_on), Lam((then,), following), first)
        return let([(last, loop)], _unless(instantiate(test, field(last, 1)), field(last, 1)))
    return term


def _unless(test: Term, value: Term) -> Term:
    """The value, or where the test holds an index out of range."""
    return INDEX(ARRAY(value), CASTS[INT](test), span=_LIMIT)
