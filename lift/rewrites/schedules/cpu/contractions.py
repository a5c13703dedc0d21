"""Giving each contraction a nest in which it can have register tiles.

A tile needs a loop of rows and a loop of columns. Where one of them is a fold, as in the row maxima
of a product, the product is either stored or reduced tile by tile. Operands that the steps compute
may be stored too. Each option is derived, and priced by the best tiles of the stages that it makes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

from lift.analysis.accesses import SHORT_FOLD, points, reads, trip_count, widest_bytes
from lift.analysis.contractions import Roles
from lift.analysis.cost import fits_cache, round_trip
from lift.ir.nests import Nest, loop_of
from lift.ir.patterns import FOLD, GENERATE
from lift.ir.primitives import is_call
from lift.ir.terms import Call, Term, unlet
from lift.ir.types import byte_size, has_array
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation
from lift.rewrites.rules.hoisting import Subterm
from lift.rewrites.schedules.cpu.restructuring import delinearise
from lift.rewrites.schedules.cpu.tiles import MAX_ROWS, Costs
from lift.rewrites.schedules.cursor import Cursor, label
from lift.rewrites.schedules.fusion import MAX_STORED_BYTES
from lift.rewrites.schedules.typical_sizes import AtTypicalSizes
from lift.rewrites.strategy import Strategy

Moves = dict[str, Callable[[Cursor], object]]


@Strategy
def expose_contractions(derivation: Derivation) -> Derivation:
    if isinstance(derivation, AtTypicalSizes):
        return derivation
    cursor = Cursor(derivation)
    for stage, _ in cursor.stages():
        cursor.stage = stage.name
        _store_repeated_folds(cursor)
    derivation = cursor.derivation
    for what, options in (
        ("product", _for_reduced_products),
        ("operands", _for_computed_operands),
    ):
        for stage, value in unlet(derivation.function.body)[0]:
            if any(_long_folds(value)):
                derivation = _cheapest(derivation, stage.name, what, options)
    return derivation


def _cheapest(
    derivation: Derivation, stage: str, what: str, options: Callable[[Cursor], Moves]
) -> Derivation:
    cursor = Cursor(derivation)
    cursor.stage = stage
    moves, start = options(cursor), cursor.derivation
    if not moves:
        return derivation
    others, found = set(derivation.stages()) - {stage}, {"as it is": derivation}
    for name, move in moves.items():
        cursor.derivation, cursor.stage = start, stage
        if cursor.tries(move):
            found[name] = cursor.derivation
    cycles = {name: _cycles(each, stage, others) for name, each in found.items()}
    best = min(cycles, key=cycles.__getitem__)
    ratios = {
        name: (cost + 1) / (cycles[best] + 1) for name, cost in cycles.items() if cost < math.inf
    }
    return found[derivation.decide(f"{stage}: {what}", best, ratios.copy)]


def _cycles(derivation: Derivation, stage: str, others: set[str]) -> float:
    """Of a stage and of those that have been split off it, on one of the cores that share them."""
    cursor, total = Cursor(derivation), 0.0
    machine = cursor.machine
    for var, value in cursor.stages():
        if var.name in others:
            continue
        nest, stored = Nest.of(value, [GENERATE]), byte_size(var.type) * (var.name != stage)
        if stored > _most_bytes(cursor):
            return math.inf
        costs = Costs(cursor, nest.loops, nest.body, cursor.constants)
        tile = min(costs.candidates(), key=lambda tile: tile.cycles)
        width = tile.lanes * tile.vectors
        tasks = math.ceil(costs.elements / (width * tile.rows)) if nest.loops else machine.cores
        cycles = tile.cycles * math.ceil(tasks / machine.cores) / tasks
        # The steps of a product inside a fold aren't cut in blocks, so each tile reads all of them.
        for fold, _ in _reduced_products(value):
            panel = trip_count(_call(fold)) * width * widest_bytes(value)
            if not fits_cache(panel, machine):
                fetched = costs.elements * costs.depth * widest_bytes(value) / tile.rows
                cycles += fetched / machine.rates.l3_bandwidth / machine.cores
        total += cycles + round_trip(stored, machine).cycles(machine) / machine.cores
    return total


def _call(fold: Subterm) -> Call:
    assert isinstance(fold.term, Call)
    return fold.term


def _long_folds(stage: Term) -> Iterator[Subterm]:
    """Those of a nest of scalars, or of a fold."""
    if is_call(stage, GENERATE, FOLD) and not has_array(Nest.of(stage, [GENERATE]).body.type):
        yield from (fold for fold in Subterm(stage).folds() if trip_count(_call(fold)) > SHORT_FOLD)


def _roles(fold: Subterm) -> Roles:
    step = loop_of(fold.term)[0].index
    operands = [read.offset.symbols for read in reads(fold.term) if read.varies(step)]
    return Roles.of(fold.indices, operands)


def _reduced_products(stage: Term) -> Iterator[tuple[Subterm, list[Call]]]:
    """Each contraction that has a fold among its rows or columns, with the folds around it."""
    for fold in _long_folds(stage):
        around = [loop for loop in fold.loops if loop.op is FOLD]
        if around and not fold.guards and (roles := _roles(fold)).rows:
            sides = {*roles.rows, *roles.columns}
            if any(loop_of(loop)[0].index in sides for loop in around):
                yield fold, around


def _store(cursor: Cursor, rule: str, fold: str, reason: str) -> None:
    cursor.do(rule, label(cursor.term), reason, fold=fold)


def _store_repeated_folds(cursor: Cursor) -> None:
    """A long fold that an outer loop repeats, such as a column's mean in a covariance."""
    for fold in reversed(list(_long_folds(cursor.term))):
        name, count = label(fold.term), points(fold.indices)
        is_repeated = count < math.prod(map(trip_count, fold.loops))
        fits = count * byte_size(fold.term.type) <= _most_bytes(cursor)
        if is_repeated and fits and not fold.guards and cursor.decide(name, "store", True, either):
            cursor.tries(_store, "store-fold", name, "a loop around it would repeat it")


def _most_bytes(cursor: Cursor) -> int:
    return min(MAX_STORED_BYTES, cursor.machine.buffer_bytes)


def _for_reduced_products(cursor: Cursor) -> Moves:
    if not any(loop.op is FOLD for fold in _long_folds(cursor.term) for loop in fold.loops):
        return {}
    delinearise(cursor)
    if not (products := list(_reduced_products(cursor.term))):
        return {}

    def store(cursor: Cursor) -> None:
        for fold, _ in reversed(products):
            _store(cursor, "store-fold", label(fold.term), "the product then has its own tiles")

    count = int(trip_count(products[0][1][-1]))
    heights = [rows for rows in range(MAX_ROWS // 2, MAX_ROWS + 1) if rows < count]
    even = [rows for rows in heights if count % rows == min(count % each for each in heights)]
    return {"store": store} | {f"{n} rows": partial(_reduce_tiles, rows=n) for n in even}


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


def _for_computed_operands(cursor: Cursor) -> Moves:
    reason = "each tile would otherwise compute them again"
    return {
        f"store for {label(fold.term)}": partial(
            _store, rule="store-operands", fold=label(fold.term), reason=reason
        )
        for fold in _long_folds(cursor.term)
        if fold.operands() and _roles(fold).rows
    }
