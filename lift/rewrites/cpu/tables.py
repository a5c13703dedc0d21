"""Scheduling a nest whose body lists a small array: each of its items becomes a vector."""

from __future__ import annotations

from lift.ir.nests import VECTOR_WIDTHS, Nest, as_scalars, vector_obstacle
from lift.ir.types import has_array
from lift.rewrites.cpu.moves import parallelise
from lift.rewrites.scheduling.cursor import Cursor
from lift.rewrites.scheduling.parts import Part
from lift.rewrites.scheduling.work import has_loop, operations_and_reads, widest_bytes


def vectorise_items(cursor: Cursor, nest: Nest, at_top: bool) -> bool:
    """Only where layouts around the nest move the items apart, or their lanes would be scattered."""
    body, last = as_scalars(nest.body), nest.loops[-1]
    is_listed = has_array(nest.body.type) and not has_loop(body) and not vector_obstacle(body)
    if not (is_listed and nest.layouts) or cursor.omitted:
        return False
    most = min(cursor.machine.vector_bytes // widest_bytes(body), last.extent)
    widths = [1, *(width for width in VECTOR_WIDTHS if width <= most)]
    # A last vector that isn't full tests each of its many loads and stores.
    usual = next((n for n in widths[:-3:-1] if n > 1 and last.extent % n == 0), widths[-1])
    lanes = cursor.decide(last.name, "lanes", usual, widths.copy)
    parts = [Part.of(loop) for loop in nest.loops]
    cursor.settled.update(part.name for part in parts)
    if lanes > 1:
        parts[-1], own = parts[-1].split(cursor, lanes, "tile", f"a tile has {lanes} lanes")
        cursor.settled.add(parts[-1].name)
        cursor.do("vectorise", own.name, "each item is then a vector")
    if at_top:
        parallelise(cursor, parts, operations_and_reads(nest.term()) / lanes)
    return True
