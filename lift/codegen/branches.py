"""Lowering `if`: a branch where all lanes agree, and otherwise a choice between both values."""

from __future__ import annotations

from lift.codegen import loops as ir
from lift.codegen.emitter import lane_of, vector
from lift.codegen.environment import Environment, Value
from lift.codegen.loops import Expr
from lift.ir.terms import Call, Term
from lift.ir.types import BOOL, INT, Scalar, map_leaves

_LIBRARY_CALLS = ("Sin", "Cos")
"""The calls that the rule `polynomials` keeps, for the rare lanes that need them."""


class Branches(Environment):
    def _choice(self, term: Call, name: str) -> Value:
        test = self.value(term.args[0])
        if test.lanes == 1:
            result = self._allocate(name, term.type, self._lanes_of(term))
            self._branch(test, term, result)
            return result
        test, outer = self.bind(test, "test"), self.speculating
        self.speculating = True
        yes, no = self._if_taken(test, term.args[1]), self.value(term.args[2])
        self.speculating = outer
        return map_leaves(lambda a, b: self.op("select", [test, a, b], a.type), yes, no)

    def _if_taken(self, test: Expr, branch: Term) -> Value:
        """A branch under a vector test. A library call is left out where no lane takes it."""
        if not (isinstance(branch, Call) and branch.op.name in _LIBRARY_CALLS):
            return self.value(branch)
        assert isinstance(branch.type, Scalar)
        result = self._allocate("rare", branch.type, test.lanes)
        self._copy(ir.Constant(0.0, branch.type.computed), result)
        taken = self.cast(test, INT)
        for bit in range(test.lanes.bit_length() - 1):
            taken = self.bind(taken, "taken")
            swapped = vector([lane_of(taken, k ^ (1 << bit)) for k in range(test.lanes)])
            taken = self.op("BitOr", [taken, swapped], INT)
        some = self.cast(lane_of(self.bind(taken, "taken"), 0), BOOL)
        with self.block() as call:
            self.write(branch, result)
        self.emit(ir.If(some, tuple(call)))
        return result

    def _branch(self, test: Expr, term: Call, destination: Value) -> None:
        blocks = []
        for branch in term.args[1:]:
            with self.block() as statements:
                self.write(branch, destination)
            blocks.append(tuple(statements))
        self.emit(ir.If(test, *blocks))
