"""Carrying out a nest's tile, as rules: split, reorder, mark, move the folds outward, and pack."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lift.ir.laws import rounds
from lift.ir.machine import Machine
from lift.ir.nests import Loop, Nest, loop_of
from lift.ir.patterns import FOLD
from lift.ir.terms import Call, Var, size_of
from lift.ir.types import byte_size
from lift.rewrites.cpu.cursor import Cursor, label, loops_in
from lift.rewrites.cpu.tiles import SHORT_FOLD, Costs, Tile
from lift.rewrites.cpu.work import Read, trip_count, widest_bytes
from lift.rewrites.rules.folds import inner_fold, liftable_folds, regroupable

TASKS_PER_CORE = 8
_MAX_UNROLLED_STEPS = 128


@dataclass(frozen=True)
class _Outer:
    """A loop over tiles, and the original index that it is part of."""

    name: str
    extent: int
    index: Var


def longest_sum(machine: Machine) -> int:
    """The most floats that one accumulator adds up; a longer sum is added up in chunks."""
    return min(16384, machine.l2_bytes // 16)


def parallelise(cursor: Cursor, loops: Sequence[tuple[str, int]], cycles: float) -> None:
    """Share out as many of the outermost loops as it takes to balance the cores."""
    machine, tasks = cursor.machine, 1
    if machine.cores == 1 or cycles < machine.grain or all(extent == 1 for _, extent in loops):
        return
    for name, extent in loops:
        if tasks < TASKS_PER_CORE * machine.cores:
            cursor.do("parallelise", name, f"work for {machine.cores} cores")
            tasks *= extent


def settle_folds(
    cursor: Cursor, folds: Sequence[Call], unroll: bool = False, copies: int = 1
) -> None:
    """Cut the sums that are too long to be accurate, and unroll the short folds if asked."""
    for fold in folds:
        name, count = label(fold), trip_count(fold)
        step, longest = regroupable(fold, cursor.exact), longest_sum(cursor.machine)
        cursor.settled.add(name)
        steps = math.prod(trip_count(loop) for loop in loops_in(fold))
        while step and rounds(step.op, fold.type) and count > longest:
            name = cursor.split(name, longest, "chunk", "a long sum loses accuracy", "partial-fold")
            cursor.settled.add(name)
            count = math.ceil(count / longest)
        is_short = 0 < steps <= SHORT_FOLD and steps * copies <= _MAX_UNROLLED_STEPS
        if unroll and is_short and size_of(fold.args[0]).constant:
            cursor.do("unroll", name, "it is short", optional=True)


def tile_nest(cursor: Cursor, nest: Nest, costs: Costs, tile: Tile, at_top: bool) -> None:
    root, width = nest.loops[0].name, tile.lanes * tile.vectors
    folds = liftable_folds(nest) if costs.tiles else []
    panel_steps = cursor.machine.l2_bytes // 2 // (width * widest_bytes(nest.body))
    steps = max(2, panel_steps) if tile.packed else longest_sum(cursor.machine)
    blocked = [_block(cursor, fold, steps) for fold in folds]
    inside = [loop for loop in loops_in(Nest.of(cursor.loop(root)).body) if loop.op is FOLD]
    settle_folds(cursor, inside, unroll=True, copies=tile.rows * tile.vectors)

    outer, inner = _split(cursor, nest, costs, tile)
    moving = [read for read in tile.packed if not (at_top and read.array in costs.constants)]
    first = [loop for loop in outer if any(read.varies(loop.index) for read in tile.packed)]
    second = [loop for loop in outer if loop not in first]
    root = outer[0].name
    if at_top and moving and tile.cycles >= cursor.machine.grain:
        root = _balance(cursor, first, second, root)
    order = [loop.name for loop in (*first, *second)] + inner
    cursor.settled.update(order)
    if order != [loop.name for loop in Nest.of(cursor.loop(root)).loops]:
        reason = (
            "what is packed serves all the tiles inside" if tile.packed else "a tile goes innermost"
        )
        cursor.do("interchange", root, reason, order=order)

    cursor.do("vectorise", inner[-1], f"{tile.lanes} lanes")
    for name in inner[:-1] if folds else ():
        cursor.do("unroll", name, "each accumulator gets a register")
    if at_top:
        shared = first if moving else [*first, *second]
        parallelise(cursor, [(loop.name, loop.extent) for loop in shared], tile.cycles)

    panel = second[0].name if second else inner[0]
    if any(was_blocked for was_blocked, _ in blocked):
        where = panel if moving and len(folds) == 1 else inner[0]
        cursor.do(
            "register-tile", where, "a block of steps runs for all tiles while it is in the cache"
        )
    if folds:
        cursor.do(
            "register-tile", inner[0], f"{tile.rows} × {tile.vectors} accumulators", optional=True
        )
    if folds and not second:
        panel = blocked[0][1]
    for array in dict.fromkeys(read.array.name for read in moving):
        cursor.do("pack", panel, "the tile then reads it in order", optional=True, array=array)
    ahead = [read for read in tile.packed if read not in moving] + _scattered(costs, tile, outer)
    for array in dict.fromkeys(read.array.name for read in ahead) if at_top else ():
        reason = "it is put in order once, for all tiles"
        cursor.do("pack", order[0], reason, optional=True, array=array, memory="global")


def _block(cursor: Cursor, fold: Call, limit: int) -> tuple[bool, str]:
    """Make nested folds share one accumulator, for at most `limit` steps at a time.

    Gives whether there are loops over such blocks, and the outermost fold within a block.
    """
    chain = [fold]
    while inner := inner_fold(chain[-1], cursor.exact):
        chain.append(inner)
    names, steps, level = [label(each) for each in chain], 1.0, len(chain)
    while level and steps * trip_count(chain[level - 1]) <= limit:
        level -= 1
        steps *= max(1, trip_count(chain[level]))
    if not regroupable(fold, cursor.exact):
        level = 0
    outer, within = names[:level], names[level:]
    if level and (most := int(limit // steps)) > 1:
        count = trip_count(chain[level - 1])
        by = math.ceil(count / math.ceil(count / most))
        within.insert(0, outer[-1])
        outer[-1] = cursor.split(outer[-1], by, "block", "a block fits the cache", "partial-fold")
    for name in (*outer[:-1], *within[:-1]):
        cursor.do("share-accumulator", name, "the accumulators then stay in registers")
    return bool(outer), within[0]


def _split(cursor: Cursor, nest: Nest, costs: Costs, tile: Tile) -> tuple[list[_Outer], list[str]]:
    """The loops over tiles, in their old order, and the names of a tile's own loops."""
    width, outer = tile.lanes * tile.vectors, []
    down, rows = (tile.down, tile.rows) if costs.tiles else (_crosswise(costs, tile), tile.lanes)
    inner = [down.name] if down else []
    for loop in nest.loops:
        by, name = width if loop.index is tile.along else rows if loop is down else 1, loop.name
        if loop.index is tile.along:
            name = cursor.split(loop.name, by, "tile", f"a tile is {width} wide")
            if tile.vectors > 1:
                inner.append(
                    cursor.split(loop.name, tile.lanes, "vector", f"in {tile.vectors} vectors")
                )
            inner.append(loop.name)
        elif loop is down:
            name = cursor.split(loop.name, by, "tile", f"a tile has {rows} rows")
        outer.append(_Outer(name, math.ceil(loop.extent / by), loop.index))
    return outer, inner


def _crosswise(costs: Costs, tile: Tile) -> Loop | None:
    """The loop that runs along the cache lines that the lanes cut across, as in a transposition."""
    assert tile.along is not None
    across = [
        r for r in costs.reads if r.varies(tile.along) and abs(r.stride(tile.along)) > tile.lanes
    ]
    loops = [loop for loop in costs.loops if loop.extent > tile.lanes]
    return next(
        (v for v in loops for r in across if r.varies(v.index) and r.stride(v.index) == 1), None
    )


def _balance(cursor: Cursor, first: list[_Outer], second: list[_Outer], root: str) -> str:
    """If the cores can't share the panels evenly, let several pack each. Gives the new root."""
    cores, panels = cursor.machine.cores, math.prod(loop.extent for loop in first)
    blocks = cores // math.gcd(panels, cores)
    longest = max(second, key=lambda loop: loop.extent, default=None)
    if (
        longest is None
        or blocks == 1
        or panels >= TASKS_PER_CORE * cores
        or longest.extent < blocks
    ):
        return root
    by = math.ceil(longest.extent / blocks)
    name = cursor.split(longest.name, by, "block", "there are too few panels for the cores")
    first.append(_Outer(name, math.ceil(longest.extent / by), longest.index))
    second[second.index(longest)] = _Outer(longest.name, by, longest.index)
    return name if root == longest.name else root


def _scattered(costs: Costs, tile: Tile, outer: list[_Outer]) -> list[Read]:
    """The operands that a tile's rows share, if successive steps read them far apart."""
    fold = max((read.loops for read in costs.hot), key=len, default=())[-1:]
    if not (tile.packed and tile.along and fold):
        return []
    step = loop_of(fold[0])[0].index
    return [
        read
        for read in costs.hot
        if not read.varies(tile.along)
        and read.varies(step)
        and abs(read.stride(step)) > tile.lanes
        and costs.can_pack(read)
        and math.prod(loop.extent for loop in outer if not read.varies(loop.index)) > 2
        and byte_size(read.array.type) > costs.machine.l1_bytes
        and costs.elements * read.trips / costs.reuse(read) <= byte_size(read.array.type)
    ]
