"""Rules on the graph of stages: where each is computed, and how it is laid out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from lift.analysis.accesses import reads
from lift.ir import patterns as p
from lift.ir.bounds import check_indices
from lift.ir.errors import RewriteError
from lift.ir.nests import Nest, lay_out, loop_of, transposes, wrap
from lift.ir.primitives import INDEX, TUPLE, element, field, index_variable, indexed, is_call
from lift.ir.prover import compare
from lift.ir.regions import window
from lift.ir.sizes import Size, maximum, minimum, size
from lift.ir.terms import (
    Binding,
    Call,
    Idx,
    Lam,
    Term,
    Var,
    fingerprint,
    idx,
    instantiate,
    let,
    size_of,
    substitute,
    transform,
    unlet,
    walk,
)
from lift.ir.types import shape_of
from lift.rewrites.bindings import with_fresh_names
from lift.rewrites.candidates import (
    Parameters,
    SearchSite,
    arrays_read,
    generated,
    singly_and_together,
)
from lift.rewrites.rule import Context, examples, name_list, positive, rule
from lift.rewrites.rules.fusion import has_bindings


def rows_read(term: Term, array: Var, leading: Sequence[Size] = ()) -> list[Size] | None:
    """The index that follows the `leading` ones in each use of an array in a term.

    None if one use has other leading indices, or no more than those.
    """
    nodes = list(walk(term))
    rows = [node.children[1] for node in nodes if _is_row(node, array, leading)]
    if len(rows) != sum(node is array for node in nodes):
        return None
    return [row.size for row in rows if isinstance(row, Idx)]


def _is_row(node: Term, array: Var, leading: Sequence[Size]) -> bool:
    if not is_call(node, INDEX):
        return False
    root, indices = indexed(node.args[0])
    return root is array and [i.size if isinstance(i, Idx) else i for i in indices] == [*leading]


@rule(
    "compute-at",
    "loops",
    lambda term: is_call(term, p.GENERATE, p.GENERATE_PAR),
    purpose="compute in strips",
    candidates=arrays_read,
    test=examples(
        """let t = Generate(N, i => F(xs[i], i)) in
           Generate(N / 2 - 1, o => G(t[2 * o], t[2 * o + 3]))""",
        """let t = Generate(N, i => F(xs[i], i)) in
           Generate(N, o => Generate(3, j => t[Min(Max(o + j - 1, 0), N - 1)]))""",
        array=["t"],
        loop="o",
    )
    + examples(
        """let t = A >> Map2D(H) in
           Generate(M, b => Generate(K - 1, o => G(t[b][o], t[b][o + 1])))""",
        setup=[{"rule": "index-form"}],
        array=["t"],
        dimension=[1],
        loop="o",
    ),
)
def compute_at(term: Call, context: Context, array: Any, dimension: int = 0) -> Term:
    """Computes an earlier stage inside a loop: each iteration computes only the rows that it reads,
    which the rule infers. After a split, this is overlapped tiling. The stage is removed if nothing
    else reads it. The rows may lie along a later `dimension`, as in a batch of images, if the loops
    around settle the earlier indices. The equation shows chunks of 8 that read two rows ahead.

    let t = Generate(n, f) in Generate(m, o => Generate(8, i =>
      g(t[Min(8 * o + i, n - 1)], t[Min(8 * o + i + 2, n - 1)])))
    ~> Generate(m, o =>
         let t = Generate(10, r => f(Min(8 * o + r, n - 1))) in Generate(8, i => g(t[i], t[i + 2])))
    where n > 0
    """
    loop, body = loop_of(term)
    body = check_indices(body)
    found = [(v, value) for v, value in context.stages if v.name == array and v in body.free]
    if not found or not is_call(producer := found[0][1], p.GENERATE):
        raise RewriteError(f"the loop reads no stage called {array} that is a plain Generate")
    stored = found[0][0]
    producer, leading = _slice(producer, stored, term, dimension, context)
    rows, length = rows_read(body, stored, leading), p.length_of(producer)
    region = window(rows, loop.index) if rows and context.proves(compare(length, ">", 0)) else None
    if region is None:
        raise RewriteError(f"the rows of {array} that an iteration reads can't be bounded")
    start = size(loop.index) * region.step + region.start

    def row(r: Size) -> Term:
        inside = minimum(maximum(start + r, size(0)), length - 1)
        return instantiate(producer.args[1], Idx(inside))

    part = with_fresh_names(p.tabulate(loop_of(producer)[0].name, region.length, row), context)
    local = Var(context.fresh(f"{array}_part"), part.type)

    def redirect(node: Term) -> Term | None:
        is_use = _is_row(node, stored, leading)
        return element(local, size_of(node.children[1]) - start) if is_use else None

    return p.generate(loop.index, let([(local, part)], transform(body, redirect)), term.op)


def _slice(
    producer: Call, array: Var, loop: Term, dimension: int, context: Context
) -> tuple[Call, list[Size]]:
    """The part of a stage that a loop reads, at the leading indices that its first read has."""
    if type(dimension) is not int or dimension < 0:
        raise RewriteError(f"the dimension is counted from 0, and can't be {dimension!r}")
    first = next((read.indices for read in reads(loop) if read.array is array), ())
    leading = list(first[:dimension])
    if len(leading) < dimension or not all(index.symbols <= loop.free for index in leading):
        raise RewriteError(f"the loops around don't settle {dimension} indices of {array.name}")
    for index in leading:
        # A test may have kept the reads in range, and the slice is computed outside it.
        inside = minimum(maximum(index, size(0)), p.length_of(producer) - 1)
        if not context.proves(compare(p.length_of(producer), ">", 0)):
            raise RewriteError(f"{array.name} may be empty")
        if not is_call(inner := instantiate(producer.args[1], Idx(inside)), p.GENERATE):
            raise RewriteError(f"{array.name} has no plain loop over dimension {dimension}")
        producer = inner
    return producer, leading


def _windows(site: SearchSite) -> Iterator[Parameters]:
    return singly_and_together(var for var, _ in generated(loop_of(site.term)[1]))


@rule(
    "slide-window",
    "loops",
    has_bindings,
    purpose="reuse the overlap",
    candidates=_windows,
    test=examples(
        "Generate(N / 2 - 1, o => let t = Generate(4, r => H(xs[2 * o + r])) in G(t[0], t[3]))",
        "Generate(N - 2, o => let t = Generate(3, r => B[o + r] >> Map(H)) in VVSub(t[0], t[2]))",
        arrays=["t"],
    ),
)
def slide_window(term: Call, context: Context, arrays: Any) -> Term:
    """Keeps the rows that one iteration computed and the next one needs, instead of computing them
    again (a sliding window). The equation shows windows of 10 rows that move by 8.

    Generate(m, o => let t = Generate(10, r => f(8 * o + r)) in g(t))
    ~> Sweep(m, Generate(2, f), (kept, o) =>
         let t = Concat(kept, Generate(8, r => f(8 * o + 2 + r))) in (Drop(8, t), g(t)))
    where m > 1
    """
    loop, body = loop_of(term)
    (bindings, rest), names = unlet(body), name_list("arrays", arrays)
    windows = {var: value for var, value in bindings if var.name in names}
    if (
        not windows
        or len(windows) != len(names)
        or not context.proves(compare(p.length_of(term), ">", 1))
    ):
        raise RewriteError("the loop must bind each of the arrays, and run more than once")
    local = {var for var, _ in bindings}
    steps = {var: _shift(value, loop.index, local) for var, value in windows.items()}
    starts = [
        with_fresh_names(substitute(_rows(value, 0, -steps[var]), {loop.index: idx(0)}), context)
        for var, value in windows.items()
    ]
    state = Var("kept", (init := _tupled(starts)).type)
    for k, (var, value) in enumerate(windows.items()):
        old = field(state, k) if len(starts) > 1 else state
        windows[var] = p.CONCAT(old, _rows(value, -steps[var], 0))
    kept = _tupled([p.DROP(idx(step), var) for var, step in steps.items()])
    step = let([(var, windows.get(var, value)) for var, value in bindings], TUPLE(kept, rest))
    return p.SWEEP(term.args[0], init, Lam((state, loop.index), step))


def _tupled(parts: list[Term]) -> Term:
    return TUPLE(*parts) if len(parts) > 1 else parts[0]


def _rows(array: Term, start: int, stop: int) -> Term:
    """A slice of a Generate, where a negative start and a stop up to 0 count from its end."""
    length, function = int(p.length_of(array)), array.children[1]
    first, name = start % length, loop_of(array)[0].name
    return p.tabulate(name, length + stop - first, lambda r: instantiate(function, Idx(r + first)))


def _shift(array: Term, index: Var, local: set[Var]) -> int:
    """By how many rows an array moves on in each iteration of a loop, if some rows stay."""
    length = p.length_of(array).constant if is_call(array, p.GENERATE) else None
    if length and index.extent and array.free.isdisjoint(local):
        row, body = loop_of(array)
        uses = (node.size for node in walk(body) if isinstance(node, Idx))
        sides = (s for use in uses for s in (use, *(a.left for a in use.operations())))
        strides = {(s.stride(index), s.stride(row.index)) for s in sides}
        ratios = {int(a // b) for a, b in strides if a and b and a.constant and b.constant}
        for step in (ratio for ratio in ratios if 0 < ratio < length):
            o, r = index_variable("o", index.extent - 1), index_variable("r", length - step)
            later = substitute(body, {index: Idx(size(o) + 1), row.index: r.use})
            further = substitute(body, {index: o.use, row.index: Idx(size(r) + step)})
            if fingerprint(later) == fingerprint(further):
                return step
    raise RewriteError("its rows are not shown to be those of the last iteration, moved on")


def _pairs_to_merge(site: SearchSite) -> Iterator[Parameters]:
    for (a, first), (b, second) in combinations(generated(site.term), 2):
        if p.length_of(first) == p.length_of(second) and a not in second.free:
            yield {"arrays": [a.name, b.name]}


@rule(
    "merge",
    "loops",
    None,
    purpose="choose what to store",
    candidates=_pairs_to_merge,
    prove=examples(
        "let a = Generate(N, i => F(xs[i], i)) in let b = Generate(N, j => H(ys[j])) in (b, a)",
        arrays=["a,b"],
    ),
    test=examples(
        """let a = Generate(N, i => Generate(4, j => F(xs[i], j))) in
           let b = Generate(N, i => Generate(4, j => F(ys[i], 3 - j))) in
           (b, a)""",
        arrays=["a,b"],
        block=[1, 2, 4],
    ),
)
def merge(program: Term, context: Context, arrays: Any, block: Any = None) -> Term:
    """Fuses the outer loops of stages that have the same length, so that data which they all read
    is fetched once. With a `block`, their rows take turns too, so many elements at a time.

    let a = Generate(n, f) in let b = Generate(n, g) in h(a, b)
    ~> let (a, b) = Generate(n, i => (f(i), g(i))) >> Unzip in h(a, b)
    """
    names, (bindings, result) = name_list("arrays", arrays), unlet(program)
    places = [k for k, (var, value) in enumerate(bindings) if var.name in names]
    members = dict(bindings[k] for k in places)
    loops = [value for value in members.values() if is_call(value, p.GENERATE)]
    if len(loops) != len(names) or len(loops) < 2:
        raise RewriteError("it needs two or more stages that are plain Generates")
    if len(set(map(p.length_of, loops))) > 1:
        raise RewriteError("their lengths differ")
    before = [each for each in bindings[: places[-1] + 1] if each[0] not in members]
    if any(not value.free.isdisjoint(members) for value in (*loops, *dict(before).values())):
        raise RewriteError("one of them is needed before the last is computed")
    context.taken.update(var.name for var, _ in bindings)
    i = index_variable(loop_of(loops[0])[0].name, p.length_of(loops[0]))
    rows = [instantiate(loop.args[1], i.use) for loop in loops]
    parts = TUPLE(*rows) if block is None else _in_turns(rows, positive("block", block))
    both = p.UNZIP(with_fresh_names(p.generate(i, parts), context))
    merged = Var(context.fresh("merged"), both.type, fields=tuple(var.name for var in members))
    uses = {var: field(merged, k) for k, var in enumerate(members)}
    rest = substitute(let(bindings[places[-1] + 1 :], result), uses)
    return let([*before, (merged, both)], rest)


def _in_turns(rows: list[Term], block: int) -> Term:
    """A tuple of rows, as one loop that computes a block of each."""
    loops = [row for row in rows if is_call(row, p.GENERATE)]
    lengths = {p.length_of(loop).constant for loop in loops}
    if len(loops) < len(rows) or len(lengths) > 1 or not (length := lengths.pop()):
        raise RewriteError("a block needs rows that are plain Generates of one known length")
    if length % block:
        raise RewriteError(f"{block} doesn't divide the rows' length, {length}")
    turn = index_variable("turn", length // block)

    def piece(loop: Call) -> Term:
        k = index_variable(loop_of(loop)[0].name, block)
        return p.generate(k, instantiate(loop.args[1], idx(size(turn) * block + size(k))))

    return p.UNZIP(p.JOIN(p.generate(turn, p.ZIP(*map(piece, loops)))))


def _layouts(site: SearchSite) -> Iterator[Parameters]:
    for var, value in generated(site.term):
        outer = range(len(Nest.of(value).loops) - 1)
        yield from ({"arrays": [var.name], "dimension": dimension} for dimension in outer)


@rule(
    "relayout",
    "memory",
    None,
    purpose="choose the layouts",
    candidates=_layouts,
    test=examples(
        """let t = A >> Map2D(H) in
           Generate(M, i => Generate(K, k => G(t[i][k], t[M - 1 - i][k])))""",
        setup=[{"rule": "index-form"}],
        arrays=["t"],
        dimension=[0],
    ),
)
def relayout(program: Term, context: Context, arrays: Any, dimension: int) -> Term:
    """Changes the layout of the named stages, so that one dimension (counted from 0) is innermost.
    Their readers are rewritten to match, so nothing is copied. A stage whose rows are no plain
    loops, such as scans, writes them through a Transpose. The equation shows dimension 0 of a
    matrix with one reader.

    let t = Generate(n, c => Generate(m, x => f(c, x))) in
    Generate(n, c => Generate(m, x => g(t[c][x])))
    ~> let t = Generate(m, x => Generate(n, c => f(c, x))) in
       Generate(n, c => Generate(m, x => g(t[x][c])))
    """
    names, (bindings, result) = name_list("arrays", arrays), unlet(program)
    known = {var.name for var, _ in bindings}
    if missing := [name for name in names if name not in known]:
        raise RewriteError(f"there is no stage called {missing[0]}")
    moved: dict[Term, tuple[Var, list[int]]] = {}

    def follow(term: Term) -> Term | None:
        if moved.keys().isdisjoint(term.free):
            return term
        array, indices = indexed(term)
        if array not in moved:
            return None
        new, order = moved[array]
        if len(indices) < len(order):
            raise RewriteError(f"{new.name} is a result, or is read by whole rows")
        order = [*order, *range(len(order), len(indices))]
        return element(new, *(size_of(indices[k]) for k in order))

    stages: list[Binding] = []
    for var, old in bindings:
        value = transform(old, follow)
        if var.name in names:
            nest = Nest.of(value, [p.GENERATE])
            has_rows = bool(nest.loops) and dimension == len(nest.loops) - 1
            rank = len(shape_of(var.type)[0]) if has_rows else len(nest.loops)
            if nest.layouts or type(dimension) is not int or dimension not in range(rank - 1):
                raise RewriteError(f"{var.name} has no loop {dimension} around another")
            order = [*range(dimension), *range(dimension + 1, rank), dimension]
            if has_rows:
                value = lay_out(transposes(range(rank), order)[::-1], value)
            else:
                value = wrap([nest.loops[k] for k in order], nest.body)
            moved[var] = Var(var.name, value.type), order
        stages.append((moved[var][0] if var in moved else var, value))
    return let(stages, transform(result, follow))
