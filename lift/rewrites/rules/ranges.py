"""Rules that make a triangle, a band or a tail cost only its own elements.

`widen-fold` and `mask-fold` put a range into one form, a fold of a fixed length with a mask, which
is tiled like any other fold. Then `narrow-fold` gives each tile only the steps that it needs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from lift.analysis.accesses import reads
from lift.analysis.masks import Guard, MaskedFold, Span, assuming, conjuncts, extremes, under
from lift.ir import patterns as p
from lift.ir.bounds import fits_int, is_total
from lift.ir.errors import RewriteError
from lift.ir.laws import neutral
from lift.ir.nests import Loop, Nest, loop_of, outermost_folds, wrap
from lift.ir.primitives import (
    IF,
    IN_RANGE,
    element,
    index_variable,
    is_call,
    is_read,
    literal_value,
)
from lift.ir.prover import compare
from lift.ir.scalars import COMPARISONS, MAX, MIN, SUB
from lift.ir.sizes import OPERATORS, Atom, Operation, Size, maximum, minimum, size
from lift.ir.terms import (
    Binding,
    Call,
    Idx,
    Lam,
    Term,
    Var,
    binders,
    fingerprint,
    instantiate,
    let,
    live_let,
    substitute,
    transform,
    walk,
)
from lift.ir.types import INT, has_array
from lift.ir.varying import depends_on_indices
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.rule import PREPARES, Context, examples, rule
from lift.rewrites.runs import step_of, steps_of


@rule(
    "narrow-fold",
    "loops",
    lambda term: MaskedFold.of(term) is not None,
    purpose="skip what a mask leaves out",
    test=examples(
        "Generate(M, i => Fold(K, z, (a, k) => a + (if k <= i then A[i][k] else 0)))",
        "Generate(M, i => Fold(K, z, (a, k) => if Abs(i - k) > 1 then a else Step(a, A[i][k], k)))",
        "Generate(N, i => Fold(K, z, (a, k) => if k < keys[i] then Step(a, v[k], k) else a))",
        """Generate(M, o => Fold(K, v, (a, k) =>
           Generate(K, j => if k <= o + j && j != 2 * k then Step(a[j], A[o][k], j) else a[j])))""",
        loop="k",
    ),
)
def narrow_fold(term: Call, context: Context) -> Term:
    """Leaves out the steps of a fold at which a mask keeps all of its state as it is, and drops the
    mask at the steps where it holds for all of the state. The equation shows a tile of a triangle.

    Generate(n, o =>
      Fold(n + 1, z, (a, k) => Generate(2, i => if k <= o + i then f(a[i], i, k) else a[i])))
    ~> Generate(n, o =>
         let whole = Fold(o + 1, z, (a, k) => Generate(2, i => f(a[i], i, k))) in
         Fold(1, whole, (a, k) => Generate(2, i => if k < i then f(a[i], i, o + 1 + k) else a[i])))
    """
    fold, count, start = MaskedFold.of(term), steps_of(term), term.args[1]
    assert fold is not None
    is_regrouped = fingerprint(fold.step) != fingerprint(step_of(term))
    may_be_negative_zero = repr(literal_value(Nest.of(start).body)) in ("None", "-0.0")
    if context.exact and is_regrouped and may_be_negative_zero:
        raise RewriteError("its start might be -0.0, which the zeros that it adds would change")
    found: list[Binding] = []

    def bounds(value: Term, low: Size, high: Size) -> tuple[Size, Size]:
        """Binds the least and the most that data is in the tile as indices, to count steps with."""
        inner = [index for index in binders(fold.step) if index in value.free]
        ends = []
        for op in (MIN, MAX) if inner else (MIN,):
            end = value
            for index in reversed(inner):
                acc = Var("acc", INT)
                end = p.fold(index, neutral(op, INT), acc, op(acc, end))
            clamped = SUB(MAX(MIN(with_fresh_names(end, context), Idx(high)), Idx(low)), Idx(low))
            var = index_variable(context.fresh("bound"), high - low + 1)
            found.append((var, IN_RANGE(Idx(high - low + 1), clamped)))
            ends.append(low + size(var))
        return ends[0], ends[-1]

    if not (masks := fold.masks(bounds)):
        raise RewriteError("its tests don't bound its index")
    # A mask that no step changes only says which elements count, so it can wait until the end.
    loops = Nest.of(fold.step.body).loops
    known = term.free.union(loop.index for loop in loops)
    late = [guard for guard in masks if guard[0].free <= known]
    late = late if late and _can_choose_late(fold.step, start) else []
    step, whole = assuming(fold.step, late), Span(size(0), count)
    some = reduce(Span.__and__, (spans.some for spans in masks.values()), whole)
    every = reduce(Span.__and__, (masks[g].every for g in masks if g not in late), some)
    # The runs are the edge before the steps at which every mask holds, those, and the edge after.
    first, last = every.start, maximum(every.start, every.stop)
    runs = (some.start, minimum(first, some.stop)), (first, last), (last, some.stop)
    edge, result = _choosing(step), start
    for each, ends in zip((edge, assuming(step, masks), edge), runs, strict=True):
        low, high = (_settled(end, context) for end in ends)
        if not context.proves(compare(high, "<=", low)):
            own = each if ends is runs[1] else with_fresh_names(each, context)
            assert isinstance(own, Lam)
            acc, k = own.params[0].renamed(), index_variable(own.params[1].name, high - low)
            result = p.fold(k, result, acc, instantiate(own, acc, Idx(low + size(k))))
    if late:
        found.append((Var(context.fresh("unmasked"), term.type), result))
        result = with_fresh_names(_chosen_late(loops, late, found[-1][0], start), context)
    return live_let(found, result)


def _chosen_late(loops: Sequence[Loop], masks: Sequence[Guard], folded: Var, start: Term) -> Term:
    """A tile whose elements keep their start values where the masks fail."""
    before = Nest.of(start)
    own = {old.index: new.index.use for old, new in zip(before.loops, loops, strict=True)}
    new = element(folded, *(size(loop.index) for loop in loops))
    return wrap(loops, under(masks, new, substitute(before.body, own)))


def _can_choose_late(step: Lam, start: Term) -> bool:
    """Whether the elements of a tile are independent, and may all run whatever the masks say."""
    tile, before, state = Nest.of(step.body), Nest.of(start), step.params[0]
    own = fingerprint(element(state, *(size(loop.index) for loop in tile.loops)))
    uses = [node for node in walk(tile.body) if state in node.free and is_read(node)]
    is_apart = sum(fingerprint(use) == own for use in uses) == uses.count(state)
    is_plain = not (
        tile.layouts or before.layouts or before.body.names or has_array(before.body.type)
    )
    return is_plain and len(tile.loops) == len(before.loops) > 0 and is_apart and is_total(step)


def _settled(value: Size, context: Context) -> Size:
    """A size without the minima and maxima that the prover can decide."""

    def change(atom: Atom) -> Size:
        if not (isinstance(atom, Operation) and atom.operator in ("Min", "Max")):
            return size(atom)
        sides = _settled(atom.left, context), _settled(atom.right, context)
        for a, b in (sides, sides[::-1]):
            if context.proves(compare(a, "<=" if atom.operator == "Min" else ">=", b)):
                return a
        return OPERATORS[atom.operator](*sides)

    return value.map_atoms(change)


def _choosing(step: Term) -> Term:
    """A step that computes each new value before it tests, if it can, and so needs no branch."""

    def change(node: Term) -> Term | None:
        if not is_call(node, IF) or node.names or not any(map(is_read, node.args[1:])):
            return None
        test, *arms = node.args
        if has_array(node.type) or not is_total(node):
            return node
        new = {arm: Var("next", arm.type) for arm in arms if not is_read(arm)}
        return let([(v, arm) for arm, v in new.items()], IF(test, *(new.get(x, x) for x in arms)))

    return transform(step, change)


def _has_ragged_length(term: Term) -> bool:
    return is_call(term, p.FOLD) and depends_on_indices(steps_of(term))


@rule(
    "widen-fold",
    "loops",
    _has_ragged_length,
    purpose=PREPARES,
    test=examples(
        "Generate(K, i => Fold(K - i - 1, z, (a, k) => Step(a, v[i + 1 + k], k)))",
        "Generate(K, i => Fold(Min(i, 2), z, (a, k) => Step(a, v[i - 1 - k], i)))",
        shift=[False, True],
    ),
)
def widen_fold(term: Call, context: Context, shift: Any = True) -> Term:
    """Gives a fold whose length depends on the loops around it the same steps in all of them, with
    a mask. With `shift`, the steps are renumbered so that those loops read the same elements at
    each step.

    Generate(n, i => Fold(n - i, z, (a, k) => f(a, xs[i + k])))
    ~> Generate(n, i => Fold(n, z, (a, k) => if i <= k then f(a, xs[k]) else a))
    """
    step, count = step_of(term), steps_of(term)
    first = shift_of(term) if shift else size(0)
    over = {symbol for symbol in (first.symbols | count.symbols) if symbol.extent}
    if not (fits_int(Idx(first)) and fits_int(Idx(first + count))):
        raise RewriteError("its ends might not fit an Int")
    least, most = extremes(first, over)[0], extremes(first + count, over)[1]
    acc, k = step.params[0].renamed(), index_variable(step.params[1].name, most - least)
    at, body = size(k) + least, instantiate(step, acc, Idx(size(k) + least - first))
    if not fits_int(Idx(at + 1)):
        raise RewriteError("its steps might not fit an Int")
    ends = [(first, at + 1), (at, first + count)]
    tests = [
        COMPARISONS["<"](Idx(a), Idx(b)) for a, b in ends if not context.proves(compare(a, "<", b))
    ]
    body = under([(test, True) for test in tests], body, acc)
    return p.fold(k, term.args[1], acc, body)


def shift_of(fold: Call) -> Size:
    """What most of a fold's reads add to its index."""
    k = loop_of(fold)[0].index
    indices = (i for read in reads(step_of(fold)) for i in read.indices if i.stride(k) == size(1))
    starts = Counter(start for i in indices if (start := i - size(k)).symbols <= fold.free)
    return max(starts, key=starts.__getitem__, default=size(0))


def guarded_folds(term: Term) -> Iterator[tuple[Call, bool]]:
    """The folds that a branch of an `if` always runs, each with the outcome that leads to it."""
    for outcome in (True, False) if is_call(term, IF) else ():
        folds = outermost_folds(term.children[2 - outcome])
        yield from ((fold, outcome) for fold in folds if fold.op is p.FOLD)


@rule(
    "mask-fold",
    "loops",
    lambda term: any(guarded_folds(term)),
    purpose=PREPARES,
    test=[
        """Generate(M, i => Generate(N, j =>
           if j <= i then H(Fold(K, z, (a, k) => Step(a, A[i][k] * B[j][k], k))) else xs[j]))""",
        """Generate(M, i => if i == 0 || v[0] < z then z
           else Fold(K, z, (a, k) => Step(a, A[i - 1][k], k)))""",
    ],
)
def mask_fold(term: Call, context: Context) -> Term:
    """Moves the folds of a branch ahead of its `if`, and the test into their steps. They can then
    be tiled with the loops around them. A fold that can run anywhere gets only the parts of the
    test that confine it to a range.

    if c then g(Fold(n, z, (a, k) => f(a, k))) else y
    ~> let t = Fold(n, z, (a, k) => if c then f(a, k) else a) in if c then g(t) else y
    """
    test, moved = term.args[0], dict[Term, Binding]()
    if test.names or not all(is_total(fold.args[1]) for fold, _ in guarded_folds(term)):
        raise RewriteError("its test has a loop, or a fold's start can't run outside the branch")
    for fold, outcome in guarded_folds(term):
        (acc, k), body = step_of(fold).params, step_of(fold).body
        guards = conjuncts(test, outcome)
        if is_total(fold) and is_total(test):
            masks = MaskedFold(k, step_of(fold), guards).masks()
            guards = [(t, b) for t, b in masks if not is_call(t, COMPARISONS["!=" if b else "=="])]
        body = under(guards, body, acc)
        moved[fold] = Var(context.fresh("total"), fold.type), p.fold(k, fold.args[1], acc, body)
    return let(moved.values(), transform(term, lambda t: moved[t][0] if t in moved else None))
