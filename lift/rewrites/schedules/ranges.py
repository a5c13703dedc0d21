"""Making a triangle or a band cost only its own steps, and still have register tiles.

The elements of a tile must all take the same steps. So a test around a fold, or a length that
depends on an index, becomes a mask inside it. A symmetric fold may become a triangle first. Each
option is derived, and priced by its best tile and by the share of the steps that would run.
Once the stages are tiled, each fold keeps only the steps that its masks leave.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from lift.analysis.accesses import SHORT_FOLD, reads, trip_count
from lift.analysis.contractions import Roles
from lift.analysis.cost import round_trip
from lift.analysis.masks import Guard, MaskedFold, conjuncts, is_ragged
from lift.ir.errors import ProgramError, RewriteError
from lift.ir.groups import LOCAL_ALIGNMENT, check_limits
from lift.ir.interpreter import interpret
from lift.ir.nests import Loop, Nest, computed_from, loop_of, wrap
from lift.ir.patterns import FOLD, GENERATE, GENERATE_VEC
from lift.ir.primitives import IF, index_variable, is_call
from lift.ir.scalars import COMPARISONS
from lift.ir.sizes import Symbol, size
from lift.ir.terms import Call, Function, Idx, Term, Var, substitute, walk
from lift.ir.types import byte_size, has_array
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation
from lift.rewrites.rules.ranges import guarded_folds
from lift.rewrites.rules.symmetry import symmetric_folds
from lift.rewrites.schedules.cursor import Cursor, label
from lift.rewrites.strategy import Strategy

_SAMPLES = 1024

BestTile = Callable[[Cursor, Nest], tuple[float, int]]
"""The cycles of a nest if all its steps ran, and the longer side of the tile that it would have."""


def mask_ranges(best_tile: BestTile, mirrors: bool = False) -> Strategy:
    """With `mirrors`, a symmetric fold may be computed for only one triangle."""

    def run(derivation: Derivation) -> Derivation:
        cursor = Cursor(derivation)
        for stage, value in cursor.stages():
            for root in _nests(value):
                cursor.stage = stage.name
                _choose(cursor, label(root), best_tile, mirrors and root is value)
        return cursor.derivation

    return Strategy(run)


def _nests(term: Term) -> Iterator[Term]:
    """The nests of scalars that have a long fold."""
    nest = Nest.of(term, [GENERATE])
    if nest.loops and not has_array(nest.body.type):
        is_fixed = all(loop.index.extent and loop.index.extent.constant for loop in nest.loops)
        yield from [term] if is_fixed and any(_long_folds(nest.body)) and not nest.layouts else []
    for child in [nest.body] if nest.loops else term.children:
        yield from _nests(child) if child.names else ()


def _long_folds(term: Term) -> Iterator[Call]:
    return (node for node in walk(term) if is_call(node, FOLD) and trip_count(node) > SHORT_FOLD)


def _choose(cursor: Cursor, root: str, best_tile: BestTile, mirrors: bool) -> None:
    nest, start, stage = _nest(cursor, root), cursor.derivation, cursor.stage
    moves: dict[str, Callable[[], float]] = {}
    if any(_ragged(nest)):
        moves["shifted mask"] = partial(_mask, cursor, root, best_tile, shift=True)
    if moves or any(_branches(nest)):
        moves["mask"] = partial(_mask, cursor, root, best_tile)
    if mirrors and any(symmetric_folds(nest, dict(cursor.stages()))):
        moves["triangle"] = partial(_halve, cursor, root, best_tile)
    if not moves:
        return
    found, cycles = {"as it is": start}, {"as it is": _cycles(cursor, nest, best_tile)}
    for name, move in moves.items():
        with suppress(RewriteError):
            cycles[name], found[name] = move(), cursor.derivation
        cursor.derivation, cursor.stage = start, stage
    best = min(cycles, key=cycles.__getitem__)
    ratios = {name: (cost + 1) / (cycles[best] + 1) for name, cost in cycles.items()}
    cursor.derivation = found[cursor.decide(root, "range", best, ratios.copy)]


def _nest(cursor: Cursor, root: str) -> Nest:
    return Nest.of(cursor.loop(root), [GENERATE])


def _ragged(nest: Nest) -> Iterator[Call]:
    """The long folds whose lengths depend on the nest's indices."""
    return (f for f in _long_folds(nest.body) if any(is_ragged(f, v.index) for v in nest.loops))


def _branches(nest: Nest) -> Iterator[Term]:
    """The `if`s on the nest's indices that have a product in a branch, inner ones first."""
    indices = [loop.index for loop in nest.loops]
    for node in reversed(list(walk(nest.body))):
        for fold, _ in guarded_folds(node):
            k = loop_of(fold)[0].index
            operands = [read.offset.symbols for read in reads(fold) if read.varies(k)]
            is_product = trip_count(fold) > SHORT_FOLD and Roles.of(indices, operands).rows
            if is_product and not node.children[0].free.isdisjoint(indices):
                yield node


def _mask(cursor: Cursor, root: str, best_tile: BestTile, shift: bool = False) -> float:
    """Put a nest's ranges into masks, and give its cycles."""
    reason = "all the elements of a tile then take the same steps"
    for fold in list(_ragged(_nest(cursor, root))):
        cursor.do("widen-fold", label(fold), reason, shift=shift)
    while branch := next(_branches(_nest(cursor, root)), None):
        cursor.at("mask-fold", branch, reason)
    return _cycles(cursor, _nest(cursor, root), best_tile)


def _halve(cursor: Cursor, root: str, best_tile: BestTile) -> float:
    """Store one triangle of a symmetric fold, and give the cycles of that and of what is left."""
    known, machine = set(cursor.derivation.stages()), cursor.machine
    cursor.do("store-triangle", root, "the other triangle is its mirror image")
    rest = _cycles(cursor, _nest(cursor, root), best_tile)
    triangle, value = next(stage for stage in cursor.stages() if stage[0].name not in known)
    if (stored := byte_size(triangle.type)) > machine.buffer_bytes:
        raise RewriteError("the triangle wouldn't fit a buffer")
    cursor.stage = triangle.name
    return (
        _mask(cursor, label(value), best_tile) + round_trip(stored, machine).cycles(machine) + rest
    )


def _cycles(cursor: Cursor, nest: Nest, best_tile: BestTile) -> float:
    cycles, side = best_tile(cursor, nest)
    return cycles * max(_shares(nest.body, [], side), default=1)


def _shares(term: Term, guards: Sequence[Guard], side: int) -> Iterator[float]:
    """For each long fold, the part of its steps that a tile with this side would pay for."""
    if is_call(term, FOLD) and trip_count(term) > SHORT_FOLD:
        fold = MaskedFold.of(term)
        masks = list(fold.masks()) if fold else []
        lengths = [v.interval[1] + 1 for test, _ in masks for v in test.free if v.extent]
        runs = COMPARISONS["<"](loop_of(term)[0].index.use, term.args[0]), True
        # The tiles on a mask's edge run their steps whole, and those are slower.
        yield _share([*guards, *masks, runs]) + (2 * side / max(lengths) if lengths else 0)
        return
    for k, child in enumerate(term.children):
        own = conjuncts(term.args[0], k == 1) if is_call(term, IF) and k else []
        yield from _shares(child, [*guards, *own], side) if child.names else ()


def _share(guards: Sequence[Guard]) -> float:
    """The part of the iterations in which guards hold, from a sample. Those on data always do."""
    draw, sample = np.random.default_rng(0).integers, index_variable("sample", _SAMPLES)
    known = [(test, b) for test, b in guards if all(symbol.extent for symbol in test.free)]
    indices = sorted({v for test, _ in known for v in test.free}, key=lambda v: v.order)
    at: dict[Var, Term] = {}
    for index in indices:
        assert isinstance(index, Var)
        # Each index goes through its range by a stride of its own, from a start of its own.
        count = int(index.interval[1]) + 1
        at[index] = Idx((size(sample) * int(draw(1, 10**7)) // 97 + int(draw(count))) % count)
    holds = np.ones(_SAMPLES, bool)
    for test, outcome in known:
        tests = wrap([Loop(sample)], substitute(test, at))
        holds &= interpret(Function("tests", (), tests), []) == outcome
    return float(holds.mean())


@Strategy
def narrow_ranges(derivation: Derivation) -> Derivation:
    cursor = Cursor(derivation)
    for stage, value in cursor.stages():
        cursor.stage = stage.name
        # Inner folds come first, so that the copies of an outer one's step are narrowed already.
        for name in reversed([label(fold) for fold in _masked_folds(value)]):
            if cursor.decide(name, "narrow", True, either):
                cursor.tries(_narrow, name)
    return cursor.derivation


def _narrow(cursor: Cursor, fold: str) -> None:
    cursor.do("narrow-fold", fold, "at the other steps its mask is false, or true throughout")
    if gpu := cursor.machine.gpu:
        # Each run of steps stages its own tiles, and the check of a bound needs a flag.
        try:
            check_limits(cursor.term, replace(gpu, local_bytes=gpu.safe_bytes - LOCAL_ALIGNMENT))
        except ProgramError as error:
            raise RewriteError(error.message) from None


def _masked_folds(term: Term, by_lane: frozenset[Symbol] = frozenset()) -> Iterator[Term]:
    """Not those whose masks differ among the lanes of a vector around them, which run in step."""
    fold = MaskedFold.of(term)
    masks = fold.masks() if fold and fold.is_long else {}
    if masks and all(by_lane.isdisjoint(test.free) for test, _ in masks):
        yield term
    if is_call(term, GENERATE_VEC):
        lanes, body = loop_of(term)
        by_lane = frozenset([lanes.index, *computed_from(lanes.index, body)])
    for child in term.children:
        yield from _masked_folds(child, by_lane) if child.names else ()
