"""Unroll and jam: a nest computes a few rows at a time, which share what they read.

They may be neighbouring rows of a stencil, or the two halves of a butterfly.
"""

from __future__ import annotations

from functools import partial

from lift.analysis.accesses import SHORT_FOLD, reads
from lift.analysis.locality import distinct_reads
from lift.ir.nests import Loop, Nest, peel, vector_obstacle
from lift.ir.terms import walk
from lift.rewrites.rules.loops import has_tail
from lift.rewrites.schedules.cursor import Cursor, Part, label, reorder
from lift.rewrites.schedules.trials import Moves

ROWS = 4
_OFFERED_ROWS = (2, 3, 4, 6, 8)
_WORTH_A_TRIAL = 0.6
"""The most of their reads that some rows may still make, once they are together."""


def sharing_loop(nest: Nest) -> Loop | None:
    """The outer loop whose neighbouring iterations have the most reads in common, if many."""
    is_short = all(read.trips <= SHORT_FOLD for read in reads(nest.body))
    outer = nest.loops[-2::-1] if is_short and vector_obstacle(nest.body) is None else ()
    left = {v: distinct_reads(nest, v, min(ROWS, v.extent)) for v in outer if v.extent > 1}
    return min((v for v in left if left[v] <= _WORTH_A_TRIAL), key=left.__getitem__, default=None)


def jam_moves(cursor: Cursor, nest: Nest) -> Moves:
    """For a stage with enough work to repay the longer code."""
    if cursor.operations >= cursor.machine.grain * cursor.machine.lanes:
        down = sharing_loop(nest)
        if down and down.name not in cursor.peeled:
            yield "jam rows", partial(_jam, nest=nest, down=down)


def _jam(cursor: Cursor, nest: Nest, down: Loop) -> None:
    """Split a loop, and unroll its inner part inside all the others."""
    is_varying = down.name in cursor.varying_loops
    even = next((n for n in (ROWS, 3, 5, 2) if is_varying or down.extent % n == 0), ROWS)
    options = [n for n in _OFFERED_ROWS if n <= down.extent]
    rows = cursor.decide(down.name, "rows at a time", even, options.copy)
    if not is_varying and (rest := down.extent % rows):
        name = cursor.fresh(f"{down.name}_rest")
        reason = "a clamp on the last rows would hide what neighbouring rows share"
        cursor.do("peel", down.name, reason, first=down.extent - rest, rest=name)
        cursor.peeled.add(name)
        nest = Nest.of(cursor.loop(down.name))
        down = nest.loops[0]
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
