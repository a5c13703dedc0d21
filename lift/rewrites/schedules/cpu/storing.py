"""Which parts of a stage to store, now that fusion has joined all that is read once.

An inner fold may be stored, so that it has tiles of its own; so may the operands that a fold
computes, and a transposed copy of an array. A product inside a fold may instead be reduced tile by
tile. Each option is scheduled on the stage alone, and the one with the lowest estimate is taken.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

from lift.analysis.accesses import (
    LINE_BYTES,
    Read,
    is_long_fold,
    is_loop,
    nested_steps,
    points,
    reads,
    trip_count,
)
from lift.analysis.contractions import Roles, is_product
from lift.analysis.cost import Work, fits_cache
from lift.analysis.locality import step_stride
from lift.ir.activity import unwatched
from lift.ir.nests import Nest, loop_of
from lift.ir.patterns import FOLD, GENERATE
from lift.ir.primitives import is_call
from lift.ir.terms import Call, Term, operands, walk
from lift.ir.types import byte_size, has_array
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation
from lift.rewrites.rules.copies import digest
from lift.rewrites.rules.folds import nested_folds
from lift.rewrites.rules.hoisting import Subterm
from lift.rewrites.schedules.cpu.restructuring import delinearise
from lift.rewrites.schedules.cpu.tiles import MAX_ROWS
from lift.rewrites.schedules.cursor import Cursor, label
from lift.rewrites.schedules.fusion import MAX_STORED_BYTES, stays_bounded
from lift.rewrites.schedules.storage import is_large
from lift.rewrites.schedules.trials import AS_IT_IS, Move, cycles_of, without_stages
from lift.rewrites.strategy import Strategy

_UNSTORED = 0.91
"""Beside a stored product, one that is reduced tile by tile runs in this part of its estimate."""
_SPILT = 1 / 4
"""What spilling adds to a tile's step, in stores for each accumulator."""


def store_parts(judged_after: Strategy) -> Strategy:
    """Each option is estimated once it has gone through the rest of the strategy."""
    return Strategy(partial(_store_parts, judged_after))


def _store_parts(rest: Strategy, derivation: Derivation) -> Derivation:
    cursor = Cursor(derivation)
    for var, _ in cursor.stages():
        cursor.stage = var.name
        _store_repeated_folds(cursor)
        if cursor.machine.spills_tiles:
            _store_before_functions(cursor)
    alone: dict[Term, Cursor] = {}
    for what, options in ("folds", _for_folds), ("operands", _for_operands):
        kept: set[object] = set()
        turns: Counter[str] = Counter()
        pending = cursor.derivation.stages()[::-1]
        while pending:
            cursor.stage = pending.pop()
            if not is_call(term := cursor.term, GENERATE, FOLD) or cursor.is_constant(term):
                continue
            # Stages that are the same function have the same best option.
            key = digest(term), *(v in cursor.constants for v in operands(term))
            if key in kept and not derivation.decider:
                continue
            alone[term] = alone.get(term) or _alone(cursor)
            moves, taken = dict(options(alone[term])), AS_IT_IS
            others = set(cursor.derivation.stages()) - {cursor.stage}
            if cycles := _cycles(alone[term], moves, rest):
                turns[cursor.stage] += 1
                decision = f"{cursor.stage}: {what} {turns[cursor.stage]}"
                taken = _take_cheapest(cursor, decision, moves, cycles)
            if taken == AS_IT_IS:
                kept.add(key)
            elif taken.startswith("store"):
                pending += [name for name in cursor.derivation.stages() if name not in others]
    return cursor.derivation


def _take_cheapest(
    cursor: Cursor, decision: str, moves: dict[str, Move], cycles: dict[str, float]
) -> str:
    """An option that a rule can't prove for all the sizes gives way to the next."""
    stage, start = cursor.stage, cursor.derivation
    ranked = sorted(cycles, key=cycles.__getitem__)
    ratios = {name: cycles[name] / cycles[ranked[0]] for name in ranked}
    for name in start.decide(decision, ranked[0], ratios.copy), *ranked:
        if name == AS_IT_IS:
            break
        is_made = cursor.tries(delinearise) and cursor.tries(moves[name])
        if is_made and stays_bounded(start, cursor.derivation):
            cursor.constants = cursor.derivation.constant_stages()
            return name
        cursor.derivation, cursor.stage = start, stage
    return AS_IT_IS


def _alone(cursor: Cursor) -> Cursor:
    """The stage as a program of its own, which is quick to rewrite however large the whole is."""
    others = set(cursor.derivation.stages()) - {cursor.stage}
    alone = Cursor(without_stages(cursor.derivation, others))
    alone.stage = cursor.stage
    delinearise(alone)
    return alone


def _cycles(alone: Cursor, moves: dict[str, Move], rest: Strategy) -> dict[str, float]:
    """Of the moves that can be made and fit the memory, and if there are any, of making none."""
    made = {AS_IT_IS: alone.derivation}
    for name, move in moves.items():
        trial, most = alone.trial(), _most_bytes(alone)
        if trial.tries(move) and all(byte_size(v.type) <= most for v, _ in trial.stages()[:-1]):
            made[name] = trial.derivation
    with unwatched():
        cycles = {name: cycles_of(rest(each)) for name, each in made.items() if len(made) > 1}
    return {name: n * (_UNSTORED if name.endswith(" rows") else 1) for name, n in cycles.items()}


def _most_bytes(cursor: Cursor) -> int:
    return min(MAX_STORED_BYTES, cursor.machine.buffer_bytes)


def _folds(stage: Term) -> list[Subterm]:
    """Those that are long, or run in a long one. The others are written out."""
    folds = Subterm(stage).folds()
    return [fold for fold in folds if any(map(is_long_fold, (*fold.loops, fold.term)))]


def _store_repeated_folds(cursor: Cursor) -> None:
    """Storing a long fold that a loop would repeat, such as a column's mean, can only save work."""
    for fold in reversed(_folds(cursor.term) if is_call(cursor.term, GENERATE, FOLD) else []):
        name = label(fold.term)
        pays = is_long_fold(fold.term) and _is_repeated(fold) and _fits(cursor, fold)
        if pays and not fold.guards and cursor.decide(name, "store", True, either):
            _store_fold(cursor, name, "a loop would repeat it")


def _store_before_functions(cursor: Cursor) -> None:
    """An elementary function in a product's epilogue makes GCC spill the accumulators at
    every step. No estimate sees that, so it is weighed here against a trip through memory."""
    nest, machine = Nest.of(cursor.term, [GENERATE]), cursor.machine
    if not is_product(nest) or has_array(nest.body.type) or cursor.is_constant(cursor.term):
        return
    folds = [fold for fold in _folds(cursor.term) if len(fold.loops) == len(nest.loops)]
    inside = {node for fold in folds for node in walk(fold.term)}
    calls = (node for node in walk(nest.body) if isinstance(node, Call) and node not in inside)
    if len(folds) != 1 or folds[0].guards or not any(call.op.is_elementary for call in calls):
        return
    fold = folds[0]
    stored = points(fold.indices) * byte_size(fold.term.type)
    spills = Work(stores=_SPILT * stored / machine.vector_bytes * nested_steps(fold.term))
    trip = Work(memory_bytes=2 * stored)
    pays = spills.cycles(machine) > trip.cycles(machine) + machine.rates.launch
    name = label(fold.term)
    if _roles(fold).rows and _fits(cursor, fold) and cursor.decide(name, "store", pays, either):
        _store_fold(cursor, name, "its tiles then have all the registers")


def _store_fold(cursor: Cursor, name: str, reason: str) -> None:
    before = cursor.derivation
    cursor.tries(partial(_store, "store-fold", reason, fold=name))
    if not stays_bounded(before, cursor.derivation):
        cursor.derivation = before


def _is_repeated(fold: Subterm) -> bool:
    return points(fold.indices) < math.prod(map(trip_count, fold.loops))


def _fits(cursor: Cursor, fold: Subterm) -> bool:
    return points(fold.indices) * byte_size(fold.term.type) <= _most_bytes(cursor)


def _for_folds(cursor: Cursor) -> Iterator[tuple[str, Move]]:
    products = list(_reduced_products(cursor.term))
    is_plain = not has_array(Nest.of(cursor.term, [GENERATE]).body.type)
    for fold in _folds(cursor.term):
        if _may_lack_tiles(fold, is_plain) and _fits(cursor, fold):
            name, reason = label(fold.term), "it then has tiles of its own"
            yield f"store {name}", partial(_store, "store-fold", reason, fold=name)
    # Tiles save nothing on a product that would stay in the cores' own caches.
    stored = sum(points(fold.indices) * byte_size(fold.term.type) for fold, _ in products)
    if is_plain and not fits_cache(stored / cursor.machine.cores, cursor.machine):
        count = int(trip_count(products[0][1][-1]))
        for rows in range(MAX_ROWS // 2, min(MAX_ROWS + 1, count)):
            # An odd height is worth its trial only if it leaves no steps over.
            if rows % 2 == 0 or count % rows == 0:
                yield f"{rows} rows", partial(_reduce_tiles, rows=rows)


def _may_lack_tiles(fold: Subterm, is_plain: bool) -> bool:
    """A fold has its tiles if it stands in a nest of scalars, or goes on with such a fold's sum.

    Elsewhere it still fills vectors if it runs along rows, but that isn't enough for a product.
    """
    around = [loop for loop in fold.loops if loop.op is FOLD]
    if around and fold.term not in nested_folds(around[-1]):
        return True
    if not is_long_fold(fold.term) or (is_plain and not around):
        return False
    steps = {loop_of(loop)[0].index for loop in around}
    roles, along_rows = _roles(fold), any(step_stride(read) == 1 for read in reads(fold.term))
    is_tiled = is_plain and steps.isdisjoint({*roles.rows, *roles.columns})
    return not along_rows or (bool(roles.rows) and not is_tiled)


def _for_operands(cursor: Cursor) -> Iterator[tuple[str, Move]]:
    reason = "each tile would otherwise compute them again"
    for fold in _folds(cursor.term):
        if is_long_fold(fold.term) and fold.operands():
            name = label(fold.term)
            yield f"store for {name}", partial(_store, "store-operands", reason, fold=name)
    found = [read for read in reads(cursor.term) if _apart(read, cursor)]
    nest = Nest.of(cursor.term, [GENERATE])
    if nest.loops and not has_array(nest.body.type):
        # Tiles pack what they reuse, and follow any other operands if those all lie one way.
        found = [read for read in found if all(read.varies(loop.index) for loop in nest.loops)]
        is_mixed = any(_apart(read, cursor) < LINE_BYTES for read in found)
        found = found if is_mixed and not is_product(nest) else []
    reason = "a transposed copy is read along its rows"
    for name in sorted({r.array.name for r in found if _apart(r, cursor) >= LINE_BYTES}):
        yield f"copy {name}", partial(_store, "pack", reason, array=name, memory="global")


def _apart(read: Read, cursor: Cursor) -> int:
    """The bytes that its innermost loop steps through a large array, or else 0."""
    index = loop_of(read.loops[-1])[0].index if read.loops and is_loop(read.loops[-1]) else None
    is_far = read.array in cursor.term.free and is_large(read.array, cursor.machine)
    if not (is_far and index and read.varies(index)) or has_array(read.term.type):
        return 0
    return abs(read.stride(index)) * byte_size(read.term.type)


def _store(rule: str, reason: str, cursor: Cursor, **parameters: str) -> None:
    cursor.do(rule, label(cursor.term), reason, False, **parameters)


def _roles(fold: Subterm) -> Roles:
    step = loop_of(fold.term)[0].index
    operands = [read.offset.symbols for read in reads(fold.term) if read.varies(step)]
    return Roles.of(fold.indices, operands)


def _reduced_products(stage: Term) -> Iterator[tuple[Subterm, list[Call]]]:
    """Each contraction that has a fold among its rows or columns, with the folds around it."""
    for fold in _folds(stage):
        around = [loop for loop in fold.loops if loop.op is FOLD]
        if around and is_long_fold(fold.term) and not fold.guards and (roles := _roles(fold)).rows:
            sides = {*roles.rows, *roles.columns}
            if any(loop_of(loop)[0].index in sides for loop in around):
                yield fold, around


def _reduce_tiles(cursor: Cursor, rows: int) -> bool:
    """The innermost fold around a product gets an accumulator for each row of a tile. Those are a
    loop of the nest, as any folds further out become."""
    while product := next(_reduced_products(cursor.term), None):
        (outermost, *inner), known = product[1], set(cursor.derivation.stages())
        if inner:
            cursor.do("fold-fission", label(outermost), "a tile may then span its steps")
        else:
            reason = "each tile of the product is then reduced as it is made, and never stored"
            cursor.do("split-accumulator", label(outermost), reason, ways=rows)
        cursor.do("index-form", None)
        for loop in reversed(Nest.of(cursor.term, [GENERATE]).loops):
            cursor.do("distribute", loop.name, "the loops inside can then be tiled with this one")
        cursor.do("index-form", None)
        if not inner:
            return True
        new = (var.name for var, v in cursor.stages() if any(_reduced_products(v)))
        cursor.stage = next((name for name in new if name not in known), "")
        if not cursor.stage:
            break
    return False
