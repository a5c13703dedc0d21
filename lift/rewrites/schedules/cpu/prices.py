"""The cycles of a stage that is not scheduled yet, as it would be: each nest with its best tile.

The passes that decide what to store compare their options by this.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from lift.analysis.accesses import (
    LINE_BYTES,
    SHORT_FOLD,
    Read,
    frequency,
    has_loop,
    trip_count,
    widest_bytes,
)
from lift.analysis.cost import Work, arithmetic, fits_cache, round_trip
from lift.analysis.locality import step_stride
from lift.ir.nests import Nest, as_scalars, loop_of, vector_obstacle
from lift.ir.patterns import FOLD, GENERATE, SCAN, STORES
from lift.ir.primitives import is_call
from lift.ir.terms import Term, operands
from lift.ir.types import byte_size
from lift.rewrites.rules.folds import regroupable
from lift.rewrites.schedules.cpu.tiles import Costs, Tile
from lift.rewrites.schedules.cursor import Cursor

_PAGE_BYTES = 4096
"""Lines that lie a multiple of this apart compete for one set of a cache."""


def stage_cycles(cursor: Cursor, stage: Term) -> float:
    """With the traffic of its operands and its result, on the cores that would share it."""
    machine, loop = cursor.machine, stage.args[-1] if is_call(stage, *STORES) else stage
    if cursor.is_constant(stage):
        return 0
    arrays = (byte_size(each.type) for each in (stage, *operands(stage)))
    traffic = sum(round_trip(each, machine).cycles(machine) for each in arrays) / 2
    cycles, tasks = _priced(cursor, loop)
    if is_call(loop, FOLD) and regroupable(loop, cursor.exact):
        tasks = trip_count(loop)
    if cycles < machine.grain or tasks <= 1:
        return cycles + traffic
    return (cycles + traffic) * math.ceil(tasks / machine.cores) / tasks + machine.rates.launch


def core_cycles(cursor: Cursor, term: Term) -> float:
    """On one core, without the traffic that any schedule of the term would have."""
    return _priced(cursor, term)[0]


def column_reads(cursor: Cursor, term: Term) -> Iterator[Read]:
    """The reads that even the best tiles would make down the columns of an array."""
    if costs := _costs(cursor, term):
        tile = min(costs.candidates(), key=lambda tile: tile.cycles)
        yield from (read for read in costs.reads if _missed(costs, tile, read))
    else:
        for child in filter(has_loop, term.children):
            yield from column_reads(cursor, child)


def _costs(cursor: Cursor, term: Term) -> Costs | None:
    """Of a nest or a fold that one tile covers. Any other has its tiles in the loops inside."""
    nest = Nest.of(term, [GENERATE])
    if not (nest.loops or is_call(term, FOLD)) or not all(loop.extent for loop in nest.loops):
        return None
    body = as_scalars(nest.body)
    return None if vector_obstacle(body) else Costs(cursor, nest.loops, body, cursor.constants)


def _priced(cursor: Cursor, term: Term) -> tuple[float, float]:
    """The cycles, and the tasks that they could be divided into."""
    machine = cursor.machine
    if costs := _costs(cursor, term):
        tile = min(costs.candidates(), key=lambda tile: tile.cycles)
        waits = sum(_missed(costs, tile, read) for read in costs.reads) + _refetched(costs, tile)
        across = any(loop.index is tile.along for loop in costs.loops)
        each = tile.rows * (tile.lanes * tile.vectors if across else 1)
        return tile.cycles + waits, math.ceil(costs.elements / each)
    if not has_loop(term):
        return Work(arithmetic(term)).cycles(machine), 1
    cycles = sum(frequency(term, child) * core_cycles(cursor, child) for child in term.children)
    if is_call(term, SCAN):
        cycles += Work(chain=trip_count(term)).cycles(machine)
    return cycles, math.prod(loop.extent for loop in Nest.of(term, [GENERATE]).loops)


def _missed(costs: Costs, tile: Tile, read: Read) -> float:
    """The wait of a read that takes one element of each line, which is gone by the next column."""
    machine, indices = costs.machine, [loop.index for loop in costs.loops]
    if read.trips > SHORT_FOLD:
        along = tile.along if tile.along in indices else None
        if along and (read in tile.packed or not read.varies(along) or read.stride(along) == 1):
            return 0
        stride, rows = step_stride(read), read.trips
    else:
        strides = [abs(read.stride(index)) for index in indices if read.varies(index)]
        stride, rows = min(strides, default=0), costs.elements
    apart = stride * byte_size(read.term.type)
    held = min(rows * max(LINE_BYTES, math.gcd(apart, _PAGE_BYTES)), byte_size(read.array.type))
    if apart < LINE_BYTES or held <= machine.l1_bytes:
        return 0
    fetched = costs.elements * read.trips * LINE_BYTES
    work = Work(l2_bytes=fetched) if fits_cache(held, machine) else Work(l3_bytes=fetched)
    return work.cycles(machine)


def _refetched(costs: Costs, tile: Tile) -> float:
    """The steps of a fold inside another aren't cut in blocks, so each tile reads all of them."""
    fold, machine = costs.innermost_fold(), costs.machine
    if fold is None or not tile.packed:
        return 0
    outer = ((read, loop) for read in tile.packed for loop in read.loops if is_call(loop, FOLD))
    shared = any(not read.varies(loop_of(loop)[0].index) for read, loop in outer)
    width = widest_bytes(costs.body)
    if not shared or fits_cache(trip_count(fold) * tile.lanes * tile.vectors * width, machine):
        return 0
    return Work(l3_bytes=costs.elements * costs.depth * width / tile.rows).cycles(machine)
