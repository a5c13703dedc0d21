"""Rules that cut a fold, a scan or a histogram into runs of steps that are computed apart.

Each needs an associative operator, written `#` in the equations, and uses the start value once.
"""

from __future__ import annotations

from typing import Any

from lift.ir import patterns as p
from lift.ir.bounds import is_total
from lift.ir.errors import RewriteError
from lift.ir.nests import loop_of
from lift.ir.primitives import IF, INDEX, TUPLE, element, field, is_atomic, is_call, is_read
from lift.ir.scalars import COMPARISONS
from lift.ir.semigroups import Semigroup, choice
from lift.ir.sizes import Size, maximum, minimum, size
from lift.ir.terms import (
    Binding,
    Call,
    Idx,
    Lam,
    Lit,
    Term,
    Var,
    Word,
    idx,
    instantiate,
    let,
    size_of,
    transform,
    unlet,
    walk,
)
from lift.ir.types import BOOL, INT
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.candidates import accumulator_counts, arrays_read, chunk_sizes
from lift.rewrites.rule import Context, examples, positive, rule
from lift.rewrites.rules.stages import rows_read
from lift.rewrites.runs import (
    Items,
    applied,
    elements_of,
    fold_over,
    operator_of,
    run_total,
    step_of,
    steps_of,
)

_MAX_RECOMPUTED_WEIGHT = 32
"""A scan reads its elements twice. Heavier ones than this are stored."""


def steps_in(loop: Call) -> int | None:
    """The length of a Fold, a Scan or a ReduceByIndex, if it is fixed."""
    return steps_of(loop).constant


class _Runs:
    """A loop with an associative step, and the bindings that go ahead of its rewritten form."""

    def __init__(self, loop: Call, context: Context, name: str, length: int) -> None:
        self.context, self.step = context, step_of(loop)
        self.ahead: list[Binding] = []
        count, group = steps_in(loop), operator_of(loop, context.exact)
        if count is None or count < positive(name, length):
            raise RewriteError(f"it is not known to have {length} steps")
        self.count: int = count
        self.group: Semigroup = group

    def named(self, name: str, value: Term) -> Term:
        if is_atomic(value) or is_read(value):
            return value
        bindings, value = unlet(self.apart(value))
        self.ahead += [*bindings, (Var(self.context.fresh(name), value.type), value)]
        return self.ahead[-1][0]

    def apart(self, term: Term) -> Term:
        """The step occurs several times, and each copy's loops need names of their own."""
        return with_fresh_names(term, self.context)

    def result(self, term: Term) -> Term:
        return let(self.ahead, self.apart(term))

    def total(self, count: int, items: Items) -> Term:
        return run_total(self.step, self.group, count, items)

    def gathered(self, start: Term, parts: Term, done: int) -> Term:
        """A Fold, from the parts that stand for its first `done` steps."""
        count = int(p.length_of(parts))
        total = fold_over(self.group.combine, count, start, lambda k: element(parts, k))
        return self.finished(total, done)

    def finished(self, total: Term, done: int) -> Term:
        """A Fold, from its state after `done` steps."""
        return self.result(fold_over(self.step, self.count - done, total, lambda k: Idx(k + done)))


@rule(
    "fold-chunks",
    "loops",
    lambda term: is_call(term, p.FOLD),
    purpose="cut folds into parts",
    candidates=chunk_sizes,
    test=examples(
        "Fold(N, z, (a, k) => if xs[k] > 0 then xs[k] else a)",
        "Fold(N, (z, 2), ((a, n), k) => (a + xs[k], n + 1))",
        by=[1, 3, 4],
    ),
)
def fold_chunks(term: Call, context: Context, by: int) -> Term:
    """Folds each chunk in a loop that can run in parallel, and then folds the chunks' results in
    order. The state may be a tuple, and the operator may be any that is proved associative.

    Fold(n, z, (a, k) => a # f(k))
    ~> let parts = Generate(n / by, c =>
         Fold(by - 1, f(c * by), (a, k) => a # f(c * by + k + 1))) in
       Fold(n % by, Fold(n / by, z, (a, c) => a # parts[c]), (a, k) => a # f(n - n % by + k))
    where 0 < by && by <= n
    """
    runs = _Runs(term, context, "by", by)
    chunks = runs.count // by
    parts = p.tabulate("chunk", chunks, lambda c: runs.total(by, lambda k: Idx(c * by + k)))
    return runs.gathered(term.args[1], runs.named("parts", parts), chunks * by)


@rule(
    "fold-lanes",
    "loops",
    lambda term: is_call(term, p.FOLD),
    purpose="cut folds into parts",
    candidates=accumulator_counts,
    test=examples(
        "Fold(N, (z, z), ((a, b), k) => (a + xs[k], Max(b, ys[k])))",
        "Fold(N, (0, 1), ((at, best), k) => if keys[k] > best then (k, keys[k]) else (at, best))",
        ways=[2, 3, 4],
    ),
)
def fold_lanes(term: Call, context: Context, ways: int) -> Term:
    """Does what split-accumulator does, for any operator that is proved associative and
    commutative. An operator that only chooses one of its operands, as in ArgMax, need not commute:
    each accumulator then also keeps the position of its choice, which breaks ties.

    Fold(n, z, (a, k) => a # f(k))
    ~> let parts = Generate(ways, w =>
         Fold(n / ways - 1, f(w), (a, k) => a # f((k + 1) * ways + w))) in
       Fold(n % ways, Fold(ways, z, (a, w) => a # parts[w]), (a, k) => a # f(n - n % ways + k))
    where 0 < ways && ways <= n
    """
    runs = _Runs(term, context, "ways", ways)
    turns = runs.count // ways
    if not runs.group.commutes:
        return _choose_in_lanes(runs, term.args[1], ways)
    parts = p.tabulate("way", ways, lambda w: runs.total(turns, lambda k: Idx(k * ways + w)))
    return runs.gathered(term.args[1], runs.named("parts", parts), turns * ways)


def _choose_in_lanes(runs: _Runs, init: Term, ways: int) -> Term:
    chosen, turns = choice(runs.group.combine), runs.count // ways
    if chosen is None or runs.count > INT.limits[1]:
        raise RewriteError("its operator is not proved commutative, or to choose an operand")

    def placed(k: Size) -> Term:
        return TUPLE(Idx(k), applied(runs.group.operand, Idx(k)))

    def lane(w: Size) -> Term:
        return fold_over(
            chosen.in_order, turns - 1, placed(w), lambda k: placed((k + 1) * ways + w)
        )

    parts = runs.named("parts", p.tabulate("way", ways, lane))
    first = element(parts, size(0))
    best = fold_over(chosen.in_any_order, ways - 1, first, lambda w: element(parts, w + 1))
    total = applied(
        runs.group.combine, runs.named("init", init), field(runs.named("best", best), 1)
    )
    return runs.finished(runs.named("total", total), turns * ways)


@rule(
    "scan-chunks",
    "loops",
    lambda term: is_call(term, p.SCAN),
    purpose="cut folds into parts",
    candidates=chunk_sizes,
    test=examples(
        "xs >> Scan(Add, z)", "xs >> Scan((a, x) => if x > 0 then x else a, z)", by=[1, 3, 4]
    ),
)
def scan_chunks(term: Call, context: Context, by: int) -> Term:
    """Cuts a scan into chunks that can run in parallel. A scan of the chunks' totals gives each
    chunk its start value. A chunk of floats adds that value last, because adding small floats to a
    large one would lose them.

    xs >> Scan(#, z)
    ~> let chunks = xs >> Pad(0, -Length(xs) % by, Clamp) >> Split(by) in
       let ends = chunks >> Map(c => c >> Drop(1) >> Reduce(#, c[0])) >> Scan(#, z) in
       Generate(Length(chunks), c => chunks[c] >> Scan(#, if c == 0 then z else ends[c - 1]))
       >> Join >> Take(Length(xs))
    where 0 < by && by < Length(xs)
    """
    runs, (step, init, source) = _Runs(term, context, "by", by), term.args
    group, count, chunks = runs.group, runs.count, -(-runs.count // by)
    if chunks < 2:
        raise RewriteError("it fits in one chunk")
    if source.weight > _MAX_RECOMPUTED_WEIGHT or not is_call(source, p.GENERATE):
        source = runs.named("source", source)
    init, items = runs.named("init", init), elements_of(source, runs.named)
    totals = p.tabulate("chunk", chunks - 1, lambda c: runs.total(by, lambda k: items(c * by + k)))
    ends = runs.named("ends", p.SCAN(group.combine, init, runs.named("totals", totals)))

    def chunk(c: Size) -> Term:
        before = element(ends, maximum(c - 1, size(0)))
        start = IF(COMPARISONS["=="](Idx(c), idx(0)), init, before)
        piece = _piece(source, by, c)
        if group.neutral is None or not group.rounds:
            return p.SCAN(step, start, piece)
        own = p.SCAN(step, group.neutral, piece)
        first, sums = Var("start", start.type), Var("sums", own.type)
        shifted = p.tabulate("j", by, lambda j: applied(group.combine, first, element(sums, j)))
        return let([(first, start), (sums, own)], shifted)

    joined = p.JOIN(p.tabulate("chunk", chunks, chunk))
    return runs.result(p.TAKE(idx(count), joined) if count % by else joined)


def _piece(source: Term, length: int, position: Size) -> Term:
    """A chunk of an array, filled up with its last element: a view, if the array is stored."""
    count = p.length_of(source)
    if is_call(source, p.GENERATE):

        def item(i: Size) -> Term:
            return instantiate(source.args[1], Idx(minimum(position * length + i, count - 1)))

        return p.tabulate("i", length, item)
    missing = -int(count) % length
    whole = p.PAD(idx(0), idx(missing), Word("Clamp"), source) if missing else source
    return element(p.SPLIT(idx(length), whole), position)


def _chunks_of(array: Term) -> Call | None:
    """The loop over the chunks of an array that is those chunks joined, less some of the last."""
    joined = array.args[-1] if is_call(array, p.TAKE) else array
    if not (is_call(joined, p.JOIN) and is_call(chunks := joined.args[-1], p.GENERATE)):
        return None
    count, by = p.length_of(array).constant, p.length_of(step_of(chunks).body).constant
    return chunks if count and by and steps_in(chunks) == -(-count // by) else None


def maps_over(loop: Term, array: Var) -> bool:
    """Whether a loop has an element for each of an array's, and reads no other there."""
    if not is_call(loop, p.GENERATE) or p.length_of(loop) != p.length_of(array):
        return False
    own, body = loop_of(loop)
    rows, uses = rows_read(body, array), sum(node is array for node in walk(body))
    return uses > 0 and rows == [size(own.index)] * uses


@rule(
    "map-chunks",
    "loops",
    lambda term: is_call(term, p.GENERATE),
    purpose="fuse",
    candidates=arrays_read,
    test=examples(
        """let t = Generate(3, c => Generate(2, j => F(xs[(2 * c + j) % N], j))) >> Join in
           Generate(6, o => F(t[o], o))""",
        """let t = Generate(3, c => Generate(3, j => xs[(c + j) % N]) >> Scan(G, z))
             >> Join >> Take(7) in
           Generate(7, o => F(t[o], o))""",
        array=["t"],
        loop="o",
    ),
)
def map_chunks(term: Call, context: Context, array: Any) -> Term:
    """Maps each chunk of an earlier stage as soon as it is computed, while it is in the cache. This
    is epilogue fusion for a scan that scan-chunks has cut. The stage is removed if nothing else
    reads it.

    let t = Generate(m, c => Generate(8, j => f(c, j))) >> Join in Generate(8 * m, i => g(t[i], i))
    ~> Generate(m, c =>
         let part = Generate(8, j => f(c, j)) in Generate(8, j => g(part[j], 8 * c + j))) >> Join
    """
    found = [(var, _chunks_of(value)) for var, value in context.stages if var.name == array]
    if not found or (chunks := found[0][1]) is None:
        raise RewriteError(f"no stage called {array} is joined from chunks of a fixed length")
    if not maps_over(term, stored := found[0][0]):
        raise RewriteError(f"the loop does not read each element of {array} at its own index")
    count, by = int(p.length_of(term)), int(p.length_of(step_of(chunks).body))

    def chunk(c: Size) -> Term:
        part = Var(context.fresh(f"{array}_part"), step_of(chunks).body.type)

        def item(j: Size) -> Term:
            # The padding repeats the last element, if the map might fail on any other value.
            at = minimum(j, size(count - 1) - c * by) if count % by else j
            own = j if is_total(term) else at

            def redirect(node: Term) -> Term | None:
                is_use = is_call(node, INDEX) and node.args[0] is stored
                return element(part, own) if is_use else None

            return transform(instantiate(step_of(term), Idx(c * by + at)), redirect)

        return let([(part, instantiate(step_of(chunks), Idx(c)))], p.tabulate("j", by, item))

    joined = p.JOIN(p.tabulate("chunk", p.length_of(chunks), chunk))
    return with_fresh_names(p.TAKE(idx(count), joined) if count % by else joined, context)


@rule(
    "private-bins",
    "loops",
    lambda term: is_call(term, p.REDUCE_BY_INDEX),
    purpose="cut folds into parts",
    candidates=chunk_sizes,
    test=examples("Generate(N, i => (keys[i], xs[i])) >> ReduceByIndex(3, Add, z)", by=[1, 3, 4]),
)
def private_bins(term: Call, context: Context, by: int) -> Term:
    """Cuts a ReduceByIndex into chunks that each fill bins of their own, so that they can run in
    parallel with no race. The first n % by pairs take the start value, and the chunks' bins are
    then merged in order.

    pairs >> ReduceByIndex(m, #, z)
    ~> let rest = Length(pairs) % by in
       let first = pairs >> Take(rest) >> ReduceByIndex(m, #, z) in
       let parts = pairs >> Drop(rest) >> Split(by) >> Map(ReduceByIndex(m, #, zero)) in
       Generate(m, b => parts >> Reduce((a, part) => a # part[b], first[b]))
    where 0 < by && by <= Length(pairs)
    """
    runs, (bins, step, init, source) = _Runs(term, context, "by", by), term.args
    chunks, rest = divmod(runs.count, by)
    init, items = runs.named("init", init), elements_of(source, runs.named)
    fill, empty, merge = _private(runs.step, runs.group, init)

    def chunk(c: Size) -> Term:
        pairs = p.tabulate("i", by, lambda i: items(c * by + i + rest))
        return p.REDUCE_BY_INDEX(bins, fill, empty, pairs)

    head = p.REDUCE_BY_INDEX(bins, step, init, p.tabulate("i", rest, items))
    first = runs.named("first", head) if rest else None
    parts = runs.named("parts", p.tabulate("chunk", chunks, chunk))

    def merged(b: Size) -> Term:
        start = init if first is None else element(first, b)
        return fold_over(merge, chunks, start, lambda c: element(parts, c, b))

    return runs.result(p.tabulate("bin", size_of(bins), merged))


def _private(step: Lam, group: Semigroup, init: Term) -> tuple[Lam, Term, Lam]:
    """A private bin's step, its start, and the step that merges it into the result.

    Where no value is neutral, a flag says whether the bin holds anything.
    """
    if group.neutral is not None:
        return step, group.neutral, group.combine
    empty = TUPLE(Lit(False, BOOL), init)
    own, acc, item = Var("own", empty.type), Var("acc", init.type), step.params[1].renamed()
    is_used, value = field(own, 0), field(own, 1)
    filled = IF(is_used, applied(step, value, item), applied(group.operand, item))
    merged = IF(is_used, applied(group.combine, acc, value), acc)
    return Lam((own, item), TUPLE(Lit(True, BOOL), filled)), empty, Lam((acc, own), merged)
