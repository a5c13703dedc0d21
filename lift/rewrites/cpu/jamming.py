"""Unroll and jam: a stencil computes a few rows at a time, which share what they read."""

from __future__ import annotations

from lift.ir.nests import Nest
from lift.rewrites.cpu.tiles import Costs
from lift.rewrites.scheduling.cursor import Cursor
from lift.rewrites.scheduling.parts import Part, reorder
from lift.rewrites.scheduling.work import SHORT_FOLD

_ROWS = (2, 3, 4, 6, 8)


def jam_rows(cursor: Cursor, nest: Nest, costs: Costs) -> bool:
    """Take a step towards an unrolled loop over rows, inside the loop along them."""
    if len(nest.loops) < 2 or costs.depth > SHORT_FOLD or not costs.can_vectorise:
        return False
    if cursor.omitted or nest.loops[-2].name in cursor.peeled:
        return False
    *outer, down, across = map(Part.of, nest.loops)
    options = [n for n in _ROWS if n <= down.extent]
    rows = cursor.decide(down.name, "rows at a time", 1, lambda: options)
    if rows == 1:
        return False
    if rest := down.extent % rows:
        name = cursor.fresh(f"{down.name}_rest")
        reason = "a clamp on the last rows would hide what neighbouring rows share"
        cursor.do("peel", down.name, reason, first=down.extent - rest, rest=name)
        cursor.peeled.add(name)
        return True
    reason = f"{rows} rows at a time share what they read"
    tile, own = down.split(cursor, rows, "tile", reason)
    order = [*outer, tile, across, own]
    reorder(cursor, order, reason)
    cursor.do("unroll", own.name, reason)
    cursor.settled.difference_update(part.name for part in order)
    return True
