"""Work on bound inputs alone is taken out of the stages that each call runs."""

from __future__ import annotations

from lift.ir.nests import loop_of
from lift.ir.terms import Var
from lift.rewrites.derivation import Derivation
from lift.rewrites.rules.loops import is_generate
from lift.rewrites.scheduling.cursor import Cursor
from lift.rewrites.strategy import Strategy


def _fold(derivation: Derivation) -> Derivation:
    cursor = Cursor(derivation, frozenset())
    for stage, value in cursor.stages():
        known = sorted(v.name for v in value.free if isinstance(v, Var) and v in cursor.constants)
        if known and is_generate(value) and stage not in cursor.constants:
            cursor.stage, loop = stage.name, loop_of(value)[0].name
            reason = "they are bound, so this is done once"
            cursor.do("fold-constants", loop, reason, optional=True, arrays=known)
    return cursor.derivation


fold_constants = Strategy(_fold)
