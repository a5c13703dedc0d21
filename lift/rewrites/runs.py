"""Runs of a loop's steps, folded apart: what the rules that regroup a loop build on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeGuard

from lift.ir import patterns as p
from lift.ir.errors import RewriteError
from lift.ir.laws import Accumulation, accumulation, rounds
from lift.ir.primitives import element, index_variable, is_atomic, is_call, is_read
from lift.ir.semigroups import Semigroup, semigroup
from lift.ir.sizes import Size, maximum, size
from lift.ir.terms import Binding, Call, Idx, Lam, Term, instantiate, let, size_of

Items = Callable[[Size], Term]
"""What a step is given at each position: an index, or an element."""


def has_state(term: Term) -> TypeGuard[Call]:
    return is_call(term, p.FOLD, p.SCAN, p.REDUCE_BY_INDEX)


def step_of(loop: Call) -> Lam:
    """Its last function, since a While has its test first."""
    return next(arg for arg in reversed(loop.args) if isinstance(arg, Lam))


def start_of(loop: Call) -> Term:
    """The first state of a Fold, an Iterate or a While."""
    return loop.args[1 if loop.op is p.FOLD else 2]


def steps_of(loop: Call) -> Size:
    """The length of a Generate, a Fold, a Scan or a ReduceByIndex."""
    takes_array = loop.op in (p.SCAN, p.REDUCE_BY_INDEX)
    return p.length_of(loop.args[-1]) if takes_array else size_of(loop.args[0])


def elements_of(array: Term, named: Callable[[str, Term], Term]) -> Items:
    """Those of a Generate are computed where they are read. Any other array is `named` first."""
    if is_call(array, p.GENERATE):
        return lambda i: instantiate(step_of(array), Idx(i))
    source = named("source", array)
    return lambda i: element(source, i)


def operator_of(loop: Call, exact: bool) -> Semigroup:
    """The associative operator in a loop's step, or else a refusal."""
    group = semigroup(step_of(loop))
    if group is None:
        raise RewriteError("its operator is not proved associative")
    if exact and group.rounds:
        raise RewriteError("regrouping it would change its rounding")
    return group


def accumulation_of(step: Term, exact: bool) -> Accumulation:
    """A fold's step as a built-in operator on its accumulator, or else a refusal."""
    found = accumulation(step.params[0], step.body) if isinstance(step, Lam) else None
    if found is None:
        raise RewriteError(
            "its step is not Add, Mul, Min, Max or a bit operation on the accumulator"
        )
    if exact and rounds(found.op, step.type):
        raise RewriteError("regrouping it would change its rounding")
    return found


def applied(function: Lam, *args: Term) -> Term:
    """A function's body, in which no argument is computed twice."""
    bindings: list[Binding] = []
    uses: list[Term] = []
    for param, arg in zip(function.params, args, strict=True):
        if is_atomic(arg) or is_read(arg):
            uses.append(arg)
        else:
            bindings.append((param.renamed(), arg))
            uses.append(bindings[-1][0])
    return let(bindings, instantiate(function, *uses))


def fold_over(step: Lam, count: Size | int, start: Term, items: Items) -> Term:
    acc, k = step.params[0].renamed("acc"), index_variable("k", count)
    is_empty = size(count) == size(0)
    return start if is_empty else p.fold(k, start, acc, applied(step, acc, items(size(k))))


def run_total(step: Lam, group: Semigroup, count: Size | int, items: Items) -> Term:
    """A run of steps by itself. With no neutral value, it starts from its first operand."""
    if group.neutral is not None:
        return fold_over(step, count, group.neutral, items)
    first = applied(group.operand, items(size(0)))
    return fold_over(step, maximum(size(count) - 1, size(0)), first, lambda k: items(k + 1))
