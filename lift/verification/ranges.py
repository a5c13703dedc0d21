"""That every index in a term is in range, as formulas for z3."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import z3

from lift.ir import patterns as p
from lift.ir.primitives import IF, IN_RANGE, INDEX, Primitive, is_call
from lift.ir.sizes import Size
from lift.ir.terms import Call, Lam, Let, Term, size_of, walk
from lift.verification.schemas import Unspecified
from lift.verification.symbolic import Frame
from lift.verification.universe import UnprovableError

_FOLDS = (p.REDUCE, p.SCAN, p.ITERATE, *p.FOLDS)


@dataclass(frozen=True)
class Ranges:
    functions: Mapping[Primitive, Unspecified]
    indices: Callable[[int], Size]
    """The iteration to look at, for each depth of loops."""
    is_assumed: bool
    """Whether the formulas are to be relied on. Then none may be about a state of a fold, for the
    fold may never reach it."""

    def of(self, frame: Frame, term: Term, depth: int = 0) -> Iterator[Any]:
        if not any(map(self._may_fail, walk(term))):
            return
        if isinstance(term, Let):
            for var, value in term.bindings:
                yield from self.of(frame, value, depth)
                frame = frame.after(var, value)
            yield from self.of(frame, term.body, depth)
        elif is_call(term, IF):
            test = frame.evaluate(term.args[0]) != 0
            yield from self.of(frame, term.args[0], depth)
            for outcome, branch in ((test, term.args[1]), (z3.Not(test), term.args[2])):
                yield from (z3.Implies(outcome, each) for each in self.of(frame, branch, depth))
        elif isinstance(term, Call):
            for arg in term.args:
                inside = isinstance(arg, Lam)
                yield from self._loop(frame, term, depth) if inside else self.of(frame, arg, depth)
            yield from self._own(frame, term, depth)

    def _may_fail(self, term: Term) -> bool:
        if not isinstance(term, Call):
            return False
        if term.op in self.functions:
            return any(map(any, self.functions[term.op].extents))
        inner = walk(term.op.definition) if term.op.definition else ()
        return term.op in (INDEX, IN_RANGE, p.WHILE) or any(map(self._may_fail, inner))

    def _own(self, frame: Frame, term: Call, depth: int) -> Iterator[Any]:
        if term.op is INDEX:
            yield _below(frame, term.args[1], p.length_of(term.args[0]))
        elif term.op is IN_RANGE:
            yield _below(frame, term.args[1], size_of(term.args[0]))
        elif term.op.definition:
            yield from self.of(
                *frame.inside(term.op.definition, *map(frame.evaluate, term.args)), depth
            )
        elif term.op in self.functions and not self.is_assumed:
            # What was the body of a loop is safe only for the indices that the loop gave it.
            uses = self.functions[term.op].extents
            if any(s.extent for use in uses for n in filter(None, use) for s in n.symbols):
                raise UnprovableError("the range of a loop depends on another loop")
            yield z3.Or(
                [
                    z3.And([_below(frame, a, n) for a, n in zip(term.args, use, strict=True) if n])
                    for use in uses
                ]
            )

    def _loop(self, frame: Frame, term: Call, depth: int) -> Iterator[Any]:
        k, numbers = self.indices(depth), frame.universe.numbers
        if term.op is p.MAP:
            count = p.length_of(term)
            body = frame.inside(term.args[0], frame.evaluate(term.args[1]).at(k))
        elif term.op in p.GENERATES:
            count, body = p.length_of(term), frame.inside(term.args[1], k)
        elif self.is_assumed:
            return
        elif term.op in _FOLDS:
            function = next(arg for arg in term.args if isinstance(arg, Lam))
            state = frame.universe.decoded(numbers.fresh("state"), function.params[0].type)
            count, body = frame.loop(term).count, frame.step_of(term, state, k)
        else:
            raise UnprovableError(f"the prover doesn't follow {term.op.name}")
        runs = numbers.size(k) < numbers.size(count)
        yield from (z3.Implies(runs, each) for each in self.of(*body, depth + 1))


def _below(frame: Frame, index: Term, length: Size) -> Any:
    number = frame.universe.numbers.size
    position = number(frame.position(index))
    return z3.And(position >= 0, position < number(length))
