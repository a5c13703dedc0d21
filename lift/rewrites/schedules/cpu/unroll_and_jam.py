"""Unroll and jam: a nest computes a few rows at a time, which share what they read."""

from __future__ import annotations

from lift.analysis.accesses import SHORT_FOLD, has_loop, reads, widest_bytes
from lift.analysis.cost import arithmetic, fits_cache
from lift.analysis.locality import distinct_reads, is_dense
from lift.ir.nests import Loop, Nest, peel, vector_obstacle
from lift.ir.terms import walk
from lift.ir.types import byte_size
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
    down = nest.loops[-2]
    options = [n for n in _OFFERED_ROWS if n <= down.extent]
    rows = cursor.decide(down.name, "rows at a time", _usual_rows(cursor, nest), options.copy)
    if rows == 1:
        return False
    if down.name not in cursor.varying_loops and (rest := down.extent % rows):
        name = cursor.fresh(f"{down.name}_rest")
        reason = "a clamp on the last rows would hide what neighbouring rows share"
        cursor.do("peel", down.name, reason, first=down.extent - rest, rest=name)
        cursor.peeled.add(name)
        return True
    _jam(cursor, nest, down, rows)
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


def jam_sharers(cursor: Cursor, nest: Nest) -> bool:
    """Jam an outer loop whose iterations all read the same elements of the largest arrays, as the
    two halves of a butterfly do. Those elements then come from the outer caches less often."""
    *outer, across = nest.loops
    if not outer or has_loop(nest.body) or not can_jam(nest) or cursor.varying_loops:
        return False
    found = [r for r in reads(nest.body) if r.varies(across.index)]
    most = max((byte_size(read.array.type) for read in found), default=0)
    large = [read for read in found if byte_size(read.array.type) == most]
    sharers = [v for v in outer if v.extent > 1 and not any(r.varies(v.index) for r in large)]
    is_row = across.extent * widest_bytes(nest.body) >= cursor.machine.vector_bytes
    # With a single read for each store, the stores set the pace.
    if not (sharers and is_row and len(large) > 1) or fits_cache(most, cursor.machine):
        return False
    down = sharers[-1]
    even = [n for n in range(ROWS, 0, -1) if down.extent % n == 0]
    if (rows := cursor.decide(down.name, "sharers at a time", even[0], even.copy)) == 1:
        return False
    _jam(cursor, nest, down, rows)
    return True


def _jam(cursor: Cursor, nest: Nest, down: Loop, rows: int) -> None:
    """Split a loop, and unroll its inner part inside all the others."""
    is_varying = down.name in cursor.varying_loops
    reason = f"{rows} rows at a time share what they read"
    tile, own = Part.of(down).split(cursor, rows, "tile", reason)
    if is_varying:
        tails = filter(has_tail, walk(cursor.term))
        split = next(tail for tail in tails if label(peel(tail)[1]) == tile.name)
        cursor.at("unclamp", split, "a clamp would hide what the rows share", everywhere=True)
    order = [*(tile if loop is down else Part.of(loop) for loop in nest.loops), own]
    reorder(cursor, order, reason)
    cursor.do("unroll", own.name, reason)
    cursor.settled.difference_update(part.name for part in order)
