"""Unroll and jam for a nest with no fold, whose rows are made of the very same elements."""

from __future__ import annotations

from lift.analysis.accesses import has_loop, reads, widest_bytes
from lift.analysis.cost import fits_cache
from lift.ir.nests import Nest
from lift.ir.types import byte_size
from lift.rewrites.schedules.cpu.unroll_and_jam import ROWS, can_jam
from lift.rewrites.schedules.cursor import Cursor, Part, reorder


def jam_sharers(cursor: Cursor, nest: Nest) -> bool:
    """Jam an outer loop whose iterations all read the same elements of the largest arrays, as the
    two halves of a butterfly do. Those elements then come from the outer caches less often."""
    *outer, across = map(Part.of, nest.loops)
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
    place = outer.index(down := sharers[-1])
    even = [n for n in range(ROWS, 0, -1) if down.extent % n == 0]
    if (rows := cursor.decide(down.name, "sharers at a time", even[0], even.copy)) == 1:
        return False
    reason = f"{rows} rows at a time read the same elements"
    outer[place], own = down.split(cursor, rows, "tile", reason)
    reorder(cursor, order := [*outer, across, own], reason)
    cursor.do("unroll", own.name, reason)
    cursor.settled.difference_update(part.name for part in order)
    return True
