"""A fold down columns takes in the stages that make its rows, a chunk of rows at a time.

`Transpose(A)` times `A x`, or the gradient of a linear model, then fetches its matrix only once.
"""

from __future__ import annotations

from functools import partial

from lift.ir.nests import Nest
from lift.ir.patterns import GENERATE, length_of
from lift.ir.primitives import is_call
from lift.ir.terms import Call, Var, operands, size_of, unlet
from lift.rewrites.derivation import Derivation
from lift.rewrites.schedules.cpu.outer_loops import fold_down_columns, share_steps
from lift.rewrites.schedules.cpu.schedule import schedule_stage
from lift.rewrites.schedules.cursor import Cursor, label, readers_of
from lift.rewrites.schedules.stages import each_stage
from lift.rewrites.schedules.storage import is_large
from lift.rewrites.schedules.trials import make_cheapest
from lift.rewrites.strategy import Strategy

_FEWEST_ROWS = 32
"""With fewer in a chunk, writing its sums costs much of what reading the rows once saves."""


@Strategy
def fuse_column_folds(derivation: Derivation) -> Derivation:
    cursor = Cursor(derivation)
    for name in derivation.stages():
        cursor.start(name)
        nest = Nest.of(cursor.term, [GENERATE])
        fold = fold_down_columns(cursor, nest) if nest.loops else None
        if fold and (makers := _makers(cursor, fold)):
            moves = {"together": partial(_in_one_pass, nest=nest, fold=fold, makers=makers)}
            make_cheapest(cursor, label(fold), "one pass", moves, _scheduled, makers)
    return cursor.derivation


def _makers(cursor: Cursor, fold: Call) -> list[str]:
    """The stages with a row for each step that only this stage reads, if any traffic is at stake:
    that of such a stage itself, or of an array that both read. The latest come first."""
    stages, result = unlet(cursor.derivation.function.body)
    group = {var for var, _ in stages if var.name == cursor.stage}
    readers, makers = readers_of(stages), list[Var]()
    read, saved = set(operands(fold)), set[Var]()
    for var, value in reversed(stages):
        is_own = readers[var] and group.issuperset(readers[var]) and var not in result.free
        has_rows = is_call(value, GENERATE) and length_of(value) == size_of(fold.args[0])
        if is_own and has_rows and var in read and not cursor.is_constant(value):
            group.add(var)
            makers.append(var)
            saved |= {var, *read.intersection(operands(value))}
            read.update(operands(value))
    return [var.name for var in makers if any(is_large(each, cursor.machine) for each in saved)]


def _in_one_pass(cursor: Cursor, nest: Nest, fold: Call, makers: list[str]) -> bool:
    known = cursor.derivation.stages()
    share_steps(cursor, nest, fold, _FEWEST_ROWS)
    cursor.stage = next(name for name in cursor.derivation.stages() if name not in known)
    for name in makers:
        reason = "its rows are then folded while they are in the cache"
        cursor.do("compute-at", label(cursor.term), reason, array=name)
    # A stage that is still read elsewhere would be computed twice.
    return set(makers).isdisjoint(cursor.derivation.stages())


def _scheduled(trial: Cursor) -> Derivation:
    return each_stage(schedule_stage)(trial.derivation)
