"""Choosing among moves by trial: each is made on a copy, scheduled, and then estimated."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from lift.analysis.estimate import estimate
from lift.ir.terms import Function, let, operands, unlet
from lift.rewrites.derivation import Derivation
from lift.rewrites.schedules.cursor import Cursor

Move = Callable[[Cursor], object]
Rest = Callable[[Cursor], Derivation]
"""Schedules what a move has left."""

AS_IT_IS = "as it is"


def cheapest_move(
    cursor: Cursor,
    loop: str,
    what: str,
    moves: Mapping[str, Move],
    rest: Rest,
    also: Collection[str] = (),
) -> Move:
    """The move with the lowest estimate, unless a search asks for another. `AS_IT_IS` wins a tie,
    and does nothing unless it is among the moves.

    Only the cursor's stage is priced, with those in `also` and any that a move splits off.
    """
    moves = {AS_IT_IS: lambda _: None, **moves}
    others = set(cursor.derivation.stages()) - {cursor.stage, *also}
    trials = {name: cursor.trial() for name in moves}
    made = [name for name, trial in trials.items() if trial.tries(moves[name])]
    if len(made) < 2:
        return moves[made[0] if made else AS_IT_IS]
    cycles = {}
    for name in made:
        trials[name].derivation = without_stages(trials[name].derivation, others)
        cycles[name] = cycles_of(rest(trials[name]))
    best = min(cycles, key=cycles.__getitem__)
    ratios = {name: each / cycles[best] for name, each in cycles.items()}
    return moves[cursor.decide(loop, what, best, ratios.copy)]


def cycles_of(scheduled: Derivation) -> float:
    """The estimate, and one more, so that even an empty program has a ratio to another."""
    assert scheduled.machine is not None
    return estimate(scheduled.function, scheduled.machine, scheduled.constants).cycles + 1


def without_stages(whole: Derivation, others: Collection[str]) -> Derivation:
    """The remaining stages as a program of their own, at the sizes that the strategy sees."""
    stages = [stage for stage in unlet(whole.function.body)[0] if stage[0].name not in others]
    body = let(stages, stages[-1][0])
    function = Function(whole.function.name, operands(body), body)
    bound = frozenset(var.name for var in whole.constant_stages().intersection(function.params))
    return Derivation(function, whole.rules, whole.machine, whole.exact, bound)
