"""A sum of products, seen through the arrays that its spelling happens to name."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass

from lift.ir import patterns as p
from lift.ir.laws import accumulation
from lift.ir.nests import continues
from lift.ir.primitives import IF, IN_RANGE, INDEX, indexed, is_call, literal_value
from lift.ir.scalars import ADD, MUL
from lift.ir.terms import (
    Call,
    Lam,
    Let,
    Term,
    Var,
    instantiate,
    transform,
    unlet,
    walk,
    with_children,
)
from lift.ir.types import Scalar

_MAX_EXPANSIONS = 200
"""Definitions that each use the last one twice would otherwise grow exponentially."""


@dataclass(frozen=True)
class Sum:
    """`start` plus, for all `steps` at which the `guards` hold, the product of the `factors`."""

    whole: Call
    """Its folds, in their own order, and with no `let` in them."""
    steps: tuple[Var, ...]
    factors: tuple[Term, Term]
    guards: tuple[Term, ...]
    absorbed: frozenset[Var]
    """The arrays of partial sums that are part of it."""

    @property
    def start(self) -> Term:
        return self.whole.args[1]

    def with_factor(self, side: int, factor: Term) -> Term:
        def change(term: Term) -> Term | None:
            if not (is_call(term, MUL) and term.args == self.factors):
                return None
            return MUL(*(factor if k == side else old for k, old in enumerate(self.factors)))

        return transform(self.whole, change)


def sum_of(fold: Call, definitions: ChainMap[Var, Term], local: frozenset[Var]) -> Sum | None:
    """Elements of the `definitions` are written in. Only `local` ones may be partial sums."""
    opened: dict[Var, Term] = {}
    reader = _Reader(definitions.new_child(opened), local)
    try:
        whole = reader.fold(fold)
    except _NoSumError:
        return None
    if not whole.free.isdisjoint(opened):
        return None
    a, b = reader.factors
    sums = frozenset(reader.absorbed)
    return Sum(whole, tuple(reader.steps), (a, b), tuple(reader.guards), sums)


def is_plain(term: Term) -> bool:
    """Whether a term has no loop but `Generate`, and can't fail."""
    calls = (node for node in walk(term) if isinstance(node, Call) and node.op is not p.GENERATE)
    return not any(c.op is IN_RANGE or any(isinstance(a, Lam) for a in c.args) for c in calls)


class _NoSumError(Exception):
    pass


class _Reader:
    def __init__(self, definitions: ChainMap[Var, Term], local: frozenset[Var]) -> None:
        self._definitions, self._local = definitions, set(local)
        self._expansions = 0
        self.steps: list[Var] = []
        self.factors: tuple[Term, ...] = ()
        self.guards: list[Term] = []
        self.absorbed: set[Var] = set()

    def fold(self, fold: Call) -> Call:
        function = fold.args[2]
        assert isinstance(function, Lam)
        acc, k = function.params
        self.steps.append(k)
        return p.fold(k, fold.args[1], acc, self._step(acc, function.body))

    def _step(self, acc: Var, step: Term) -> Term:
        bindings, _ = unlet(step)
        if any(acc in value.free for _, value in bindings):
            raise _NoSumError
        step = self._opened(step)
        if is_call(step, IF) and step.args[2] is acc and acc not in step.args[0].free:
            return IF(self._guard(step), self._step(acc, step.args[1]), acc)
        if is_call(step, p.FOLD) and continues(step, acc):
            return self.fold(step)
        added = accumulation(acc, step)
        if added is None or added.op is not ADD or added.regrouped:
            raise _NoSumError
        return ADD(acc, self._operand(added.operand))

    def _operand(self, term: Term) -> Term:
        term = self._opened(term)
        array, indices = indexed(term)
        if isinstance(array, Var) and array in self._definitions:
            if array not in self._local and not is_plain(self._definitions[array]):
                raise _NoSumError
            self.absorbed.add(array)
            return self._operand(self._element(self._definition(array), indices))
        if is_call(term, IF) and literal_value(term.args[2]) == 0:
            return IF(self._guard(term), self._operand(term.args[1]), term.args[2])
        if is_call(term, p.FOLD) and literal_value(term.args[1]) == 0:
            return self.fold(term)
        if not is_call(term, MUL):
            raise _NoSumError
        self.factors = tuple(map(self._inlined, term.args))
        return MUL(*self.factors)

    def _guard(self, choice: Call) -> Term:
        self.guards.append(self._inlined(choice.args[0]))
        return self.guards[-1]

    def _opened(self, term: Term) -> Term:
        """The body of a `let`, whose bindings are noted."""
        bindings, body = unlet(term)
        if any(var.extent is not None for var, _ in bindings):
            raise _NoSumError
        self._definitions.update(bindings)
        self._local.update(var for var, _ in bindings)
        return body

    def _definition(self, var: Var) -> Term:
        self._expansions += 1
        if self._expansions > _MAX_EXPANSIONS:
            raise _NoSumError
        return self._definitions[var]

    def _element(self, array: Term, indices: list[Term]) -> Term:
        for k, index in enumerate(indices):
            array = self._opened(array)
            if is_call(array, IF):
                test, *branches = array.args
                return IF(test, *(self._element(branch, indices[k:]) for branch in branches))
            is_made = is_call(array, p.GENERATE)
            array = instantiate(array.children[1], index) if is_made else INDEX(array, index)
        return array

    def _inlined(self, term: Term) -> Term:
        if isinstance(term, Let):
            if not is_plain(term):
                raise _NoSumError
            return self._inlined(self._opened(term))
        array, indices = indexed(term)
        if isinstance(array, Var) and array in self._definitions:
            is_element = isinstance(term.type, Scalar) or array in self._local
            if is_element and is_plain(self._definitions[array]):
                return self._inlined(self._element(self._definition(array), indices))
        if isinstance(term, Lam):
            raise _NoSumError
        return with_children(term, map(self._inlined, term.children))
