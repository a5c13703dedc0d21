"""Rules on loops that need inference: on their rows, their ends, and the last chunk of a split.

Those that an equation can say are in loops.lift and kinds.lift.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from lift.ir import patterns as p
from lift.ir.bounds import check_indices, implied
from lift.ir.errors import RewriteError
from lift.ir.nests import loop_of
from lift.ir.primitives import (
    IF,
    IN_RANGE,
    INDEX,
    element,
    index_variable,
    is_call,
    is_read,
    literal_value,
)
from lift.ir.prover import TRUE, Condition, compare, in_range, negate, prove
from lift.ir.scalars import COMPARISONS
from lift.ir.sizes import OPERATORS, Atom, Operation, Size, maximum, minimum, recombine, size
from lift.ir.terms import (
    Call,
    Idx,
    Lam,
    Lit,
    Term,
    Var,
    instantiate,
    let,
    size_of,
    transform,
    unlet,
    walk,
    with_children,
)
from lift.ir.types import BOOL, Array
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.candidates import Parameters, SearchSite, values_of
from lift.rewrites.rule import PREPARES, Context, examples, positive, rule


def is_generate(term: Term) -> bool:
    return is_call(term, p.GENERATE)


def _element_of(array: Term, position: Size) -> Term | None:
    """An array's element, computed by itself, if the array is only read, chosen or generated."""
    bindings, value = unlet(array)
    if is_call(value, IF):
        yes, no = (_element_of(branch, position) for branch in value.args[1:])
        return yes and no and let(bindings, IF(value.args[0], yes, no))
    if is_generate(value):
        return let(bindings, instantiate(value.children[1], Idx(position)))
    return let(bindings, element(value, position)) if is_read(value) else None


def has_plain_rows(term: Term) -> bool:
    """Whether a Generate's elements are arrays that `expand-rows` can give a loop."""
    row = loop_of(term)[1] if is_generate(term) else term
    is_array = row is not term and isinstance(row.type, Array) and not is_generate(row)
    return is_array and _element_of(row, size(0)) is not None


@rule(
    "expand-rows",
    "loops",
    has_plain_rows,
    purpose=PREPARES,
    prove=[
        "Require(K > 0, Generate(M, i => A[i]))",
        "Require(K > 0, Generate(M, i => let s = F(z, i) in if s > H(s) then A[i] else C[i]))",
    ],
)
def expand_rows(term: Call, context: Context) -> Term:
    """Gives a loop whose elements are rows an explicit inner loop over each row, so that the two
    form a nest. Work that a row's elements shared is repeated for each of them.

    Generate(n, i => let j = f(i) in xs[j])
    ~> Generate(n, i => Generate(Length(xs[f(i)]), c => let j = f(i) in xs[j][c]))
    """
    loop, row = loop_of(term)
    if not context.proves(compare(p.length_of(row), ">", 0)):
        raise RewriteError("its rows are not known to have an element")
    column = index_variable(context.fresh("column"), p.length_of(row))
    each = _element_of(row, size(column))
    assert each is not None
    return p.generate(loop.index, p.generate(column, each))


def interior(loop: Term, before: int, after: int) -> Term:
    """A loop's body without the clamps and branches that do nothing this far from its ends."""
    own, body = loop_of(loop)
    position = size(own.index)
    facts = (compare(position, ">=", before), compare(position + after, "<", p.length_of(loop)))
    return _narrowed(body, own.index, facts)


def _narrowed(term: Term, index: Var, facts: Sequence[Condition]) -> Term:
    def simpler(atom: Atom) -> Size:
        if not isinstance(atom, Operation) or index not in atom.symbols:
            return size(atom)
        left, right = atom.left.map_atoms(simpler), atom.right.map_atoms(simpler)
        if atom.operator in ("Min", "Max"):
            relation = "<=" if atom.operator == "Min" else ">="
            for kept, other in ((left, right), (right, left)):
                if index in kept.symbols and prove(compare(kept, relation, other), facts):
                    return kept
        elif atom.operator == "%" and right.symbols and prove(in_range(left, right), facts):
            return left
        return OPERATORS[atom.operator](left, right)

    def change(node: Term) -> Term | None:
        if index not in node.free:
            return node
        if isinstance(node, Idx):
            return Idx(recombine(node.size.map_atoms(simpler)))
        if is_call(node, *COMPARISONS.values()) and (test := implied(node)) != TRUE:
            for outcome, claim in ((True, test), (False, negate(test))):
                if prove(claim, facts):
                    return Lit(outcome, BOOL)
        if is_call(node, IF):
            first = transform(node.args[0], change)
            if (known := literal_value(first)) is not None:
                return transform(node.args[1 if known else 2], change)
        return None

    return transform(term, change)


def _vectors(site: SearchSite) -> Iterator[Parameters]:
    """Where the length is known, peel and split reach the same loops."""
    return values_of("by", [site.lanes] * bool(p.length_of(site.term).symbols))


@rule(
    "split-ends",
    "loops",
    is_generate,
    purpose=PREPARES,
    candidates=_vectors,
    test=[
        *examples(
            "Generate(N, i => F(xs[i], i))",
            "Generate(N, i => if i < 1 then z else F(xs[Min(i + 2, N - 1)], i))",
            by=[1, 2, 4],
            before=[0, 1],
            after=[0, 2],
        ),
        *examples("Generate(N, i => F(xs[i], i))", by=[4], before=[3], ends=[2]),
    ],
)
def split_ends(
    term: Call, context: Context, by: int, before: Any = 0, after: Any = 0, ends: Any = None
) -> Term:
    """Splits a loop whose length isn't known into whole chunks that stay `before` and `after`
    iterations away from its ends, and removes the clamps and branches that those chunks don't need.
    The last iterations run in chunks that are counted back from the end, so that those chunks are
    whole too. The chunks at the ends have the length `ends`, which is `by` unless it is given. In
    the equation, `before` and `after` are 0.

    Generate(n, f) ~> Concat(Join(Generate(n / by, o => Generate(by, i => f(o * by + i)))),
      Generate(by, i => f(Max(n - by + i, 0))) >> Reverse >> Take(n % by) >> Reverse)
    where by > 0 && n > 0
    """
    by = positive("by", by)
    ends = by if ends is None else positive("ends", ends)
    for name, margin in (("before", before), ("after", after)):
        if type(margin) is not int or not 0 <= margin < 2**31:
            raise RewriteError(f"{name} must be an integer that isn't negative, not {margin!r}")
    loop, length = loop_of(term)[0], p.length_of(term)
    first = minimum(size(before), length)
    whole = maximum(length - before - after, size(0)) // by
    last = length - first - whole * by

    def chunks(name: str, count: Size, by: int, function: Term, position: Any) -> Term:
        def chunk(o: Size) -> Term:
            return p.tabulate(name, by, lambda i: instantiate(function, Idx(position(o * by, i))))

        return p.tabulate(f"{name}_tile", count, chunk)

    def head() -> Term:
        count, end = (first + (ends - 1)) // ends, length - 1
        tiles = chunks(
            f"{loop.name}_first", count, ends, term.args[1], lambda o, i: minimum(o + i, end)
        )
        return p.TAKE(Idx(first), p.JOIN(with_fresh_names(tiles, context)))

    def middle() -> Term:
        function = Lam((loop.index,), interior(term, before, after))
        tiles = chunks(loop.name, whole, by, function, lambda o, i: o + i + before)
        own, body = loop_of(tiles)
        index = own.index.renamed(context.fresh(own.name))
        return p.JOIN(p.generate(index, instantiate(Lam((own.index,), body), index.use)))

    def tail() -> Term:
        def position(o: Size, i: Size) -> Size:
            return maximum(length - o - ends + i, size(0))

        count = (last + (ends - 1)) // ends
        tiles = chunks(f"{loop.name}_last", count, ends, term.args[1], position)
        forwards = p.JOIN(p.REVERSE(with_fresh_names(tiles, context)))
        return p.REVERSE(p.TAKE(Idx(last), p.REVERSE(forwards)))

    parts = [part() for part, n in ((head, first), (middle, whole), (tail, last)) if n != size(0)]
    if not parts:
        raise RewriteError("the loop is empty")
    return reduce(p.CONCAT, parts)


def has_tail(term: Term) -> bool:
    """Whether it is `Take(n, Join(Generate(m, o => let ... in Generate(c, i => ...))))`."""
    if not (is_call(term, p.TAKE) and is_call(joined := term.args[1], p.JOIN)):
        return False
    chunks = joined.args[0]
    return is_call(chunks, p.GENERATE) and is_call(unlet(loop_of(chunks)[1])[1], p.GENERATE)


@rule(
    "unclamp",
    "loops",
    has_tail,
    purpose="compute in strips",
    test=examples(
        """Take(N, Join(Generate((N + 3) / 4, o => let t = Generate(5, r =>
           F(xs[Min(4 * o + r, N - 1)], r)) in
           Generate(4, i =>
           G(t[Min(4 * o + i, N - 1) - 4 * o + 1], xs[Min(4 * o + i, N - 1)])))))""",
        everywhere=[False, True],
    ),
)
def unclamp(term: Call, context: Context, everywhere: bool = False) -> Term:
    """Removes the clamp that `split` put on a read for its last chunk, if the read is in range
    without it. This changes only elements that are dropped, and lets later rules see that
    neighbouring iterations read the same places. With `everywhere`, a read that could leave its
    array loses that clamp too, and is clamped to the array instead.

    Generate(m, o =>
      let t = Generate(c, r => f(o, r)) in Generate(c, i => t[Min(c * o + i, n - 1) - c * o]))
    >> Join >> Take(n)
    ~> Generate(m, o => let t = Generate(c, r => f(o, r)) in Generate(c, i => t[i]))
       >> Join >> Take(n)
    """
    outer, body = loop_of(term.args[1].children[0])
    bindings, chunk = unlet(check_indices(body))
    inner, element = loop_of(chunk)
    if any(map(_depends_on_data, walk(element))):
        raise RewriteError("on other data, a dropped element might fail or never end")
    position = size(outer.index) * p.length_of(chunk) + size(inner.index)
    clamp = minimum(position, size_of(term.args[0]) - 1).atom

    def freed(atom: Atom) -> Size:
        if not isinstance(atom, Operation):
            return size(atom)
        left, right = atom.left.map_atoms(freed), atom.right.map_atoms(freed)
        return position if atom == clamp else OPERATORS[atom.operator](left, right)

    def visit(node: Term) -> Term:
        if not (is_call(node, INDEX) and isinstance(old := node.args[1], Idx)):
            return with_children(node, map(visit, node.children))
        array, index = visit(node.args[0]), old.size.map_atoms(freed)
        last = p.length_of(array) - 1
        if index != old.size and prove(in_range(index, last + 1)):
            return INDEX(array, Idx(index))
        if index != old.size and everywhere and context.proves(compare(last, ">=", 0)):
            return INDEX(array, Idx(minimum(maximum(index, size(0)), last)))
        return with_children(node, [array, old])

    if (new := visit(element)) is element:
        raise RewriteError("no read is in range without its clamp")
    chunks = p.generate(outer.index, let(bindings, p.generate(inner.index, new)))
    return p.TAKE(term.args[0], p.JOIN(chunks))


def _depends_on_data(node: Term) -> bool:
    """For whether it fails, or for how long it runs."""
    if isinstance(node, Call) and node.op.definition:
        return any(map(_depends_on_data, walk(node.op.definition)))
    return is_call(node, IN_RANGE, p.WHILE, p.ITERATE)
