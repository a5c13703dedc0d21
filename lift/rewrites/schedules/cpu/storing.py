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
    points,
    reads,
    trip_count,
)
from lift.analysis.contractions import Roles, is_product
from lift.analysis.cost import fits_cache, operations_and_reads
from lift.analysis.locality import step_stride
from lift.ir.nests import Nest, loop_of
from lift.ir.patterns import FOLD, GENERATE
from lift.ir.primitives import is_call
from lift.ir.terms import Call, Term, operands
from lift.ir.types import byte_size, has_array
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation
from lift.rewrites.rules.copies import digest
from lift.rewrites.rules.folds import nested_folds
from lift.rewrites.rules.hoisting import Subterm
from lift.rewrites.schedules.cpu.restructuring import delinearise
from lift.rewrites.schedules.cpu.tiles import MAX_ROWS
from lift.rewrites.schedules.cursor import Cursor, label
from lift.rewrites.schedules.storage import is_large, source_order
from lift.rewrites.schedules.trials import AS_IT_IS, Move, Rest, affordably, alone, make_cheapest
from lift.rewrites.strategy import Strategy


def store_parts(judged_after: Strategy) -> Strategy:
    """Each option is estimated once it has gone through the rest of the strategy."""
    return Strategy(partial(_store_parts, lambda trial: judged_after(trial.derivation)))


def _store_parts(scheduled: Rest, derivation: Derivation) -> Derivation:
    cursor = Cursor(derivation)
    for var, _ in cursor.stages():
        cursor.stage = var.name
        _store_repeated_folds(cursor)
    listing: dict[Term, Cursor] = {}
    for what, options in ("folds", _for_folds), ("operands", _for_operands):
        kept: set[object] = set()
        turns: Counter[str] = Counter()
        pending = cursor.derivation.stages()[::-1]
        while pending:
            cursor.stage = pending.pop()
            if not is_call(term := cursor.term, GENERATE, FOLD) or cursor.is_constant(term):
                continue
            if operations_and_reads(term) < cursor.machine.grain:
                continue
            # Stages that are the same function have the same best option.
            key = digest(term), *(v in cursor.constants for v in operands(term))
            if key in kept and not derivation.decider:
                continue
            if term not in listing:
                delinearise(listing.setdefault(term, alone(cursor)))
            others, taken = set(cursor.derivation.stages()) - {cursor.stage}, AS_IT_IS
            if moves := {name: partial(_by_digits, move) for name, move in options(listing[term])}:
                turns[cursor.stage] += 1
                decision = f"{what} {turns[cursor.stage]}"
                taken = make_cheapest(cursor, label(term), decision, moves, scheduled)
            if taken == AS_IT_IS:
                kept.add(key)
            elif taken.startswith("store"):
                pending += [name for name in cursor.derivation.stages() if name not in others]
    return cursor.derivation


def _by_digits(move: Move, cursor: Cursor) -> object:
    delinearise(cursor)
    return move(cursor)


def _store_repeated_folds(cursor: Cursor) -> None:
    """Storing a long fold that a loop would repeat, such as a column's mean, can only save work."""
    for fold in reversed(list(Subterm(cursor.term).folds())):
        name = label(fold.term)
        is_repeated = points(fold.indices) < math.prod(map(trip_count, fold.loops))
        pays = is_long_fold(fold.term) and is_repeated and not fold.guards
        if pays and cursor.decide(name, "store", True, either):
            store = partial(_store, "store-fold", "a loop would repeat it", fold=name)
            cursor.tries(affordably, store)


def _for_folds(cursor: Cursor) -> Iterator[tuple[str, Move]]:
    products = list(_reduced_products(cursor.term))
    is_plain = not has_array(Nest.of(cursor.term, [GENERATE]).body.type)
    for fold in Subterm(cursor.term).folds():
        if _may_lack_tiles(fold, is_plain):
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
        return any(map(is_long_fold, (*around, fold.term)))
    if is_plain and not around:
        return False
    if not is_long_fold(fold.term):
        return not around
    steps = {loop_of(loop)[0].index for loop in around}
    roles = Roles.around(fold.term, fold.indices)
    along_rows = any(step_stride(read) == 1 for read in reads(fold.term))
    is_tiled = is_plain and steps.isdisjoint({*roles.rows, *roles.columns})
    return not along_rows or (bool(roles.rows) and not is_tiled)


def _for_operands(cursor: Cursor) -> Iterator[tuple[str, Move]]:
    reason = "each tile would otherwise compute them again"
    for fold in Subterm(cursor.term).folds():
        if is_long_fold(fold.term) and fold.operands():
            name = label(fold.term)
            yield f"store for {name}", partial(_store, "store-operands", reason, fold=name)
    found = [read for read in reads(cursor.term) if _apart(read, cursor)]
    nest = Nest.of(cursor.term, [GENERATE])
    if nest.loops and not has_array(nest.body.type):
        # Tiles pack what they reuse, and follow any other operands if those all lie one way.
        found = [read for read in found if all(read.varies(loop.index) for loop in nest.loops)]
        is_mixed = any(_apart(read, cursor) < LINE_BYTES for read in found)
        # A square tile transposes only one read in registers.
        order = source_order(nest, {}) if sum(read.trips for read in found) > 1 else None
        if order and order != list(nest.loops) and not is_mixed:
            yield "transpose last", partial(_transpose_last, order=[loop.name for loop in order])
        found = found if is_mixed and not is_product(nest) else []
    reason = "a transposed copy is read along its rows"
    for name in sorted({r.array.name for r in found if _apart(r, cursor) >= LINE_BYTES}):
        yield f"copy {name}", partial(_store, "pack", reason, array=name, memory="global")


def _transpose_last(cursor: Cursor, order: list[str]) -> None:
    reason = "it is computed the way that its operands lie, and only then transposed"
    cursor.do("interchange", label(cursor.term), reason, order=order)
    cursor.do("index-form", None)


def _apart(read: Read, cursor: Cursor) -> int:
    """The bytes that its innermost long loop steps through a large array, or else 0."""
    loop = next((v for v in reversed(read.loops) if not is_call(v, FOLD) or is_long_fold(v)), None)
    index = loop_of(loop)[0].index if loop and is_loop(loop) else None
    is_far = read.array in cursor.term.free and is_large(read.array, cursor.machine)
    if not (is_far and index and read.varies(index)) or has_array(read.term.type):
        return 0
    return abs(read.stride(index)) * byte_size(read.term.type)


def _store(rule: str, reason: str, cursor: Cursor, **parameters: str) -> None:
    cursor.do(rule, label(cursor.term), reason, False, **parameters)


def _reduced_products(stage: Term) -> Iterator[tuple[Subterm, list[Call]]]:
    """Each contraction that has a fold among its rows or columns, with the folds around it."""
    for fold in Subterm(stage).folds():
        around = [loop for loop in fold.loops if loop.op is FOLD]
        if around and is_long_fold(fold.term) and not fold.guards:
            roles = Roles.around(fold.term, fold.indices)
            sides = {*roles.rows, *roles.columns} if roles.rows else ()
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
