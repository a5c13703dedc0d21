"""Moves that turn a nest inside out, where its own loops suit neither the lanes nor the cores.

Rows that run a recurrence, or are too short to fill vectors, go side by side in the lanes. A few
long folds, such as those down the columns of a tall matrix, share their steps among the cores.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

from lift.analysis.accesses import (
    LINE_BYTES,
    PAGE_BYTES,
    NestReads,
    nested_steps,
    reads,
    trip_count,
    widest_bytes,
)
from lift.analysis.cost import longest_sum, operations_and_reads, vector_widths
from lift.analysis.locality import CHANNELS, are_contiguous, is_dense
from lift.ir.nests import Loop, Nest, loop_of
from lift.ir.patterns import FOLD, GENERATE, GENERATE_VEC, SCAN, TRANSPOSE
from lift.ir.primitives import is_call
from lift.ir.terms import Call, Term, Var, unlet, walk
from lift.ir.types import byte_size, has_array
from lift.rewrites.decisions import around, either
from lift.rewrites.derivation import Derivation
from lift.rewrites.rules.folds import liftable_folds
from lift.rewrites.rules.sinking import copied_stage
from lift.rewrites.schedules.cpu.moves import TASKS_PER_CORE, parallelise, settle_body
from lift.rewrites.schedules.cpu.tiles import MAX_ROWS
from lift.rewrites.schedules.cpu.tiling import pack
from lift.rewrites.schedules.cursor import Cursor, Part, label, loops_in, reorder
from lift.rewrites.schedules.storage import is_large
from lift.rewrites.schedules.trials import Moves
from lift.rewrites.strategy import Strategy

_STRIP_BYTES = 4 * LINE_BYTES
"""What a strip of columns takes of each row."""
_LONG_ROW = 8
"""In a row of this many vectors, a ragged end and combining the lanes cost little."""
_VECTORS_IN_FLIGHT = 4
"""This many independent sums hide the latency of an addition."""
_FEWEST_STEPS = 256
"""Of a fold or a chunk, for writing and combining its results to cost little."""


@Strategy
def store_scans_by_rows(derivation: Derivation) -> Derivation:
    """Scans down the columns of an array are stored as that array lies, a step in each row."""
    cursor = Cursor(derivation)
    for stage, value in cursor.stages():
        nest = Nest.of(value, [GENERATE])
        if _scans_down_columns(nest) and derivation.decide(
            f"{stage.name}: as its input lies", not _is_folded_beside_another(cursor, stage), either
        ):
            reason, dimension = "it is then stored the way that its input lies", len(nest.loops) - 1
            cursor.do("relayout", None, reason, True, arrays=[stage.name], dimension=dimension)
            for copy, each in cursor.stages():
                if (source := copied_stage(each)) and source.name == stage.name:
                    cursor.do("drop-copy", None, "it lies as it is wanted", array=copy.name)
    return cursor.derivation


def _scans_down_columns(nest: Nest) -> bool:
    """Whether a nest runs a scan for each column, so that neighbouring scans read neighbours."""
    if not (nest.loops and _scans(nest.body)):
        return False
    column = nest.loops[-1].index
    outer = (read for read in reads(nest.body) if read.array in nest.body.free)
    # A read of one value for each scan says nothing of how the steps lie.
    across = [read for read in outer if read.varies(column) and len(read.offset.symbols) > 1]
    return bool(across) and is_dense(across, column)


def _is_folded_beside_another(cursor: Cursor, stage: Var) -> bool:
    """Whether a fold reads it in step with another array, which would then lie the other way."""
    for _, reader in cursor.stages():
        if stage in reader.free and any(is_call(node, FOLD) for node in walk(reader)):
            found = [read for read in reads(reader) if read.array in reader.free]
            own = {read.offset for read in found if read.array is stage}
            if any(read.array is not stage and read.offset in own for read in found):
                return True
    return False


def _scans(row: Term) -> bool:
    bindings, result = unlet(row)
    return any(is_call(each, SCAN) for each in (*dict(bindings).values(), result))


def row_moves(cursor: Cursor, nest: Nest) -> Moves:
    """For a nest whose body runs loops of its own, with a scan or a short fold among them."""
    last, inner = nest.loops[-1], list(loops_in(nest.body))
    lanes = vector_widths(nest.body, cursor.machine)[-1]
    is_short = all(trip_count(loop) < _LONG_ROW * lanes for loop in inner)
    is_slow = _scans(nest.body) or (is_short and any(loop.op is FOLD for loop in inner))
    if is_slow and 1 < lanes < 2 * last.extent:
        yield "rows in lanes", partial(_rows_in_lanes, nest=nest, lanes=lanes, vectors=1)
        most = min(_STRIP_BYTES // widest_bytes(nest.body), last.extent // cursor.machine.cores)
        if most >= 2 * lanes and is_dense(reads(nest.body), last.index):
            yield "strips", partial(_rows_in_lanes, nest=nest, lanes=lanes, vectors=most // lanes)


def fold_moves(cursor: Cursor, nest: Nest) -> Moves:
    """For a nest of a few long folds."""
    fold = fold_down_columns(cursor, nest)
    if fold is None or label(fold) in cursor.settled:
        return
    last, step = nest.loops[-1], loop_of(fold)[0].index
    lanes = vector_widths(nest.body, cursor.machine)[-1]
    if cursor.at_top and cursor.machine.cores > 1:
        yield "share steps", partial(share_steps, nest=nest, fold=fold)
    elif len(nest.loops) == 1 and last.extent < _LONG_ROW * lanes:
        ways = lanes // math.gcd(lanes, last.extent)
        ways *= math.ceil(_VECTORS_IN_FLIGHT * lanes / (ways * last.extent))
        columns = (read for read in reads(fold) if read.varies(last.index))
        if ways > 1 and are_contiguous(columns, step, last.index, last.extent):
            yield "join rows", partial(_join_rows, nest=nest, fold=step.name, ways=ways)


def fold_down_columns(cursor: Cursor, nest: Nest) -> Call | None:
    """The longest fold, if a small nest runs along the rows that it reads, or is a single tile."""
    elements = math.prod(loop.extent for loop in nest.loops)
    if elements * byte_size(nest.body.type) > cursor.machine.l2_bytes // 8:
        # Each task has results of its own, which must share the cache with its rows.
        return None
    fold = max(liftable_folds(nest), key=nested_steps, default=None)
    if fold is None or nested_steps(fold) < _FEWEST_STEPS:
        return None
    if any(read.array in cursor.constants for read in reads(fold)):
        # Its panels are packed before any call, which they couldn't be inside a chunk.
        return None
    strides = (read.stride(loop.index) for read in reads(fold) for loop in nest.loops)
    return fold if 1 in strides or elements <= MAX_ROWS else None


def share_steps(cursor: Cursor, nest: Nest, fold: Call, least: int = _FEWEST_STEPS) -> None:
    """Each task folds a chunk of the steps for the whole nest, and the stage combines those.

    A chunk's rows stay in the cache if they can, since each of the nest's tiles goes down them.
    """
    machine, index = cursor.machine, loop_of(fold)[0].index
    moving = {read.array: read for read in reads(fold) if read.varies(index)}.values()
    step_bytes = sum(abs(read.stride(index)) * byte_size(read.term.type) for read in moving)
    cached = max(machine.l2_bytes // 2 // max(step_bytes, 1) // least, 1) * least
    share = math.ceil(trip_count(fold) / (TASKS_PER_CORE * machine.cores))
    usual = min(share, cached, longest_sum(machine))
    chunk = cursor.decide(index.name, "chunk", usual, lambda: around(usual, longest_sum(machine)))
    start = cursor.derivation
    cursor.do("spread-fold", nest.loops[0].name, "chunks of steps for the cores", by=chunk)
    for there, (chunks, *_) in _new_nests(cursor, start, len(nest.loops) + 1):
        there.do("parallelise", chunks.name, f"work for {machine.cores} cores")


def _join_rows(cursor: Cursor, nest: Nest, fold: str, ways: int) -> None:
    """A few narrow rows at a time are folded as one row of whole vectors."""
    reason, start = f"{ways} rows at a time fill whole vectors", cursor.derivation
    cursor.do("split-accumulator", fold, reason, ways=ways)
    cursor.do("distribute", nest.loops[-1].name, reason)
    for there, (columns, rows) in _new_nests(cursor, start, 2):
        there.do("interchange", columns.name, reason)
        there.do("collapse", rows.name, reason)


def _new_nests(
    cursor: Cursor, start: Derivation, depth: int
) -> Iterator[tuple[Cursor, tuple[Loop, ...]]]:
    """The nests of some depth that a move has made, each with a cursor at the stage that has it."""
    others, known = set(start.stages()) - {cursor.stage}, start.stage(cursor.stage).names
    there = Cursor(cursor.derivation)
    for stage, value in cursor.stages():
        nests = () if stage.name in others else (Nest.of(v, [GENERATE]) for v in loops_in(value))
        for loops in (nest.loops for nest in nests if len(nest.loops) == depth):
            if loops[0].name not in known:
                there.stage = stage.name
                yield there, loops
                cursor.derivation = there.derivation


def _rows_in_lanes(cursor: Cursor, nest: Nest, lanes: int, vectors: int) -> None:
    """A strip of rows goes through its loops in step. The last, which writes it out, is a nest."""
    stage, across = Nest.of(cursor.term), _lane_loop(cursor, nest, lanes * vectors)
    reason = "the rows go through their loops in step"
    strips, rows = Part.of(across).split(cursor, lanes * vectors, "strip", reason)
    outer = [strips if loop is across else Part.of(loop) for loop in nest.loops]
    reorder(cursor, [*outer, rows], reason)
    cursor.settled.remove(rows.name)
    parallelise(cursor, outer, operations_and_reads(nest.term()))
    cursor.do("sink-loop", rows.name, reason)
    for _, value in unlet(loop_of(cursor.loop(outer[-1].name))[1])[0]:
        new = (loop for loop in loops_in(value) if label(loop) not in nest.body.names)
        for loop in (loop for loop in new if not has_array(loop_of(loop)[1].type)):
            _vectorise(cursor, label(loop), lanes, vectors)
        cursor.settled.update(value.names)
        for loop in loops_in(value):
            _transpose_rows(cursor, label(loop))
    if stage.loops == nest.loops and any(layout.op is TRANSPOSE for layout in stage.layouts):
        inner = map(Part.of, Nest.of(cursor.loop(rows.name)).loops[1:])
        reorder(cursor, [*inner, rows], "the result lies that way")
        _vectorise(cursor, rows.name, lanes, vectors)


def _lane_loop(cursor: Cursor, nest: Nest, width: int) -> Loop:
    """The innermost loop, or else the one around it if several rows share a page.

    A processor fetches ahead only where a page is read in order, so each lane should have its own.
    """
    *others, last = nest.loops
    if not others or (others[-1].extent % width and others[-1].extent < _LONG_ROW * width):
        return last
    large = [read for read in reads(nest.body) if is_large(read.array, cursor.machine)]
    near, far = (
        max((abs(read.stride(loop.index)) * byte_size(read.term.type) for read in large), default=0)
        for loop in (last, others[-1])
    )
    # Lanes that lie whole pages apart would compete for one set of the cache.
    pays = LINE_BYTES < near < PAGE_BYTES < far and far % PAGE_BYTES > 0
    return others[-1] if cursor.decide(last.name, "lanes far apart", pays, either) else last


def _vectorise(cursor: Cursor, loop: str, lanes: int, vectors: int) -> None:
    settle_body(cursor, loop)
    if vectors > 1:
        cursor.settled.add(cursor.split(loop, lanes, "vector", f"in {vectors} vectors"))
    cursor.do("vectorise", loop, f"{lanes} lanes")


def _transpose_rows(cursor: Cursor, name: str) -> None:
    """An array that a loop reads at one place in each row is transposed in squares beforehand."""
    nest = Nest.of(cursor.loop(name))
    if len(nest.loops) != 2 or nest.loops[1].kind is not GENERATE_VEC:
        return
    if nest.loops[1].extent <= CHANNELS:
        # So few lanes are gathered as quickly.
        return
    (step, lane), found = nest.loops, NestReads(nest.loops, nest.body).reads
    places = Counter(read.array for read in found)
    apart = [r for r in found if r.varies(lane.index) and r.stride(lane.index) != 1]
    pack(cursor, name, [r for r in apart if r.stride(step.index) == 1 and places[r.array] == 1])
