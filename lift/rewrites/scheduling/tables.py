"""Nests that pick from a table, as a tile's transform does, compute all of it at once."""

from __future__ import annotations

from lift.ir.nests import Nest
from lift.rewrites.rules.tables import picking_loops
from lift.rewrites.scheduling.cursor import Cursor
from lift.rewrites.scheduling.parts import Part, reorder


def spread_table(cursor: Cursor, nest: Nest) -> bool:
    """If some loops only pick from a table, they go innermost and give way to its items."""
    picking = picking_loops(nest)
    if not picking or nest.loops[-1] in picking or cursor.omitted:
        return False
    others = [loop for loop in nest.loops if loop not in picking]
    reorder(cursor, [Part.of(loop) for loop in (*others, *picking)], "they only pick from a table")
    cursor.settled.difference_update(loop.name for loop in others)
    cursor.do("spread-table", picking[0].name, "what its items share is then computed once")
    return True
