"""Partial evaluation: a loop's steps are written out, each with the integers that it will have."""

from __future__ import annotations

from typing import TypeGuard

from lift.ir import patterns as p
from lift.ir.bounds import check_indices, implied
from lift.ir.errors import RewriteError
from lift.ir.primitives import IN_RANGE, is_call, literal_value
from lift.ir.prover import in_range, prove
from lift.ir.terms import Call, Idx, Term, idx, size_of
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.index_form import Converter, Thunk
from lift.rewrites.rule import Context, examples, rule
from lift.rewrites.runs import start_of, step_of

MOST_STEPS = 32
"""Each step takes its own time to compile."""


def has_steps(term: Term) -> TypeGuard[Call]:
    return is_call(term, p.FOLD, p.ITERATE, p.WHILE)


@rule(
    "specialise-steps",
    "loops",
    has_steps,
    purpose="unroll",
    suits=(),
    test=examples(
        """Fold(3, xs, (ys, k) =>
           Generate(N, i => G(ys[i], ys[BitXor(i, ShiftLeft(1, k)) % N])))""",
        """(xs, 1) >> While((_, d) => d < 7, (ys, d) =>
           (Generate(N, i => if i >= d then G(ys[i - d], ys[i]) else ys[i]), 2 * d))""",
        "(z, 1) >> Iterate(3, (a, m) => (Step(a, xs[m % N], m), 3 * m))",
    ),
)
def specialise_steps(term: Call, context: Context) -> Term:
    """Writes out the steps of a Fold, an Iterate or a While whose length doesn't depend on data.
    The integers that follow from a step's number become constants. Divisions, shifts and masks by
    those become index arithmetic, and the indices that are then proved in range lose their checks.

    (xs, 1) >> Iterate(2, (ys, m) => (Generate(n, i => f(ys, i % m)), 2 * m))
    ~> let ys = Generate(n, i => f(xs, 0)) in (Generate(n, i => f(ys, i % 2)), 4)
    """
    return with_fresh_names(written_out(term)[0], context)


def written_out(loop: Call) -> tuple[Term, int]:
    """A loop's steps, and how many they are."""
    evaluator, checked = _PartialEvaluator(()), check_indices(loop)
    assert has_steps(checked)
    return evaluator.block(lambda: evaluator.steps(checked)), evaluator.count


class _PartialEvaluator(Converter):
    count = 0

    def steps(self, loop: Call) -> Term:
        limit, step, state = loop.args[0], step_of(loop), self.term(start_of(loop))
        while self.count <= MOST_STEPS:
            state = self.named(state, "step")
            bound = self._call(limit, state) if loop.op is p.WHILE else limit
            if (known := literal_value(bound)) is None or known > MOST_STEPS:
                break
            if not (known if loop.op is p.WHILE else self.count < known):
                return state
            state = self._call(step, state, *[idx(self.count)] * (loop.op is p.FOLD))
            self.count += 1
        raise RewriteError(f"it is not known to have at most {MOST_STEPS} steps")

    def _choice(self, test: Term, yes: Thunk, no: Thunk) -> Term:
        def knowing(outcome: bool, branch: Thunk) -> Term:
            outer, self._facts = self._facts, (*self._facts, implied(test, outcome))
            value, self._facts = branch(), outer
            return value

        return super()._choice(test, lambda: knowing(True, yes), lambda: knowing(False, no))

    def _simplified(self, term: Call) -> Term:
        if term.op is IN_RANGE and isinstance(index := term.args[1], Idx):
            return (
                index if prove(in_range(index.size, size_of(term.args[0])), self._facts) else term
            )
        return super()._simplified(term)
