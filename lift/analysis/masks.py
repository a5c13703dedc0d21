"""Masks: the tests under which a fold's step changes its state, and the steps at which they hold.

A *mask* compares indices with each other, or with `Int`s that are data. Triangles, bands and tails
are written with masks.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from lift.analysis.accesses import SHORT_FOLD, is_long_fold, is_loop, trip_count
from lift.ir import patterns as p
from lift.ir.bounds import is_total
from lift.ir.laws import neutral
from lift.ir.nests import loop_of
from lift.ir.primitives import (
    IF,
    TUPLE,
    element,
    field,
    is_call,
    is_read,
    literal_value,
)
from lift.ir.prover import OPPOSITES
from lift.ir.scalars import ABS, ADD, COMPARISONS, NOT, SUB, ScalarOp
from lift.ir.sizes import OPERATORS, Atom, Operation, Size, Symbol, maximum, minimum, size
from lift.ir.terms import (
    Binding,
    Call,
    Idx,
    Lam,
    Let,
    Lit,
    Term,
    Var,
    binders,
    fingerprint,
    let,
    live_let,
    size_of,
    transform,
    unlet,
    walk,
    with_children,
)
from lift.ir.types import BOOL, Scalar

Guard = tuple[Term, bool]
"""A test, and the outcome that it must have."""
Bounds = Callable[[Term, Size, Size], tuple[Size, Size]]
"""Gives sizes below and above the values that an `Int` has in a tile, clamped to two numbers."""

_LARGEST = 2**29
"""Sums and differences of indices up to this size fit an `Int`."""
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}


def conjuncts(test: Term, outcome: bool = True) -> list[Guard]:
    """Guards that all hold just where a test has an outcome. `&&` and `||` are `if`s."""
    if is_call(test, NOT):
        return conjuncts(test.args[0], not outcome)
    if is_call(test, IF):
        first, yes, no = test.args
        for taken, arm, other in ((True, yes, no), (False, no, yes)):
            if literal_value(other) is (not outcome):
                return conjuncts(first, taken) + conjuncts(arm, outcome)
    return [] if literal_value(test) is outcome else [(test, outcome)]


def under(guards: Sequence[Guard], term: Term, otherwise: Term) -> Term:
    """A term where all the guards hold, and another elsewhere."""
    for test, outcome in reversed(guards):
        term = IF(test, term, otherwise) if outcome else IF(test, otherwise, term)
    return term


def assuming(term: Term, guards: Collection[Guard]) -> Term:
    """A term as it is where some guards hold."""
    known = {fingerprint(test): outcome for test, outcome in guards}

    def visit(node: Term) -> Term:
        if node.type == BOOL and (outcome := known.get(fingerprint(node))) is not None:
            return Lit(outcome, BOOL)
        node = with_children(node, map(visit, node.children))
        if is_call(node, IF, NOT) and (outcome := literal_value(node.args[0])) is not None:
            return node.args[2 - outcome] if node.op is IF else Lit(not outcome, BOOL)
        return live_let(*unlet(node))

    return visit(term) if guards else term


@dataclass(frozen=True)
class MaskedFold:
    """A fold whose step leaves the state as it is unless all its guards hold.

    The state may be a tile. The guards then hold or fail for each of its elements.
    """

    index: Var
    step: Lam
    """With each `acc + (if c then x else 0)` written as `if c then acc + x else acc`."""
    guards: Sequence[Guard]

    @staticmethod
    def of(fold: Term) -> MaskedFold | None:
        step = fold.children[-1] if is_call(fold, p.FOLD) else None
        if not isinstance(step, Lam) or not any(is_call(node, IF) for node in walk(step)):
            return None
        body, guards = _guarded(step.body, step.params[0])
        return MaskedFold(step.params[1], Lam(step.params, body), guards) if guards else None

    def masks(self, bounds: Bounds = lambda _, low, high: (low, high)) -> dict[Guard, Spans]:
        """The guards that are masks, and the steps at which each holds."""
        loops = [loop_of(loop)[0].index for loop in filter(is_loop, walk(self.step))]
        local = set(binders(self.step))
        # An inner loop whose length differs from step to step counts with the most that it has.
        widened: dict[Symbol, Size] = {
            v: size(Symbol(v.name, extent=size(int(v.interval[1]) + 1)))
            for v in loops
            if v.extent and v.extent.symbols & local and v.interval[1] < _LARGEST
        }
        inner: set[Symbol] = {v for v in loops if v.extent and not v.extent.symbols & local}
        others = local - inner
        inner.update(*(each.symbols for each in widened.values()))
        solver = _Solver(self.index, inner, others, widened, bounds)
        return {guard: spans for guard in self.guards if (spans := solver.spans(*guard))}


def masks_of(term: Term) -> list[Guard]:
    """The masks of a long fold. A short one is written out, so narrowing it would save nothing."""
    fold = MaskedFold.of(term) if is_long_fold(term) else None
    return list(fold.masks()) if fold else []


def unmasked(term: Term) -> Term:
    """A term without the masks of its long folds, as most steps will be once those are narrowed."""
    if not term.names:
        return term
    term = with_children(term, map(unmasked, term.children))
    if (masks := masks_of(term)) and (fold := MaskedFold.of(term)):
        return with_children(term, [*term.children[:2], assuming(fold.step, masks)])
    return term


def is_ragged(fold: Call, index: Var) -> bool:
    """Whether a fold's length depends on an index, and not only at its last value as a chunk's."""
    count, but_last = size_of(fold.args[0]), Symbol("i", (0, max(index.interval[1] - 1, 1)))
    return but_last in count.substitute({index: size(but_last)}).symbols


def is_uneven(index: Var, term: Term) -> bool:
    """Whether an index decides how many steps of a term's long folds run."""
    if index not in term.free or not term.names:
        return False
    if is_long_fold(term) and is_ragged(term, index):
        return True
    if any(index in test.free for test, _ in masks_of(term)):
        return True
    if is_call(term, IF) and index in (free := term.args[0].free) and all(v.extent for v in free):
        return any(is_loop(node) and trip_count(node) > SHORT_FOLD for node in walk(term))
    return any(is_uneven(index, child) for child in term.children)


def _guarded(step: Term, state: Term) -> tuple[Term, list[Guard] | None]:
    """A step with its tests outermost, and its guards. It has None if it never changes anything."""
    if isinstance(step, Let):
        tests, kept = dict[Term, Term](), list[Binding]()
        for var, value in step.bindings:
            if var.type == BOOL and not value.names:
                tests[var] = transform(value, tests.get)
            else:
                kept.append((var, transform(value, tests.get)))
        body, guards = _guarded(transform(step.body, tests.get), state)
        return let(kept, body), guards
    if is_read(step):
        return step, None if fingerprint(step) == fingerprint(state) else []
    if not isinstance(step, Call):
        return step, []
    if is_call(step, IF):
        (yes, if_yes), (no, if_no) = (_guarded(branch, state) for branch in step.args[1:])
        if (if_yes is None) == (if_no is None):
            return IF(step.args[0], yes, no), _shared([if_yes, if_no])
        own = conjuncts(step.args[0], if_no is None)
        return IF(step.args[0], yes, no), own + (if_yes or if_no or [])
    if step.op is TUPLE:
        parts = [_guarded(part, field(state, k)) for k, part in enumerate(step.args)]
        return TUPLE(*(part for part, _ in parts)), _shared([guards for _, guards in parts])
    if step.op in p.STORES:
        body, guards = _guarded(step.args[-1], state)
        return with_children(step, [*step.args[:-1], body]), guards
    if step.op in p.GENERATES:
        loop, body = loop_of(step)
        body, guards = _guarded(body, element(state, size(loop.index)))
        return p.generate(loop.index, body, loop.kind), guards
    if step.op in p.FOLDS and fingerprint(step.args[1]) == fingerprint(state):
        inner = step.args[2]
        assert isinstance(inner, Lam)
        body, guards = _guarded(inner.body, inner.params[0])
        return with_children(step, [*step.args[:2], Lam(inner.params, body)]), guards
    branches = _test_outside(step, state)
    return _guarded(branches, state) if branches else (step, [])


def _test_outside(step: Call, state: Term) -> Term | None:
    """`op(state, if c then x else zero)` as `if c then op(state, x) else state`."""
    op = ADD if step.op is SUB else step.op
    if not (isinstance(op, ScalarOp) and op.neutral and isinstance(step.type, Scalar)):
        return None
    for own, other in [step.args] if step.op is SUB else [step.args, step.args[::-1]]:
        bindings, choice = unlet(other)
        if is_call(choice, IF) and is_read(own) and fingerprint(own) == fingerprint(state):
            zero = literal_value(neutral(op, step.type))
            arms = [own if literal_value(x) == zero else step.op(own, x) for x in choice.args[1:]]
            return let(bindings, IF(choice.args[0], *arms)) if own in arms else None
    return None


def _shared(parts: Sequence[list[Guard] | None]) -> list[Guard] | None:
    changing = [{(fingerprint(g[0]), g[1]): g for g in part} for part in parts if part is not None]
    if not changing:
        return None
    return [guard for key, guard in changing[0].items() if all(key in each for each in changing)]


@dataclass(frozen=True)
class Span:
    """The steps from `start` up to `stop`, which is left out. It may be empty."""

    start: Size
    stop: Size

    def __and__(self, other: Span) -> Span:
        return Span(maximum(self.start, other.start), minimum(self.stop, other.stop))

    def __or__(self, other: Span) -> Span:
        """The least span that holds both."""
        return Span(minimum(self.start, other.start), maximum(self.stop, other.stop))


@dataclass(frozen=True)
class Spans:
    """Where a test may hold for some element of a tile, and where it holds for all of them."""

    some: Span
    every: Span

    def __and__(self, other: Spans) -> Spans:
        return Spans(self.some & other.some, self.every & other.every)

    def __or__(self, other: Spans) -> Spans:
        a, b = self.every, other.every
        return Spans(self.some | other.some, a | b if a.start == b.start or a.stop == b.stop else a)


def extremes(value: Size, over: Collection[Symbol]) -> tuple[Size, Size]:
    """Sizes below and above a size, for all values of some of its indices, which they don't use."""

    def of_atom(atom: Atom) -> tuple[Size, Size] | None:
        if isinstance(atom, Symbol):
            assert atom.extent is not None
            return size(0), extremes(atom.extent - 1, over)[1]
        if atom.operator == "%" or (atom.operator == "/" and (atom.right.constant or 0) <= 0):
            return None
        low, high = zip(extremes(atom.left, over), extremes(atom.right, over), strict=True)
        return OPERATORS[atom.operator](*low), OPERATORS[atom.operator](*high)

    low = high = size(0)
    for term in value.terms:
        whole, (atoms, factor) = Size((term,)), term
        if whole.symbols.isdisjoint(over):
            least = most = whole
        elif len(atoms) == 1 and (ends := of_atom(atoms[0])):
            least, most = (end * factor for end in ends[:: 1 if factor > 0 else -1])
        else:
            least, most = (size(int(end)) for end in whole.interval)
        low, high = low + least, high + most
    return low, high


@dataclass(frozen=True)
class _Solver:
    """Solves tests for a fold's index, over all values of the indices of the loops inside."""

    index: Var
    inner: set[Symbol]
    local: set[Var]
    """The step's other variables."""
    widened: Mapping[Symbol, Size]
    bounds: Bounds

    def spans(self, test: Term, outcome: bool) -> Spans | None:
        """None for a test that isn't a mask."""
        if is_call(test, NOT, IF):
            for join, own in ((Spans.__and__, outcome), (Spans.__or__, not outcome)):
                if len(parts := conjuncts(test, own)) > 1 or (parts and parts[0][0] is not test):
                    return self._joined(join, [(t, b == (own == outcome)) for t, b in parts])
        if not is_call(test, *COMPARISONS.values()):
            return None
        relation, (left, right) = test.op.name if outcome else OPPOSITES[test.op.name], test.args
        if is_call(right, ABS):
            relation, left, right = _MIRRORED.get(relation, relation), right, left
        signs: tuple[int, ...] = (1,)
        if is_call(left, ABS) and relation in _MIRRORED and isinstance(left.args[0], Idx):
            signs, left = (1, -1), left.args[0]
        a, b = self._value(left, right), self._value(right, left)
        if a is None or b is None:
            return None
        if relation in ("==", "!="):
            gaps, is_all = [a - b, b - a], relation == "=="
        else:
            is_all = relation[0] == "<"
            gaps = [(a * sign - b) * (-1 if is_all else 1) for sign in signs]
        found = [self._at_least_zero(gap - (relation in ("<", ">", "!="))) for gap in gaps]
        known = [each for each in found if each]
        join = Spans.__and__ if is_all else Spans.__or__
        return reduce(join, known) if len(known) == len(found) else None

    def _joined(self, join: Callable[[Spans, Spans], Spans], parts: list[Guard]) -> Spans | None:
        known = [spans for part in parts if (spans := self.spans(*part))]
        return reduce(join, known) if len(known) == len(parts) else None

    def _value(self, term: Term, other: Term) -> Size | None:
        """One side of a comparison. Data only matters within the range of the other side."""
        indices = term if isinstance(term, Idx) else other
        if not (isinstance(indices, Idx) and indices.size.within(-_LARGEST, _LARGEST)):
            return None
        if isinstance(term, Idx):
            value = term.size.substitute(self.widened)
            return value if value.symbols & self.local <= {self.index} else None
        if term.names or not (self.local.isdisjoint(term.free) and is_total(term)):
            return None
        least, most = map(int, indices.size.interval)
        low, high = self.bounds(term, size(min(least, 0) - 1), size(max(most, -least) + 1))
        self.inner.add(between := Symbol("between", extent=high - low + 1))
        return low + size(between)

    def _at_least_zero(self, gap: Size) -> Spans | None:
        """The steps at which a size is at least 0, for some element of a tile and for all."""
        some, every = self._solve(gap, True), self._solve(gap, False)
        return Spans(some, every) if some and every else None

    def _solve(self, gap: Size, for_some: bool) -> Span | None:
        k, count = self.index, self.index.extent
        assert count is not None
        gap = extremes(gap, self.inner)[for_some]
        own = [term for term in gap.terms if k in Size((term,)).symbols]
        if not own:
            # It holds at all the steps or at none.
            return Span(size(0), count * minimum(maximum(gap + 1, size(0)), size(1)))
        (atom, *others), factor = own[0]
        if others or len(own) > 1:
            return None
        rest = (gap - size(atom) * factor) // abs(factor)
        if atom is k:
            return Span(-rest, count) if factor > 0 else Span(size(0), rest + 1)
        assert isinstance(atom, Operation)
        if atom.operator != "/" or (by := atom.right.constant or 0) <= 0:
            return None
        inside = atom.left + rest * by if factor > 0 else rest * by + by - 1 - atom.left
        return self._solve(inside, for_some)
