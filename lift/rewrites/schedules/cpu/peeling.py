"""Loop peeling: with its borders apart, a loop's long interior needs no clamp, branch or tail."""

from __future__ import annotations

import itertools
from functools import cache

from lift.analysis.accesses import reads, tests_on
from lift.analysis.locality import CHANNELS, is_dense
from lift.ir.bounds import without_settled_branches
from lift.ir.nests import Loop, Nest, loop_of
from lift.ir.patterns import GENERATE
from lift.ir.primitives import IF, IN_RANGE, index_variable, is_call
from lift.ir.scalars import COMPARISONS
from lift.ir.sizes import Atom, Operation, Size, size
from lift.ir.terms import Idx, Term, Var, substitute, transform, walk
from lift.rewrites.decisions import either
from lift.rewrites.rules.loops import interior
from lift.rewrites.schedules.cpu.moves import parallelise, settle_body
from lift.rewrites.schedules.cpu.tiles import Costs, Tile
from lift.rewrites.schedules.cursor import Cursor, find_loop, label, loops_in, reorder

_MIN_VECTORS = 8
_MAX_BORDER_VECTORS = 2
_SHARING_ROWS = 64
_UNROLLED_ROWS = 4
"""Up to so many rows that share their reads go inside the loop over vectors, and are unrolled."""
_UNROLLED_STEPS = 16
"""With strides that only a call knows, each step of a window pays to find its row."""


def peel_borders(cursor: Cursor, nest: Nest, costs: Costs) -> bool:
    """Peel whole vectors off the ends of the innermost loop, if that frees the rest of tests."""
    lanes = costs.lanes
    # Narrow integers have more lanes, which makes their rows no shorter and their tests no cheaper.
    words = min(lanes, cursor.machine.lanes)
    # A short innermost loop, such as a pixel's channels, can join the interior once that is plain.
    *others, loop = nest.loops
    stride = 1
    if others and loop.extent < words:
        loop, stride = others[-1], loop.extent
    tests = _border_tests(loop.index, nest.body, lanes)
    # Where a fold doesn't hide them, tests and tails cost more than even a short row computes.
    is_exposed = stride == 1 and not costs.has_long_fold
    shortest = lanes + 1 if is_exposed else _MIN_VECTORS * lanes
    is_long = loop.extent >= shortest and lanes > 1 and costs.can_vectorise
    # Each channel of a pixel is picked from whole vectors too.
    strides = [stride] if stride > 1 else range(1, CHANNELS + 1)
    is_row = is_long and any(is_dense(costs.reads, loop.index, each) for each in strides)
    if not is_row or loop.name in cursor.peeled:
        return False
    pays = (tests or not costs.has_long_fold) and cursor.operations >= cursor.machine.grain * words
    if not (tests or loop.extent % lanes):
        return False
    if not cursor.decide(loop.name, "peel the ends", bool(pays), either):
        return False
    if (lengths := _plain_part(loop, nest.body, lanes)) is None:
        return False
    if not costs.has_long_fold:
        settle_body(cursor, nest.loops[0].name)
    _peel(cursor, loop.name, lengths, loop.extent)
    return True


def _plain_part(loop: Loop, body: Term, lanes: int) -> list[int] | None:
    """The start and the length of the whole vectors that need no tests.

    A row may have none. It is then cut only where its whole vectors end.
    """
    whole = loop.extent // lanes
    for left, right in itertools.product(range(_MAX_BORDER_VECTORS + 1), repeat=2):
        first, count = left * lanes, (whole - left - right) * lanes
        if count > 0:
            inner = index_variable(loop.name, count)
            part = substitute(body, {loop.index: Idx(size(inner) + first)})
            if not _border_tests(inner, without_settled_branches(part), lanes):
                return [first, count]
    return [0, whole * lanes] if loop.extent % lanes else None


def _border_tests(index: Var, body: Term, lanes: int) -> int:
    """The tests on an index, but for those of a remainder that is the same in every vector."""

    def in_vector(atom: Atom) -> Size:
        if not (isinstance(atom, Operation) and atom.operator == "%" and atom.right.constant):
            return size(atom)
        repeats = lanes % int(atom.right) == 0 and atom.left.stride(index) is not None
        return size(0) if repeats else size(atom)

    def change(node: Term) -> Term | None:
        if index not in node.free:
            return node
        return Idx(node.size.map_atoms(in_vector)) if isinstance(node, Idx) else None

    return tests_on(index, transform(body, change))


def peel_branch(cursor: Cursor, nest: Nest) -> bool:
    """Cut the innermost loop where it goes from one array to another, as a `Concat` does."""
    loop, lanes = nest.loops[-1], cursor.machine.lanes
    for node in walk(nest.body):
        if is_call(node, IF) and is_call(test := node.args[0], COMPARISONS["<"]):
            left, right = (arg.size if isinstance(arg, Idx) else None for arg in test.args)
            first = left and right and (right - left + size(loop.index)).constant
            are_arrays = all(any(reads(branch)) for branch in node.args[1:])
            if first and are_arrays and lanes <= first <= loop.extent - lanes:
                reason, rest = "each part then reads one array", cursor.fresh(f"{loop.name}_rest")
                cursor.do("peel", loop.name, reason, first=first, rest=rest)
                return True
    return False


def _peel(cursor: Cursor, name: str, lengths: list[int], extent: int) -> None:
    cursor.peeled.add(name)
    reasons = ["the border apart", "the interior is whole vectors, and needs no tests"]
    for length, reason in zip(lengths, reasons, strict=True):
        if 0 < length < extent:
            rest = cursor.fresh(f"{name}_rest")
            cursor.do("peel", name, reason, first=length, rest=rest)
            name, extent = rest, extent - length
            cursor.peeled.add(name)


def split_ends(cursor: Cursor, nest: Nest, tile: Tile) -> bool:
    """Vectorise a loop whose length varies. Its far border can't be peeled at a known place, so
    `split-ends` cuts it into a start, an interior and an end, each of whole vectors."""
    varying = cursor.varying_loops
    along = next((v for v in nest.loops if v.index is tile.along and v.name in varying), None)
    if along is None or tile.down or tile.packed:
        return False
    outer = [loop for loop in nest.loops if loop is not along]
    is_fixed = outer and outer[-1].name not in varying
    is_shared = is_fixed and (
        outer[-1].kind is not GENERATE or _rows_share(nest, outer[-1], along.index)
    )
    rows = [outer.pop()] if is_shared else []
    reorder(cursor, [*outer, along, *rows], "the long loop fills the vectors")

    known = cursor.term.names - {along.name}
    before, after = _margins(find_loop(cursor.general_term, [along.name]), tile.lanes)
    by, ends = tile.lanes * tile.vectors, tile.lanes
    reason = "whatever the length, the interior is whole vectors, and needs no tests"
    cursor.do("split-ends", along.name, reason, by=by, before=before, after=after, ends=ends)
    cursor.settled.update(cursor.term.names - known)
    nests = [Nest.of(each).loops for each in loops_in(cursor.term) if label(each) not in known]
    for vectors, lanes, *inside in (loops for loops in nests if len(loops) == 2 + len(rows)):
        if lanes.name == along.name and not outer:
            outer.append(vectors)
        if lanes.name == along.name and tile.vectors > 1:
            # The interior's chunks have a fixed length, so they are tiled like any other nest.
            cursor.settled.difference_update(loop.name for loop in (lanes, *inside))
            continue
        settle_body(cursor, lanes.name, unroll=_UNROLLED_STEPS)
        for row in inside:
            cursor.do("interchange", lanes.name, "the rows share what they read")
            if row.kind is GENERATE and row.extent <= _UNROLLED_ROWS:
                cursor.do("unroll", row.name, "the rows share what they read", optional=True)
        cursor.do("vectorise", lanes.name, f"{tile.lanes} lanes", optional=True)
    parallelise(cursor, outer, tile.cycles)
    return True


def _rows_share(nest: Nest, rows: Loop, lane: Var) -> bool:
    """Whether a few rows read the same elements, or gather from the same computed positions."""
    checks: list[Term] = [n for n in walk(nest.body) if is_call(n, IN_RANGE) and lane in n.free]
    uses = checks or [read.term for read in reads(nest.body) if lane in read.term.free]
    is_few = 1 < rows.extent <= _SHARING_ROWS
    return is_few and bool(uses) and all(rows.index not in use.free for use in uses)


def _margins(loop: Term, lanes: int) -> tuple[int, int]:
    """How far to keep from each end: as little as frees the interior of all that can go."""
    index = loop_of(loop)[0].index

    @cache
    def tests(margins: tuple[int, int]) -> int:
        return tests_on(index, interior(loop, *margins))

    if not tests_on(index, loop):
        return 0, 0
    fewest = tests((2 * lanes, 2 * lanes))
    before = next(n for n in (0, lanes, 2 * lanes) if tests((n, 2 * lanes)) == fewest)
    return before, next(n for n in (0, 1, 2, lanes, 2 * lanes) if tests((before, n)) == fewest)
