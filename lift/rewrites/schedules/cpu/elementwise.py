"""Scheduling a nest with no fold to tile: vectorise it, and follow its reads through memory."""

from __future__ import annotations

from lift.analysis.accesses import Read, has_loop
from lift.analysis.cost import operations_and_reads, vector_widths
from lift.analysis.locality import SQUARE
from lift.ir.bounds import is_total
from lift.ir.nests import Nest, as_scalars, vector_obstacle
from lift.ir.patterns import GENERATE
from lift.ir.terms import Var
from lift.ir.types import byte_size
from lift.rewrites.schedules.cpu.moves import parallelise, settle_body
from lift.rewrites.schedules.cpu.tiles import Costs, Tile
from lift.rewrites.schedules.cpu.tiling import pack
from lift.rewrites.schedules.cursor import Cursor, Part, reorder
from lift.rewrites.schedules.tables import spread_table

_RUN = 32
"""Where reads and writes run different ways, this many neighbours are written at a time."""


def tile_elements(cursor: Cursor, nest: Nest, costs: Costs, tile: Tile) -> None:
    parts = [Part.of(loop) for loop in nest.loops if loop.kind is GENERATE]
    unrolled = [Part.of(loop) for loop in nest.loops if loop.kind is not GENERATE]
    source = None if unrolled else _crossed(costs, parts)
    side = min(SQUARE, costs.lanes)
    rows = _rows_of_square(costs, source, parts, side) if source else None
    along, lanes = (parts[-1].index, side) if rows else (tile.along, tile.lanes)
    if along:
        settle_body(cursor, parts[0].name)

    inner, across = unrolled, parts.index(rows) if rows else None
    for k, part in enumerate(parts):
        if part is rows or part.index is along:
            what = f"{lanes} rows" if part is rows else f"{lanes} lanes"
            parts[k], own = part.split(cursor, lanes, "tile", f"a tile has {what}")
            inner.insert(0 if part is rows else len(inner), own)
    run = []
    if across is not None and source and _divisions(source, nest.loops[-1].index) > 1:
        # A square's rows are dear to find, so go along them before finding others.
        parts.append(parts.pop(across))
    elif source:
        run = _take_run(cursor, parts, inner[-1].extent if along else 1)
        parts.sort(key=lambda part: -abs(source.stride(part.index)))
    reorder(cursor, [*parts, *run, *inner], "it reads in order" if source else "lanes go inside")

    if along:
        cursor.do("vectorise", inner[-1].name, f"{lanes} lanes", optional=True)
    parallelise(cursor, parts, tile.cycles)
    if rows and source:
        reason = "its rows are then read as vectors too"
        cursor.do("transpose-tile", inner[0].name, reason, optional=True, array=source.array.name)
    elif along:
        once = [read for read in tile.packed if cursor.at_top and read.array in costs.constants]
        pack(cursor, inner[0].name, [read for read in tile.packed if read not in once])
        pack(cursor, [*parts, *run, *inner][0].name, once, "global")


def _crossed(costs: Costs, parts: list[Part]) -> Read | None:
    """The one large read that the loops would cross the rows of.

    Beside reads that go along their rows, it counts only if a square tile can transpose it.
    """

    def is_crossed(read: Read) -> bool:
        strides = [abs(read.stride(part.index)) for part in parts if part.extent > 1]
        return strides != sorted(strides, reverse=True)

    moving = [read for read in costs.reads if all(read.varies(part.index) for part in parts)]
    crossed = list(filter(is_crossed, moving))
    if len(crossed) != 1 or byte_size(crossed[0].array.type) <= costs.machine.l1_bytes // 8:
        return None
    (source,) = crossed
    is_first = source is next(read for read in moving if read.array is source.array)
    is_square = is_first and _rows_of_square(costs, source, parts, min(SQUARE, costs.lanes))
    return source if len(moving) == 1 or (is_square and not has_loop(costs.body)) else None


def _rows_of_square(costs: Costs, source: Read, parts: list[Part], side: int) -> Part | None:
    """The loop along which a read's elements are neighbours, if a square tile can transpose it."""
    if side == 1 or parts[-1].extent < side or source.loops:
        return None
    if source.guarded and not is_total(source.term):
        return None
    rows = (part for part in parts[:-1] if part.extent >= side and source.stride(part.index) == 1)
    return next(rows, None) if costs.can_vectorise else None


def _divisions(read: Read, index: Var) -> int:
    return len({op for op in read.offset.operations() if index in op.symbols})


def _take_run(cursor: Cursor, parts: list[Part], length: int) -> list[Part]:
    """Take the innermost loops, as far as they write one run of neighbours."""
    run: list[Part] = []
    while parts and length < _RUN:
        part, most = parts.pop(), -(-_RUN // length)
        if part.extent > 2 * most:
            outer, part = part.split(cursor, most, "block", "a run fills whole cache lines")
            parts.append(outer)
        run.insert(0, part)
        length *= part.extent
    return run


def tile_table(cursor: Cursor, nest: Nest) -> bool:
    """In a nest that picks from a table, as a transform does, each item becomes one vector."""
    if not spread_table(cursor, nest):
        return False
    nest = Nest.of(cursor.first_loop([loop.name for loop in nest.loops]))
    body, last = as_scalars(nest.body), nest.loops[-1]
    most = last.extent if not has_loop(body) and vector_obstacle(body) is None else 1
    widths = [width for width in vector_widths(body, cursor.machine) if width <= max(most, 1)]
    # A last vector that isn't full tests each of its many loads and stores.
    usual = next((n for n in widths[:-3:-1] if n > 1 and last.extent % n == 0), widths[-1])
    lanes = cursor.decide(last.name, "lanes", usual, widths.copy)
    parts = [Part.of(loop) for loop in nest.loops]
    if lanes > 1:
        parts[-1], own = parts[-1].split(cursor, lanes, "tile", f"a tile has {lanes} lanes")
        cursor.do("vectorise", own.name, "each item is then a vector")
    cursor.settled.update(part.name for part in parts)
    parallelise(cursor, parts, operations_and_reads(nest.term()) / lanes)
    return True
