"""Nests in which each operand of a long fold serves a whole row or column of the result.

for each tile, a group:
  for each block of steps:
    store the operands' tiles to local memory, and load the next ones into registers
    for each step: each work-item updates its own accumulators
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from lift.analysis.accesses import Read, points, reads
from lift.analysis.contractions import Roles
from lift.analysis.cost import Work
from lift.analysis.masks import masks_of
from lift.ir import patterns as p
from lift.ir.nests import Loop, Nest, loop_of
from lift.ir.sizes import size
from lift.ir.terms import Call, Var
from lift.ir.types import byte_size, has_array
from lift.rewrites.decisions import either
from lift.rewrites.rules.folds import inner_fold, liftable_folds
from lift.rewrites.runs import steps_of
from lift.rewrites.schedules.cursor import Cursor, Part, label, reorder
from lift.rewrites.schedules.gpu.device import Device, length
from lift.rewrites.schedules.gpu.groups import spread_folds, stage

_WORD = 4
"""The bytes of a register."""
_OWN = (1, 2, 4, 8)
"""The rows, or the columns, that one work-item may have."""


@dataclass(frozen=True)
class _Side:
    """The rows, or the columns, of a group's tile."""

    items: int
    own: int
    """A work-item's elements."""

    @property
    def length(self) -> int:
        return self.items * self.own


_Tile = tuple[_Side, _Side]
_GROUP_FACETS: dict[str, Callable[[_Tile], int]] = {
    "own columns": lambda tile: tile[1].own,
    "own rows": lambda tile: tile[0].own,
    "work-items across": lambda tile: tile[1].items,
    "work-items down": lambda tile: tile[0].items,
}
_ITEM_FACETS = {"own columns": itemgetter(1), "own rows": itemgetter(0)}


@dataclass(frozen=True)
class _Product:
    """A nest's loops, by their roles, and the tiles that it could have on a device."""

    device: Device
    roles: Roles
    operands: dict[Call, list[Read]]
    """For each fold."""

    def group_tiles(self, steps: int) -> dict[_Tile, float]:
        """The cycles of each tile whose blocks of some steps fit local memory, widest first."""
        device, counts = self.device, [1 << k for k in range(self.device.group.bit_length())]
        step_bytes = max(self._step_bytes(self.roles.rows), self._step_bytes(self.roles.columns))

        def fits(down: _Side, across: _Side) -> bool:
            needed = steps * (down.length + across.length + 2 * device.run) * step_bytes
            is_whole = device.warp <= down.items * across.items <= device.group
            return is_whole and needed <= device.gpu.safe_bytes

        def cycles(down: _Side, across: _Side) -> float:
            items = down.items * across.items
            # Local memory charges for each element, and again for each run.
            loads = sum(side.own + math.ceil(side.own / device.run) for side in (down, across))
            staged = _WORD * (down.length + across.length)
            work = Work(items * down.own * across.own, loads=items * loads, l2_bytes=staged)
            turns = math.ceil(self._count(down.length, across.length) / device.machine.cores)
            # A compute unit with less than a full group has nothing to do while it waits.
            return turns * work.cycles(device.machine) * max(1, device.group / (items * turns))

        shapes = itertools.product(counts, counts, self._accumulators())
        tiles = ((_Side(y, m), _Side(x, n)) for y, x, (m, n) in shapes)
        widest_first = sorted(tiles, key=lambda tile: -tile[1].length)
        return {tile: cycles(*tile) for tile in widest_first if fits(*tile)}

    def item_tiles(self) -> dict[tuple[int, int], float]:
        """The tiles for a work-item that reads global memory itself, likewise."""

        def cycles(m: int, n: int) -> float:
            step = Work(m * n, vector_loads=m + n).cycles(self.device.machine)
            return max(self._count(m, n), self.device.resident) * step

        widest_first = sorted(self._accumulators(), key=lambda tile: -tile[1])
        return {tile: cycles(*tile) for tile in widest_first}

    def _accumulators(self) -> list[tuple[int, int]]:
        """The rows and columns for a work-item that leave registers for operands and addresses."""
        words = sum(math.ceil(byte_size(fold.type) / _WORD) for fold in self.operands)
        most = max(1, self.device.gpu.registers // 3 // words)
        return [(m, n) for m, n in itertools.product(_OWN, _OWN) if m * n <= most]

    def _step_bytes(self, side: Sequence[Var]) -> int:
        """What a step reads for one row, or for one column."""
        found = itertools.chain(*self.operands.values())
        return sum(max(_WORD, byte_size(read.term.type)) for read in found if read.varies(side[0]))

    def _count(self, height: int, width: int) -> float:
        """How many tiles of a size cover the result."""
        down, across = points(self.roles.rows) / height, points(self.roles.columns) / width
        return points(self.roles.batch) * math.ceil(down) * math.ceil(across)


def _product_of(nest: Nest, device: Device) -> _Product | None:
    moving = [loop.index for loop in nest.loops if loop.extent > 1]
    if len(moving) < 2 or has_array(nest.body.type):
        return None
    folds = [fold for fold in liftable_folds(Nest((), (), nest.body)) if fold.op is p.FOLD]
    operands = {fold: _operands(fold, device) for fold in folds}
    found = [read for each in operands.values() for read in each]
    roles = Roles.of(moving, [read.offset.symbols for read in found])
    indices = {*roles.rows, *roles.columns}
    is_wide = min(points(roles.rows), points(roles.columns)) >= max(2, device.run)
    # Neighbouring work-items must write neighbours, so the innermost loop has to be a column.
    if moving[-1] not in indices or not is_wide:
        return None
    if any(indices & fold.args[0].free for fold in folds):
        return None
    batch = tuple(loop.index for loop in nest.loops if loop.index not in indices)
    return _Product(device, replace(roles, batch=batch), operands)


def _operands(fold: Call, device: Device) -> list[Read]:
    """What a fold reads anew at each of many steps."""
    index = loop_of(fold)[0].index
    found = (read for read in reads(fold) if read.loops and not has_array(read.term.type))
    return [read for read in found if read.varies(index) and read.trips >= device.warp // 2]


def map_product(cursor: Cursor, root: Call) -> bool:
    """Take a step towards tiles for a nest, if it is a product."""
    device = Device.of(cursor.machine)
    product = _product_of(Nest.of(root), device)
    if product is None:
        return False
    if _merge_folds(cursor, product) or spread_folds(cursor, root):
        return True
    if _merge_loops(cursor, product.roles):
        return True
    # With this many steps, and rows padded by a run, a warp stores a column with no bank conflict.
    name, steps = label(root), 2 * device.run
    if cursor.decide(name, "local tiles", device.gpu.has_fast_local, either):
        steps = cursor.decide(name, "steps", steps, [2 * steps, 4 * steps].copy)
        if tiles := product.group_tiles(steps):
            tile = cursor.decide_among(name, tiles, tiles.__getitem__, _GROUP_FACETS)
            _tile_for_groups(cursor, product, tile, steps)
            return True
    blocks = product.item_tiles()
    block = cursor.decide_among(name, blocks, blocks.__getitem__, _ITEM_FACETS)
    _tile_for_items(cursor, product, *block)
    return True


def _merge_folds(cursor: Cursor, product: _Product) -> bool:
    for fold in product.operands:
        if (inner := inner_fold(fold, cursor.exact)) and steps_of(inner).constant:
            reason = "a block of steps may then span both folds"
            cursor.do("share-accumulator", label(fold), reason)
            cursor.do("collapse-folds", label(fold), reason)
            return True
    return False


def _parts(indices: Sequence[Var]) -> list[Part]:
    return [Part.of(Loop(index)) for index in indices]


def _merge_loops(cursor: Cursor, roles: Roles) -> bool:
    merged = [*roles.rows[:-1], *roles.columns[:-1]]
    if merged:
        reason = "they reuse one operand, so a tile may span them"
        reorder(cursor, _parts(roles.batch + roles.rows + roles.columns), reason)
        for loop in merged:
            cursor.do("collapse", loop.name, reason)
    return bool(merged)


@dataclass(frozen=True)
class _Split:
    """One side of a group's tile, as loops."""

    group: Part
    items: list[Part]
    own: list[Part]
    digits: list[str]
    """The loops within a tile, in the order of its elements."""


def _split(cursor: Cursor, loop: Part, side: _Side, run: int, span: int) -> _Split:
    """A warp's work-items are to lie within `span` elements of each other."""
    group, item = loop.split(cursor, side.length, "tile", f"a tile spans {side.length}")
    runs, warps, neighbours = list[Part](), list[Part](), list[Part]()
    run = min(side.own, run)
    reason = f"a work-item has runs of {run}"
    if side.own > run:
        *runs, item = item.split(cursor, side.items * run, "run", reason)
    if run <= span < side.items * run and span.bit_count() == 1:
        *warps, item = item.split(cursor, span, "warp", "a warp then reads each bank once")
    if run > 1:
        item, *neighbours = item.split(cursor, run, "item", reason)
    digits = [part.name for part in (*runs, *warps, item, *neighbours)]
    return _Split(group, [*warps, item], runs + neighbours, digits)


def _tile_for_groups(cursor: Cursor, product: _Product, tile: _Tile, steps: int) -> None:
    device, roles, (down, across) = product.device, product.roles, tile
    *batch, row, column = _parts(roles.batch + roles.rows + roles.columns)
    rows = _split(cursor, row, down, device.run, down.length)
    columns = _split(cursor, column, across, device.run, device.gpu.banks)
    groups, own = [*batch, rows.group, columns.group], rows.own + columns.own
    items = [*columns.items[:-1], *rows.items, columns.items[-1]]
    reorder(cursor, [*groups, *items, *own], "a tile for each group")
    for part in groups:
        cursor.do("map-group", part.name, "a tile for each group")
    for part in items:
        cursor.do("map-local", part.name, f"{down.items} × {across.items} work-items")
    blocks = {
        fold: cursor.split(label(fold), steps, "block", "a block's operands fit local memory")
        for fold, operands in product.operands.items()
        if operands
    }
    _keep_in_registers(cursor, items[0], own)
    for fold, block in blocks.items():
        _stage_operands(cursor, fold, block, product.operands[fold], rows, columns)
    own_text = f"{down.own} × {across.own} for each work-item"
    cursor.note(f"local tiles of {down.length} × {across.length} × {steps}, with {own_text}")


def _keep_in_registers(cursor: Cursor, root: Part, own: Sequence[Part]) -> None:
    for part in own:
        cursor.do("unroll", part.name, "each accumulator gets a register")
    cursor.do("register-tile", root.name, "what a step reads then serves many accumulators")


def _stage_operands(
    cursor: Cursor, fold: Call, block: str, operands: Sequence[Read], *sides: _Split
) -> None:
    device, loop = Device.of(cursor.machine), loop_of(fold)[0]
    for side in sides:
        index = side.group.index
        for name, read in {r.array.name: r for r in operands if r.varies(index)}.items():
            is_turned = read.spacing(loop.index) < read.spacing(index)
            stage(cursor, loop.name, name, [loop.name], side.digits, device.run * is_turned)
    # A fold that loads ahead could skip no block, and one that is narrowed has copies of its step.
    is_whole = not masks_of(cursor.loop(block))
    if is_whole and steps_of(cursor.loop(loop.name)).constant:
        cursor.do("unroll", loop.name, "reads of local memory can then run ahead", optional=True)
    if length(cursor.loop(block)) > 1 and cursor.decide(block, "prefetch", is_whole, either):
        cursor.do("prefetch", block, "loading then overlaps computing", optional=True)


def _tile_for_items(cursor: Cursor, product: _Product, height: int, width: int) -> None:
    reason, run, roles = f"a work-item has {height} × {width}", product.device.run, product.roles
    *batch, row, column = _parts(roles.batch + roles.rows + roles.columns)
    down, rows = row.split(cursor, height, "tile", reason)
    across, columns = column.split(cursor, width, "tile", reason)
    grid = [*batch, down, across]
    reorder(cursor, [*grid, rows, columns], "a work-item's own loops go inside")
    for part in grid:
        cursor.do("map-global", part.name, "a tile for each work-item")
    for fold, operands in product.operands.items():
        if operands and steps_of(fold) % run == size(0):
            cursor.split(label(fold), run, "block", "neighbours can then be read as one")
            cursor.do("unroll", label(fold), "neighbours can then be read as one", optional=True)
    _keep_in_registers(cursor, rows, [rows, columns])
    cursor.note(f"tiles of {height} × {width} in registers, straight from global memory")
