"""Rules that take a part of a nest's body out of its loops, and store it as an earlier stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lift.analysis.accesses import has_loop, is_loop
from lift.analysis.masks import under
from lift.ir import patterns as p
from lift.ir.bounds import is_total
from lift.ir.errors import RewriteError
from lift.ir.nests import Loop, loop_of, wrap
from lift.ir.primitives import IF, IN_RANGE, element, is_call, is_read, literal, unguarded
from lift.ir.sizes import size
from lift.ir.terms import (
    Binding,
    Call,
    Lam,
    Let,
    Term,
    Var,
    fingerprint,
    live_let,
    size_of,
    unlet,
    walk,
    with_children,
)
from lift.ir.types import Scalar, has_array
from lift.ir.varying import is_varying
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.candidates import Parameters, SearchSite, values_of
from lift.rewrites.rule import Context, examples, rule


@dataclass(frozen=True)
class Subterm:
    """A term inside some loops, whose indices alone decide whether it runs."""

    term: Term
    loops: tuple[Call, ...] = ()
    """Outermost first. Each has a positive length, or one that varies from call to call."""
    bindings: tuple[Binding, ...] = ()
    """Those that are in its scope, and inside the outermost loop."""
    guards: tuple[tuple[Term, bool], ...] = ()
    """The tests of the branches around it, each with the outcome that leads to it."""

    def parts(self) -> Iterator[Subterm]:
        term = self.term
        if isinstance(term, Let):
            for child in (*(value for _, value in term.bindings), term.body):
                yield replace(self, term=child, bindings=(*self.bindings, *term.bindings))
        elif is_call(term, p.GENERATE) or (is_call(term, p.FOLD) and not has_array(term.type)):
            loop, body = loop_of(term)
            extent = loop.index.extent
            if extent is not None and ((extent.constant or 0) > 0 or is_varying(extent)):
                yield replace(self, term=body, loops=(*self.loops, term))
        elif is_call(term, IF) and term.args[0].free <= {loop_of(v)[0].index for v in self.loops}:
            for branch, outcome in zip(term.args[1:], (True, False), strict=True):
                yield replace(self, term=branch, guards=(*self.guards, (term.args[0], outcome)))
        elif isinstance(term, Call):
            children = (child for child in unguarded(term) if not isinstance(child, Lam))
            yield from (replace(self, term=child) for child in children)

    def folds(self) -> Iterator[Subterm]:
        """The folds in it that can be stored, outer ones first."""
        if is_call(self.term, p.FOLD) and self.can_be_stored:
            yield self
        for part in self.parts():
            yield from part.folds() if part.term.names else ()

    @property
    def closed(self) -> Term:
        """The term with the bindings that it needs."""
        return live_let(self.bindings, self.term)

    @property
    def indices(self) -> list[Var]:
        """Those of the loops around it on which it depends."""
        free = self.closed.free
        return [index for loop in self.loops if (index := loop_of(loop)[0].index) in free]

    @property
    def can_be_stored(self) -> bool:
        """The bindings that it needs are copied, so they must have one value however they run."""
        type = self.term.type
        if not (self.loops and isinstance(type, Scalar) and type == type.computed):
            return False
        closed, steps = self.closed, (loop.args[-1] for loop in self.loops)
        states = {v for step in steps if isinstance(step, Lam) for v in step.params[:-1]}
        copied = [value for var, value in self.bindings if var in dict(unlet(closed)[0])]
        calls = (node for value in copied for node in walk(value) if isinstance(node, Call))
        # A loop whose length varies may not run at all.
        skipped = (v for v in self.loops if loop_of(v)[0].index not in closed.free)
        if (self.guards or any(v.args[0].free for v in skipped)) and not _is_total(closed):
            return False
        return (
            states.isdisjoint(closed.free)
            and not is_call(self.term, IN_RANGE)
            and not any(map(has_loop, copied))
            and not any(call.op.is_elementary or call.op is IN_RANGE for call in calls)
        )

    def operands(self) -> list[Subterm]:
        """The largest computations in a fold's step that some loop around the fold repeats."""
        step = loop_of(self.term)[0].index

        def find(part: Subterm) -> Iterator[Subterm]:
            if (
                not isinstance(part.term, Call | Let)
                or is_read(part.term)
                or part.guards != self.guards
            ):
                return
            is_repeated = step in part.indices and len(part.indices) < len(part.loops)
            if is_repeated and not has_loop(part.term) and part.can_be_stored:
                yield part
            else:
                yield from (each for inner in part.parts() for each in find(inner))

        return [operand for part in self.parts() for operand in find(part)]


def _is_total(term: Term) -> bool:
    """Whether a term can run where its guards don't hold. An index might make a loop long there."""
    counts = (size_of(v.args[0]) for v in filter(is_loop, walk(term)) if v.args[0].free)
    return all(map(is_varying, counts)) and is_total(term)


def _fold_named(term: Term, name: str) -> Subterm:
    for fold in Subterm(term).folds():
        if loop_of(fold.term)[0].name == name:
            return fold
    raise RewriteError(f"it has no fold {name} that can run ahead of the loops around it")


def _folds(site: SearchSite) -> Iterator[Parameters]:
    return values_of("fold", (loop_of(each.term)[0].name for each in Subterm(site.term).folds()))


def _stored(term: Term, parts: Sequence[Subterm], name: str, context: Context) -> Term:
    stages: dict[object, Binding] = {}
    reads: dict[Term, Term] = {}
    for part in parts:
        if part.term not in reads:
            # Every place that shares the term will read the array, under guards of its own.
            is_guarded = has_loop(part.term) and sum(n is part.term for n in walk(term)) == 1
            own = [g for g in part.guards if is_guarded and g[0].free <= {*part.indices}]
            value = under(own, part.closed, literal(0, part.term.type))
            array = with_fresh_names(wrap(map(Loop, part.indices), value), context)
            if (key := fingerprint(array)) not in stages:
                stages[key] = Var(context.fresh(name), array.type), array
            reads[part.term] = element(stages[key][0], *map(size, part.indices))

    def replaced(node: Term) -> Term:
        if node in reads:
            return reads[node]
        node = with_children(node, map(replaced, node.children))
        return live_let(node.bindings, node.body) if isinstance(node, Let) else node

    return live_let(list(stages.values()), replaced(term))


@rule(
    "store-fold",
    "loops",
    is_loop,
    purpose="choose what to store",
    candidates=_folds,
    test=examples(
        """Generate(3, i => Fold(4, z, (a, j) =>
           Step(a, Fold(5, z, (b, k) => Step(b, W[0][i][k] * W[0][j][k], k)), j)))""",
        """Generate(3, i => Generate(4, j =>
           if i == j then z else Fold(5, z, (b, k) => Step(b, W[0][i][k] * W[0][j][k], k))))""",
        fold=["k"],
        loop="i",
    ),
)
def store_fold(term: Call, context: Context, fold: str) -> Term:
    """Computes an inner fold ahead of the loops around it, for each value of the indices that it
    uses. A matrix product inside a reduction then becomes a nest of its own, which can be tiled.
    A fold under a test of the indices must stay in range, and keeps the tests of its own indices.

    Generate(3, i => Fold(4, z, (a, j) => g(a, Fold(n, y, (b, k) => f(b, i, j, k)))))
    ~> let t = Generate(3, i => Generate(4, j => Fold(n, y, (b, k) => f(b, i, j, k)))) in
       Generate(3, i => Fold(4, z, (a, j) => g(a, t[i][j])))
    """
    return _stored(term, [_fold_named(term, fold)], "totals", context)


@rule(
    "store-operands",
    "loops",
    is_loop,
    purpose="choose what to store",
    candidates=_folds,
    test=examples(
        """Generate(3, i => Generate(4, j => Fold(5, z, (a, k) =>
           let x = W[0][k][i] in Step(a, H(x) * F(W[0][k][j], j), k))))""",
        fold=["k"],
        loop="i",
    ),
)
def store_operands(term: Call, context: Context, fold: str) -> Term:
    """Stores each operand that a fold computes, if a loop around the fold would compute it again.
    Two that are computed alike, as in a covariance, share one array.

    Generate(3, i => Generate(4, j => Fold(5, z, (a, k) => a + f(i, k) * g(j, k))))
    ~> let u = Generate(3, i => Generate(5, k => f(i, k))) in
       let v = Generate(4, j => Generate(5, k => g(j, k))) in
       Generate(3, i => Generate(4, j => Fold(5, z, (a, k) => a + u[i][k] * v[j][k])))
    """
    if not (operands := _fold_named(term, fold).operands()):
        raise RewriteError(f"no loop repeats what the fold {fold} computes")
    return _stored(term, operands, "operand", context)
