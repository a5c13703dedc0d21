"""Once the stages are tiled, each fold keeps only the steps that its masks leave."""

from __future__ import annotations

from collections.abc import Iterator

from lift.analysis.masks import MaskedFold
from lift.ir.nests import computed_from, loop_of
from lift.ir.patterns import GENERATE_VEC
from lift.ir.primitives import is_call
from lift.ir.sizes import Symbol
from lift.ir.terms import Term
from lift.rewrites.decisions import either
from lift.rewrites.derivation import Derivation
from lift.rewrites.schedules.cursor import Cursor, label
from lift.rewrites.strategy import Strategy


@Strategy
def narrow_ranges(derivation: Derivation) -> Derivation:
    cursor, reason = Cursor(derivation), "at the other steps its mask is false, or true throughout"
    for stage, value in cursor.stages():
        cursor.stage = stage.name
        # Inner folds come first, so that the copies of an outer one's step are narrowed already.
        for name in reversed([label(fold) for fold in _masked_folds(value)]):
            if cursor.decide(name, "narrow", True, either):
                cursor.do("narrow-fold", name, reason, optional=True)
    return cursor.derivation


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
