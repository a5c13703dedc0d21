"""Lowering `if`: a branch where all lanes agree, and otherwise a choice between both values."""

from __future__ import annotations

from lift.codegen import loops as ir
from lift.codegen.environment import Environment, Value
from lift.codegen.lanes import any_of
from lift.codegen.loops import Expr
from lift.ir.patterns import FOLD, ITERATE, WHILE
from lift.ir.primitives import IN_RANGE, is_call, literal_value
from lift.ir.terms import Call, Term, walk
from lift.ir.types import BOOL, map_leaves

_LIBRARY_CALLS = ("Sin", "Cos")
"""The calls that the rule `polynomials` keeps, for the rare lanes that need them."""


class Branches(Environment):
    def _choice(self, term: Call, name: str) -> Value:
        test = self.value(term.args[0])
        if test.lanes == 1:
            result = self._allocate(name, term.type, self._lanes_of(term))
            self._branch(test, term, result)
            return result
        test = self.bind(test, "test")
        yes = self._masked(test, term.args[1])
        no = self._masked(self.op("!", [test], BOOL), term.args[2])
        return self._select(test, yes, no)

    def _masked(self, test: Expr, branch: Term) -> Value:
        """A branch's value, in the lanes where a test holds."""
        mask = self.active(test)
        with self.only(mask):
            if not _needs_a_lane(branch):
                return self.value(branch)
            result = self._allocate("taken", branch.type, self.width)
            self._copy(map_leaves(lambda part: ir.Constant(0, part.type), result), result)
            with self.block() as taken:
                self.write(branch, result)
        self.emit(ir.If(any_of(mask), tuple(taken)))
        return result

    def _branch(self, test: Expr, term: Call, destination: Value) -> None:
        blocks = []
        for branch in term.args[1:]:
            with self.block() as statements:
                self.write(branch, destination)
            blocks.append(tuple(statements))
        self.emit(ir.If(test, *blocks))


def _needs_a_lane(branch: Term) -> bool:
    """Whether a branch must be left out when no lane takes it.

    A check or a loop that all lanes share is then just what scalar code would run.
    """
    if isinstance(branch, Call) and branch.op.name in _LIBRARY_CALLS:
        return True
    return any(map(_may_not_end, walk(branch)))


def _may_not_end(term: Term) -> bool:
    if isinstance(term, Call) and term.op.definition:
        return any(map(_may_not_end, walk(term.op.definition)))
    if is_call(term, FOLD):
        return literal_value(term.args[0]) is None
    return is_call(term, IN_RANGE, ITERATE, WHILE)
