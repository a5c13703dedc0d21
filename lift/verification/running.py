"""Running one side of a test, which must end whatever functions and values it was given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lift.ir.errors import InputError, Source, Span
from lift.ir.interpreter import interpret
from lift.ir.patterns import ITERATE, WHILE
from lift.ir.primitives import ARRAY, INDEX, TUPLE, field, is_call
from lift.ir.scalars import ADD, CASTS, COMPARISONS, both
from lift.ir.terms import Call, Function, Lam, Term, Var, idx, instantiate, let, with_children
from lift.ir.types import INT, INT64

_LIMIT = Span(Source("the limit on rounds", ""), 0, 0)


def run(function: Function, inputs: Sequence[Any], exact: bool, rounds: int) -> Any:
    """The result, or an `InputError`. So is a `While` or an `Iterate` of more than `rounds`."""
    try:
        return interpret(replace(function, body=_bounded(function.body, rounds)), inputs, exact)
    except InputError as error:
        if error.span is _LIMIT:
            raise InputError(f"a loop goes on for more than {rounds} rounds") from None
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
