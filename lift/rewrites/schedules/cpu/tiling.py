"""Tiling a nest of folds: split, reorder, mark, move the folds outward, and pack.

for each panel, on all cores:          the loops on which the panel's operand depends
  for each block of steps:             if a panel of all steps wouldn't fit the cache
    pack the panel
    for each tile that reads it:
      for each step: update the tile's accumulators, in registers
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from lift.analysis.accesses import (
    LINE_BYTES,
    SHORT_FOLD,
    Read,
    nested_steps,
    reads,
    trip_count,
    widest_bytes,
)
from lift.analysis.cost import Work, fits_cache, longest_sum, overlapped
from lift.ir.machine import Machine
from lift.ir.nests import Loop, Nest, loop_of
from lift.ir.terms import Call
from lift.ir.types import byte_size
from lift.rewrites.decisions import around, either
from lift.rewrites.rules.folds import inner_fold, liftable_folds, regroupable
from lift.rewrites.runs import steps_of
from lift.rewrites.schedules.cpu.moves import TASKS_PER_CORE, parallelise, settle_body
from lift.rewrites.schedules.cpu.tiles import Costs, Tile
from lift.rewrites.schedules.cursor import Cursor, Part, label, reorder

_STREAMS = 8
"""How many distant rows to read side by side, for the processor to see each as a stream."""
_VARYING_SIDE_BY_SIDE = 4
"""Where the columns vary, a wider panel would leave a narrow product to one core."""
_PANELS_PER_CORE = 4
"""Enough tasks for the cores to end together. Each further one only packs a panel again."""
_COPY = 2
"""Packing a panel costs about as much as this many of the tiles that read it."""
_USES_THAT_REPAY, _USES_THAT_HIDE = 24 * _COPY, 128 * _COPY
"""With so many uses, packing takes 4% of a task's time, and under 1%."""
_LATE = 1 / 16
"""The part of a task by which one core is taken to end after the others."""
_UNROLLED_STEPS = (2, 3, 4, 8)


def tile_folds(cursor: Cursor, nest: Nest, costs: Costs, tile: Tile) -> None:
    if cursor.tries(_single_out, nest, costs, tile):
        return
    machine, folds = cursor.machine, liftable_folds(nest)
    row_bytes = tile.lanes * tile.vectors * widest_bytes(nest.body)
    streamed = (
        costs.streamed(tile) if len(folds) == 1 and regroupable(folds[0], cursor.exact) else []
    )
    steps = max(2, machine.l2_bytes // 2 // row_bytes) if tile.packed else longest_sum(machine)
    steps = _STREAMS * min(tile.rows, 2) if streamed else steps
    reducing = [fold for fold in folds if _reduces_tiles(fold, costs, tile)]
    blocked = [([], label(f)) if f in reducing else _block(cursor, f, steps) for f in folds]
    settle_body(cursor, nest.loops[0].name, tile.rows * tile.vectors)

    outer, inner = _split(cursor, nest, tile)
    panels, tiles = _panels(outer, [*tile.packed, *streamed])
    moving = [read for read in tile.packed if read.array not in costs.constants]
    if (
        cursor.at_top
        and moving
        and cursor.decide(nest.loops[-1].name, "pack all at once", False, either)
    ):
        moving = []
    if streamed:
        _widen_panels(cursor, panels, tiles, tile, row_bytes)
    else:
        _group_panels(cursor, panels, tiles, tile, _side_by_side(costs, tile, steps, bool(moving)))
        if cursor.at_top and moving and tile.cycles >= machine.grain:
            _balance(cursor, panels, tiles, tile)
    order = [*panels, *tiles, *inner]
    reorder(cursor, order, "a panel serves the tiles inside it" if panels else "tiles go inside")

    cursor.do("vectorise", inner[-1].name, f"{tile.lanes} lanes", optional=True)
    for part in inner[:-1]:
        cursor.do("unroll", part.name, "each accumulator gets a register", optional=True)
    shared, varying = panels if moving or streamed else panels + tiles, cursor.varying_loops
    # A loop whose length varies may be short, so the loops inside it are shared out too.
    shared = [replace(part, extent=2) if part.name in varying else part for part in shared]
    parallelise(cursor, shared, tile.cycles)

    panel = (tiles or inner)[0].name
    if blocks := {name for names, _ in blocked for name in names}:
        is_shared = (moving or streamed) and any(trip_count(cursor.loop(v)) > 1 for v in blocks)
        _lift_blocks(cursor, panel if is_shared and len(folds) == 1 else inner[0].name, blocks)
    shape = f"{tile.rows} × {tile.vectors} vectors of accumulators"
    cursor.do("register-tile", inner[0].name, shape, optional=True)
    while reducing and _has_long_fold(cursor.loop(inner[0].name)):
        if not cursor.tries(Cursor.do, "register-tile", inner[0].name, shape):
            break

    pack(cursor, panel if tiles else blocked[0][1], moving)
    if cursor.at_top:
        once = [read for read in tile.packed if read not in moving]
        pack(cursor, order[0].name, [*once, *tile.shared], "global")


def _single_out(cursor: Cursor, nest: Nest, costs: Costs, tile: Tile) -> bool:
    """A product whose rows vary may well have just one, which gets a schedule of its own."""
    rows = nest.loops[0]
    is_tiled = cursor.at_top and tile.packed and rows is tile.down
    if not is_tiled or rows.name not in costs.varying or rows.name in cursor.peeled:
        return False
    # Under a branch, a constant would be packed in every call, and no longer before the first.
    if any(read.array in costs.constants for read in (*tile.packed, *tile.shared)):
        return False
    cursor.do("single-out", rows.name, "one row repays neither a tile nor a packed copy")
    cursor.peeled.add(rows.name)
    cursor.settled.difference_update(loop.name for loop in nest.loops)
    return True


def _lift_blocks(cursor: Cursor, loop: str, blocks: set[str]) -> None:
    """Move the folds over blocks of steps out of a loop, and first any over chunks of blocks."""
    reason = "a block of steps serves all tiles while it is cached"
    while cursor.tries(Cursor.do, "register-tile", loop, reason):
        if blocks.isdisjoint(map(label, liftable_folds(Nest.of(cursor.loop(loop))))):
            break


def _reduces_tiles(fold: Call, costs: Costs, tile: Tile) -> bool:
    """Whether each step of a fold runs a long fold over the same panel, and takes in its tile."""
    panel = [r for r in costs.hot if tile.along and r.varies(tile.along) and fold in r.loops]
    is_deep = any(read.trips > SHORT_FOLD * trip_count(fold) for read in panel)
    return is_deep and not any(read.varies(loop_of(fold)[0].index) for read in panel)


def _has_long_fold(tile: Call) -> bool:
    return any(nested_steps(fold) > SHORT_FOLD for fold in liftable_folds(Nest.of(tile)))


def pack(cursor: Cursor, loop: str, wanted: list[Read], memory: str = "private") -> None:
    reason = "the tiles then read it in order" + ", and it is copied once" * (memory == "global")
    present = list(reads(cursor.loop(loop))) if wanted else []
    for array, along in dict.fromkeys((r.array.name, _own_loop(r, present)) for r in wanted):
        only = {"along": along} if along else {}
        cursor.do("pack", loop, reason, optional=True, array=array, memory=memory, **only)


def _own_loop(read: Read, present: list[Read]) -> str | None:
    """A loop that tells a read from another of its array, as in a matrix times its transpose."""
    own, *all_reads = (
        {index.name for index in each.offset.symbols}
        for each in (read, *present)
        if each.array.name == read.array.name
    )
    return min(
        (name for name in own if 0 < sum(name in r for r in all_reads) < len(all_reads)),
        default=None,
    )


def _block(cursor: Cursor, fold: Call, limit: int) -> tuple[list[str], str]:
    """Make nested folds share one accumulator, for at most `limit` steps at a time.

    Gives the loops over such blocks, and the outermost fold within a block.
    """
    chain = [fold]
    while inner := inner_fold(chain[-1], cursor.exact):
        chain.append(inner)
    names, steps, level = [label(each) for each in chain], 1.0, len(chain)
    counts = [cursor.most_steps(each) for each in chain]
    total = math.prod(max(1, int(count)) for count in counts)
    longest = min(total, max(limit, longest_sum(cursor.machine)))
    # If the steps fit the cache at typical sizes, only a sum's accuracy calls for blocks.
    usual = longest if math.prod(map(trip_count, chain)) <= limit else min(total, limit)
    limit = cursor.decide(names[0], "steps", usual, lambda: around(usual, longest, least=2))
    while level and steps * counts[level - 1] <= limit:
        level -= 1
        steps *= max(1, counts[level])
    if not regroupable(fold, cursor.exact):
        level = 0
    outer, within = names[:level], names[level:]
    if level and (most := int(limit // steps)) > 1:
        count = counts[level - 1]
        by = math.ceil(count / math.ceil(count / most))
        within.insert(0, outer[-1])
        outer[-1] = cursor.split(outer[-1], by, "block", "a block fits the cache", "partial-fold")
    for name in (*outer[:-1], *within[:-1]):
        cursor.do("share-accumulator", name, "the accumulators then stay in registers")
    within[-1] = _unroll_steps(cursor, within[-1])
    return outer, within[0]


def _unroll_steps(cursor: Cursor, fold: str) -> str:
    """Write out a few steps at a time, if a search asks for it. Gives the outer fold."""

    def divisors() -> list[int]:
        count = steps_of(cursor.loop(fold)).constant or 0
        return [n for n in _UNROLLED_STEPS if count > max(n, SHORT_FOLD) and count % n == 0]

    if (by := cursor.decide(fold, "unrolled steps", 1, divisors)) == 1:
        return fold
    outer = cursor.split(fold, by, "turn", "the loop then counts and jumps less")
    cursor.do("unroll", fold, "the loop then counts and jumps less")
    return outer


def _split(cursor: Cursor, nest: Nest, tile: Tile) -> tuple[list[Part], list[Part]]:
    """The loops over tiles, in their old order; and a tile's own loops."""
    outer, rows, columns = list[Part](), list[Part](), list[Part]()
    for loop in nest.loops:
        part, width = Part.of(loop), tile.lanes * tile.vectors
        if loop is tile.down:
            part, *rows = part.split(cursor, tile.rows, "tile", f"a tile has {tile.rows} rows")
        elif loop.index is tile.along:
            part, *columns = part.split(cursor, width, "tile", f"a tile is {width} wide")
            if tile.vectors > 1:
                reason = f"in {tile.vectors} vectors"
                columns = list(columns[0].split(cursor, tile.lanes, "vector", reason))
        outer.append(part)
    return outer, rows + columns


def _panels(outer: list[Part], packed: list[Read]) -> tuple[list[Part], list[Part]]:
    """The loops that choose a panel of these reads, and those that use it again."""
    panels = [part for part in outer if any(read.varies(part.index) for read in packed)]
    return panels, [part for part in outer if part not in panels]


def _widen_panels(
    cursor: Cursor, panels: list[Part], tiles: list[Part], tile: Tile, row_bytes: int
) -> None:
    """Give a panel as many tiles side by side as leaves its accumulators in the cache."""
    across = next(part for part in panels if part.index is tile.along)
    column_bytes = row_bytes * tile.rows * math.prod(part.extent for part in tiles)
    most = max(1, cursor.machine.l2_bytes // 4 // column_bytes)
    count = cursor.machine.cores * math.ceil(across.extent / most / cursor.machine.cores)
    reason = "long runs of each row are read in order"
    wide, own = across.split(cursor, math.ceil(across.extent / count), "block", reason)
    panels[panels.index(across)] = wide
    tiles.insert(0, own)


def _side_by_side(costs: Costs, tile: Tile, steps: int, are_packed_in_turn: bool) -> int:
    """How many tiles' panels share the cache, so that their rows are fetched once for them all.

    Panels that lie ready are shared out with their tiles, and any number of them will do.
    """
    across = next(loop for loop in costs.loops if loop.index is tile.along)
    count = math.ceil(across.extent / (tile.lanes * tile.vectors))
    options = range(1, max(1, min(count, int(steps // costs.depth))) + 1)
    if across.name in costs.varying:
        return min(options[-1], _VARYING_SIDE_BY_SIDE)
    arrays = (read.array for read in costs.hot if not read.varies(across.index))
    rows = max((byte_size(array.type) for array in arrays), default=0)
    result = costs.elements * widest_bytes(costs.body)
    if are_packed_in_turn:
        return min(options, key=partial(_panel_cycles, costs, tile, across, rows, result))
    is_far = across is costs.loops[-1] and not fits_cache(max(rows, result), costs.machine)
    return max(n for n in options if count % n == 0) if tile.packed and is_far else 1


def _panel_cycles(costs: Costs, tile: Tile, across: Loop, rows: int, result: int, n: int) -> float:
    """Of a product whose tasks each pack `n` panels. Its other operand has `rows` bytes."""
    machine, others = costs.machine, [loop for loop in costs.loops if loop is not across]
    batch = math.prod(v.extent for v in others if any(r.varies(v.index) for r in tile.packed))
    count = math.ceil(across.extent / (tile.lanes * tile.vectors))
    height = costs.elements / across.extent
    panels, uses = math.ceil(count / n), height / batch / tile.rows
    blocks = _blocks(batch * panels, uses, machine)
    turns = math.ceil(batch * panels * blocks / machine.cores) + _LATE
    task = tile.cycles * n / (batch * count) * (1 / blocks + _COPY / uses)
    # Each panel fetches the rows again, and a cache line of each row of the result.
    fetched = rows * (rows > machine.l2_bytes * batch)
    if across is costs.loops[-1] and result > machine.l2_bytes * batch:
        fetched += int(height) * LINE_BYTES
    if not fetched:
        # Nothing is saved by a wide panel, and the narrowest stays nearest the core.
        return n
    is_cached = rows + result <= machine.l3_bytes * batch
    traffic = Work(l3_bytes=fetched * panels) if is_cached else Work(memory_bytes=fetched * panels)
    return overlapped(task * turns * machine.cores, traffic.cycles(machine))


def _blocks(panels: int, uses: float, machine: Machine) -> int:
    """Into how many tasks to cut the tiles that use each panel, for the cores to share them evenly.

    Each task packs the panel again, so there are more than that takes only if it costs little.
    """
    cores = machine.cores
    even = cores // math.gcd(panels, cores) if panels < TASKS_PER_CORE * cores else 1
    most = min(uses / _USES_THAT_HIDE, _PANELS_PER_CORE * cores / panels)
    return even * max(1, int(most / even))


def _group_panels(
    cursor: Cursor, panels: list[Part], tiles: list[Part], tile: Tile, usual: int
) -> None:
    """With tiles side by side in a panel, what their rows read is fetched once for them all."""
    across = next(part for part in (*panels, *tiles) if part.index is tile.along)
    if not any(part.extent > 1 for part in tiles if part is not across):
        return
    count = cursor.decide(across.name, "side by side", usual, lambda: around(4, across.extent))
    if count > 1:
        wide, own = across.split(cursor, count, "block", "they share what their rows read")
        if across in panels:
            panels[panels.index(across)] = wide
        else:
            tiles.remove(across)
            panels.append(wide)
        tiles.append(own)


def _balance(cursor: Cursor, panels: list[Part], tiles: list[Part], tile: Tile) -> None:
    """If the cores can't share the panels evenly, let several of them pack each."""
    cores, varying = cursor.machine.cores, cursor.varying_loops
    count = math.prod(part.extent for part in panels if part.name not in varying)
    uses = math.prod(part.extent for part in tiles if part.index is not tile.along)
    blocks = _blocks(count, uses, cursor.machine)
    longest = max(tiles, key=lambda part: part.extent, default=None)
    if longest is None:
        return
    if blocks > 1 and any(part.name in varying for part in (*panels, longest)):
        # No number of blocks suits every call, so they are as small as repays their copies.
        blocks = min(math.ceil(uses / _USES_THAT_REPAY), longest.extent)
    blocks = blocks if blocks <= longest.extent else 1
    most = min(longest.extent, TASKS_PER_CORE * cores)
    blocks = cursor.decide(longest.name, "blocks", blocks, lambda: around(blocks, most))
    if blocks > 1:
        by, reason = math.ceil(longest.extent / blocks), "there are too few panels for the cores"
        block, tiles[tiles.index(longest)] = longest.split(cursor, by, "block", reason)
        panels.append(block)
