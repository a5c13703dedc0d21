"""Unroll and jam: a stencil computes a few rows at a time, which share what they read."""

from __future__ import annotations

from lift.analysis.accesses import SHORT_FOLD, reads
from lift.analysis.cost import arithmetic
from lift.analysis.locality import distinct_reads, is_dense
from lift.ir.nests import Nest, peel, vector_obstacle
from lift.ir.terms import walk
from lift.rewrites.rules.loops import has_tail
from lift.rewrites.schedules.cursor import Cursor, Part, label, reorder

ROWS = 4
_OTHER_ROWS = (3, 5, 2)
_OFFERED_ROWS = (2, 3, 4, 6, 8)
_OPERATIONS_PER_READ = 12
"""With more, the reads take no time of their own, and more rows only take longer to compile."""
_WORTHWHILE = 0.6
"""The part of their reads that rows still make together. With more, the streams cost too much."""


def can_jam(nest: Nest) -> bool:
    is_short = all(read.trips <= SHORT_FOLD for read in reads(nest.body))
    return len(nest.loops) > 1 and is_short and vector_obstacle(nest.body) is None


def rows_overlap(nest: Nest) -> bool:
    """Whether `ROWS` neighbouring rows read enough of the same elements."""
    return distinct_reads(nest, ROWS) <= _WORTHWHILE


def jam_rows(cursor: Cursor, nest: Nest) -> bool:
    """Take a step towards an unrolled loop over rows, inside the loop along them."""
    if not can_jam(nest) or nest.loops[-2].name in cursor.peeled:
        return False
    *outer, down, across = map(Part.of, nest.loops)
    options = [n for n in _OFFERED_ROWS if n <= down.extent]
    rows = cursor.decide(down.name, "rows at a time", _usual_rows(cursor, nest), options.copy)
    if rows == 1:
        return False
    is_varying = down.name in cursor.varying_loops
    if not is_varying and (rest := down.extent % rows):
        name = cursor.fresh(f"{down.name}_rest")
        reason = "a clamp on the last rows would hide what neighbouring rows share"
        cursor.do("peel", down.name, reason, first=down.extent - rest, rest=name)
        cursor.peeled.add(name)
        return True
    reason = f"{rows} rows at a time share what they read"
    tile, own = down.split(cursor, rows, "tile", reason)
    if is_varying:
        split = next(
            t for t in filter(has_tail, walk(cursor.term)) if label(peel(t)[1]) == tile.name
        )
        cursor.at("unclamp", split, "a clamp would hide what the rows share", everywhere=True)
    order = [*outer, tile, across, own]
    reorder(cursor, order, reason)
    cursor.do("unroll", own.name, reason)
    cursor.settled.difference_update(part.name for part in order)
    return True


def _usual_rows(cursor: Cursor, nest: Nest) -> int:
    """A number that leaves no rest, for a stencil with enough work to repay the longer code."""
    machine, (down, across) = cursor.machine, nest.loops[-2:]
    lanes = machine.vector_bytes // 4
    if cursor.operations < machine.grain * lanes or across.extent < 4 * lanes:
        return 1
    found = list(reads(nest.body))
    is_busy = arithmetic(nest.body) > _OPERATIONS_PER_READ * sum(read.trips for read in found)
    if is_busy or not is_dense(found, across.index):
        return 1
    is_varying = down.name in cursor.varying_loops
    even = next((n for n in (ROWS, *_OTHER_ROWS) if is_varying or down.extent % n == 0), 1)
    return even if even > 1 and rows_overlap(nest) else 1
