"""Scheduling a stage: each loop in turn, from the outside in, is rewritten or settled.

A move that restructures a nest settles nothing, so the loops that it leaves come up again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from lift.analysis.accesses import SHORT_FOLD, has_loop, trip_count
from lift.analysis.cost import arithmetic, longest_chunk, longest_sum, operations_and_reads
from lift.ir.nests import Nest, as_scalars, loop_of
from lift.ir.patterns import (
    FOLD,
    GENERATE,
    GENERATE_UNROLL,
    REDUCE_BY_INDEX,
    SCAN,
)
from lift.ir.primitives import is_call, is_read
from lift.ir.terms import Call, Term, walk
from lift.ir.types import Scalar, has_array
from lift.rewrites.decisions import around
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rules.folds import regroupable
from lift.rewrites.schedules.cpu.elementwise import tile_elements, tile_table
from lift.rewrites.schedules.cpu.moves import TASKS_PER_CORE, grain_at, parallelise, settle_folds
from lift.rewrites.schedules.cpu.outer_loops import fold_moves, row_moves
from lift.rewrites.schedules.cpu.peeling import peel_borders, peel_branch, split_ends
from lift.rewrites.schedules.cpu.restructuring import collapse, order_folds
from lift.rewrites.schedules.cpu.small_arrays import scalarise
from lift.rewrites.schedules.cpu.tiles import Costs, Tile, choose_tile
from lift.rewrites.schedules.cpu.tiling import tile_folds
from lift.rewrites.schedules.cpu.unroll_and_jam import jam_moves
from lift.rewrites.schedules.cursor import Cursor, Part, label, loops_in
from lift.rewrites.schedules.trials import AS_IT_IS, Move, Moves, make_cheapest

_RESTRUCTURING = peel_branch, order_folds, collapse
_ASSUMED_LANES = 4


def schedule_stage(cursor: Cursor) -> None:
    cursor.operations = arithmetic(cursor.term)
    cursor.settled.update(_fed_directly(cursor.term))
    _schedule_loops(cursor)


def _schedule_loops(cursor: Cursor) -> None:
    while loop := cursor.next_loop():
        if not cursor.tries(_schedule_nest if loop.op is GENERATE else _schedule_fold, loop):
            cursor.settled.add(label(loop))


def _turn_if_quicker(cursor: Cursor, nest: Nest, usual: Move, others: Moves) -> None:
    """A nest is turned inside out if the schedule that follows is then estimated to be quicker."""

    def rest(trial: Cursor) -> Derivation:
        # The stage's other loops are the same whichever way it goes.
        trial.settled |= cursor.term.names - nest.body.names - {v.name for v in nest.loops}
        for name in reversed(trial.derivation.stages()):
            trial.stage = name
            _schedule_loops(trial)
        return trial.derivation

    if cursor.operations >= cursor.machine.grain and (moves := dict(others)):
        moves[AS_IT_IS] = usual
        make_cheapest(cursor, nest.loops[0].name, "turn inside out", moves, rest)
    else:
        usual(cursor)


def _fed_directly(stage: Term) -> Iterator[str]:
    """The loops that feed a scan or a histogram with elements too cheap to be worth storing."""
    for node in walk(stage):
        if is_call(node, SCAN, REDUCE_BY_INDEX) and is_call(source := node.args[-1], GENERATE):
            body = loop_of(source)[1]
            if arithmetic(body) <= 1 and not has_loop(body):
                yield label(source)


def _schedule_nest(cursor: Cursor, root: Call) -> None:
    nest = Nest.of(root)
    *others, last = nest.loops
    is_jammed = bool(others) and last.kind is GENERATE_UNROLL
    plain = others if is_jammed else nest.loops
    if not all(loop.kind is GENERATE and loop.extent > 0 for loop in plain):
        cursor.settled.update(loop.name for loop in nest.loops)
    elif not is_jammed and any(cursor.tries(move, nest) for move in (tile_table, scalarise)):
        return
    elif _makes_arrays((nest := replace(nest, body=as_scalars(nest.body))).body):
        moves: Moves = () if is_jammed else row_moves(cursor, nest)
        _turn_if_quicker(cursor, nest, partial(_share_rows, nest=nest), moves)
    elif is_jammed:
        _schedule_jammed(cursor, nest)
    elif not any(cursor.tries(move, nest) for move in _RESTRUCTURING):
        moves = chain(fold_moves(cursor, nest), jam_moves(cursor, nest))
        _turn_if_quicker(cursor, nest, partial(_tile, nest=nest), moves)


def _share_rows(cursor: Cursor, nest: Nest) -> None:
    """The vectors will come from the loops inside, which are still to be scheduled."""
    cursor.settled.update(loop.name for loop in nest.loops)
    parallelise(cursor, nest.loops, operations_and_reads(nest.term()) / _ASSUMED_LANES)


def _makes_arrays(body: Term) -> bool:
    return has_array(body.type) or any(has_array(n.type) and not is_read(n) for n in walk(body))


def _tile(cursor: Cursor, nest: Nest) -> None:
    """Choose a register tile, peel the borders that it would test, and then make it."""
    costs = Costs(cursor, nest.loops, nest.body, cursor.constants_at(nest.loops[0].name))
    tile = choose_tile(cursor, nest.loops[-1].name, costs)
    if cursor.tries(split_ends, nest, tile):
        return
    if not tile.packed and cursor.tries(peel_borders, nest, costs):
        return
    cursor.settled.update(loop.name for loop in nest.loops)
    if any(loop.index is tile.along for loop in nest.loops):
        moves: list[Callable[..., object]] = (
            [tile_folds, tile_elements] if costs.has_long_fold else [tile_elements]
        )
    else:
        moves = [tile_elements if costs.depth <= SHORT_FOLD else _tile_rows_of_folds]
    if not any(cursor.tries(move, nest, costs, tile) for move in moves):
        parallelise(cursor, nest.loops, tile.cycles)


def _tile_rows_of_folds(cursor: Cursor, nest: Nest, _: Costs, tile: Tile) -> bool:
    """The lanes run along a fold, and a few neighbouring folds run side by side."""
    if not (tile.down and tile.along):
        return False
    reason = f"{tile.rows} folds at a time share what they read"
    rows, own = Part.of(tile.down).split(cursor, tile.rows, "tile", reason)
    cursor.settled.add(rows.name)
    _split_accumulator(cursor, tile.along.name, tile.lanes * tile.vectors)
    cursor.do("distribute", own.name, "their accumulators then form one tile")
    # What follows the folds, such as an activation, can then be one vector for all the rows.
    cursor.settled.discard(own.name)
    parallelise(cursor, [*nest.loops[:-1], rows], tile.cycles)
    return True


def _schedule_jammed(cursor: Cursor, nest: Nest) -> None:
    """The last loop is unrolled, and the one around it fills the vectors."""
    *loops, rows = nest.loops
    costs = Costs(cursor, loops, nest.body)
    tiles = costs.across_loop(loops[-1]) if loops[-1].extent > 1 and costs.can_vectorise else ()
    tile = min(tiles, key=lambda tile: tile.cycles, default=costs.scalar())
    tile = replace(tile, cycles=tile.cycles * rows.extent)
    if cursor.tries(split_ends, nest, tile):
        return
    if not cursor.tries(peel_borders, replace(nest, loops=tuple(loops)), costs):
        tile_elements(cursor, nest, costs, tile)


def _schedule_fold(cursor: Cursor, fold: Call) -> None:
    """A fold that may be regrouped is shared among the cores, or else among a vector's lanes."""
    name, machine = label(fold), cursor.machine
    if (step := regroupable(fold, cursor.exact)) is None:
        settle_folds(cursor, [fold])
        return
    tile = choose_tile(cursor, name, Costs(cursor, (), fold))
    is_large = tile.cycles >= grain_at(cursor, name) and trip_count(fold) >= machine.cores > 1
    if cursor.at_top and is_large and _share_fold(cursor, fold, step.operand):
        return
    if tile.along is not None and tile.along.name == name:
        parts = cursor.fresh(f"{name}_part")
        _split_accumulator(cursor, name, tile.lanes * tile.vectors)
        if isinstance(fold.type, Scalar) and fold.type.is_integer:
            # C compilers regroup integers themselves, so they combine the lanes in a tree.
            cursor.settled.add(parts)
    else:
        is_innermost = not any(is_call(node, FOLD) for node in walk(step.operand))
        settle_folds(cursor, [fold], unroll=SHORT_FOLD if is_innermost else 0)


def _share_fold(cursor: Cursor, fold: Call, operand: Term) -> bool:
    """Compute the totals of a fold's chunks in a loop of their own, which can be parallel."""
    name, machine, count = label(fold), cursor.machine, trip_count(fold)
    chunk = min(math.ceil(count / (TASKS_PER_CORE * machine.cores)), longest_chunk(machine))
    if is_varying := name in cursor.varying_loops:
        # Small chunks, so that a fold much shorter than the typical one still has several.
        chunk = 1 if has_loop(operand) else longest_sum(machine)
    if chunk > 1:
        most = min(math.ceil(count / machine.cores), longest_chunk(machine))
        chunk = cursor.decide(name, "chunk", chunk, lambda: around(chunk, most, least=2))
        name = cursor.split(name, chunk, "chunk", "chunks for the cores", "partial-fold")
    elif is_read(operand):
        return False
    known, others = cursor.term.names, set(cursor.derivation.stages()) - {cursor.stage}
    cursor.do("fold-fission", name, "its parts can then be computed in parallel")
    if chunk > 1 and not is_varying:
        # As the lanes of a vector, so few chunks would leave no tasks, and would read far apart.
        site = Site(next(s for s in cursor.derivation.stages() if s not in others), name, 0)
        reason = f"work for {machine.cores} cores"
        cursor.derivation = cursor.derivation.apply("parallelise", site, {}, reason)
    if is_varying:
        # With vectors, adding up what may be very few parts would take two more stages.
        settle_folds(cursor, [loop for loop in loops_in(cursor.term) if label(loop) not in known])
    return True


def _split_accumulator(cursor: Cursor, fold: str, ways: int) -> None:
    cursor.do("split-accumulator", fold, "neighbouring steps can then fill vectors", ways=ways)
    cursor.settled.add(fold)
