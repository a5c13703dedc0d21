"""Operators that choose one of their operands, as ArgMax's does.

Such an operator seldom commutes, since it must settle ties by order. If it is associative, though,
it ranks the values, and takes either the first or the last of those that rank highest. So operands
that carry their positions can be combined in any order.
"""

from __future__ import annotations

from dataclasses import dataclass

from lift.ir.laws import is_associative
from lift.ir.primitives import IF, TUPLE, field, is_atomic, is_call
from lift.ir.scalars import COMPARISONS, NOT
from lift.ir.semigroups import scalars_of
from lift.ir.terms import Lam, Term, Var, fingerprint, instantiate, substitute, unlet
from lift.ir.types import INT, Tuple


@dataclass(frozen=True)
class Choice:
    """Two operators on pairs of a position and a value."""

    in_order: Lam
    """For a second operand that is known to be the later one."""
    in_any_order: Lam


def choice(combine: Lam) -> Choice | None:
    replaces = _replaces(combine)
    if replaces is None:
        return None
    a, b = (Var(name, Tuple((INT, combine.type))) for name in ("best", "rival"))
    forwards = instantiate(replaces, field(a, 1), field(b, 1))
    backwards = NOT(instantiate(replaces, field(b, 1), field(a, 1)))
    wins = IF(COMPARISONS["<"](field(a, 0), field(b, 0)), forwards, backwards)
    in_order = Lam((a, b), IF(forwards, b, a))
    # With positions, the proof is about which operand is chosen, and not only about its value.
    return Choice(in_order, Lam((a, b), IF(wins, b, a))) if is_associative(in_order) else None


def _replaces(combine: Lam) -> Lam | None:
    """The test under which an operator gives its second operand, if it else gives its first."""
    bindings, body = unlet(combine.body)
    if not (is_call(body, IF) and all(is_atomic(value) for _, value in bindings)):
        return None
    for var, value in reversed(bindings):
        body = substitute(body, {var: value})
    test, *branches = body.children
    first, second, yes, no = map(_key, (*combine.params, *branches))
    if (yes, no) == (second, first):
        return Lam(combine.params, test)
    return Lam(combine.params, NOT(test)) if (yes, no) == (first, second) else None


def _key(value: Term) -> object:
    """Equal for a tuple and the tuple of its fields."""
    return fingerprint(TUPLE(*scalars_of(value)))
