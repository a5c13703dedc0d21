"""Making a triangle or a band cost only its own steps, and still have register tiles.

The elements of a tile must all take the same steps. So a test around a fold, or a length that
depends on an index, becomes a mask inside it. A symmetric fold may become a triangle first.
Once the stages are tiled, each fold keeps only the steps that its masks leave.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from lift.analysis.accesses import is_long_fold
from lift.analysis.contractions import Roles
from lift.analysis.masks import is_ragged, masks_of
from lift.ir.errors import ProgramError, RewriteError
from lift.ir.groups import LOCAL_ALIGNMENT, check_limits
from lift.ir.nests import Nest, computed_from, loop_of
from lift.ir.patterns import GENERATE, GENERATE_VEC
from lift.ir.primitives import is_call
from lift.ir.sizes import Symbol
from lift.ir.terms import Call, Term, walk
from lift.ir.types import has_array
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation
from lift.rewrites.rules.ranges import guarded_folds, shift_of
from lift.rewrites.rules.symmetry import symmetric_folds
from lift.rewrites.schedules.cursor import Cursor, label
from lift.rewrites.schedules.stages import each_stage
from lift.rewrites.schedules.trials import Move, make_cheapest
from lift.rewrites.strategy import Strategy


def mask_ranges(schedule: Callable[[Cursor], None]) -> Strategy:
    """The options are priced as `schedule` would schedule their stages."""

    def rest(trial: Cursor) -> Derivation:
        return (each_stage(schedule) >> narrow_ranges)(trial.derivation)

    def run(derivation: Derivation) -> Derivation:
        cursor = Cursor(derivation)
        for stage, value in cursor.stages():
            for root in map(label, _nests(value)):
                cursor.stage = stage.name
                if moves := dict(_moves(cursor, root)):
                    make_cheapest(cursor, root, "range", moves, rest)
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
    return filter(is_long_fold, walk(term))


def _moves(cursor: Cursor, root: str) -> Iterator[tuple[str, Move]]:
    nest = _nest(cursor, root)
    ragged, is_stage = list(_ragged(nest)), nest.loops == Nest.of(cursor.term).loops
    # A GPU's work-items may each take their own number of steps, unless they share a tile.
    widened = [fold for fold in ragged if not cursor.machine.gpu or _has_rows(fold, nest)]
    if any(shift_of(fold).symbols for fold in widened):
        yield "shifted mask", partial(_mask, root=root, shift=True)
    if widened or any(_branches(nest)):
        yield "mask", partial(_mask, root=root)
    # A GPU that skips blocks can't load ahead, which its estimates don't weigh well.
    if is_stage and not cursor.machine.gpu and any(symmetric_folds(nest)):
        yield "triangle", partial(_store, root=root)
    for fold in ragged if is_stage else ():
        for inner in map(label, _long_folds(fold.args[2])):
            yield f"store {inner}", partial(_store, root=root, product=inner)


def _nest(cursor: Cursor, root: str) -> Nest:
    return Nest.of(cursor.loop(root), [GENERATE])


def _ragged(nest: Nest) -> Iterator[Call]:
    """The long folds whose lengths depend on the nest's indices."""
    return (f for f in _long_folds(nest.body) if any(is_ragged(f, v.index) for v in nest.loops))


def _branches(nest: Nest) -> Iterator[Term]:
    """The `if`s on the nest's indices that have a product in a branch, inner ones first."""
    indices = [loop.index for loop in nest.loops]
    for node in reversed(list(walk(nest.body))):
        has_product = any(_has_rows(fold, nest) for fold, _ in guarded_folds(node))
        if has_product and not node.children[0].free.isdisjoint(indices):
            yield node


def _has_rows(fold: Call, nest: Nest) -> bool:
    return is_long_fold(fold) and bool(Roles.around(fold, [v.index for v in nest.loops]).rows)


def _mask(cursor: Cursor, root: str, shift: bool = False) -> None:
    reason = "all the elements of a tile then take the same steps"
    for fold in list(_ragged(_nest(cursor, root))):
        cursor.do("widen-fold", label(fold), reason, shift=shift)
    while branch := next(_branches(_nest(cursor, root)), None):
        cursor.at("mask-fold", branch, reason)


def _store(cursor: Cursor, root: str, product: str | None = None) -> None:
    """Store one triangle of a symmetric fold, or of a product that a ragged fold takes in."""
    known = set(cursor.derivation.stages())
    if product:
        for fold in list(_ragged(_nest(cursor, root))):
            cursor.do("widen-fold", label(fold), "the product inside can then be stored")
        cursor.do("store-fold", root, "it then has tiles of its own", fold=product)
    else:
        cursor.do("store-triangle", root, "the other triangle is its mirror image")
    triangle, value = next(stage for stage in cursor.stages() if stage[0].name not in known)
    cursor.stage = triangle.name
    _mask(cursor, label(value))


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
    if (masks := masks_of(term)) and all(by_lane.isdisjoint(test.free) for test, _ in masks):
        yield term
    if is_call(term, GENERATE_VEC):
        lanes, body = loop_of(term)
        by_lane = frozenset([lanes.index, *computed_from(lanes.index, body)])
    for child in term.children:
        yield from _masked_folds(child, by_lane) if child.names else ()
