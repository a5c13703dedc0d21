"""Choosing among moves by trial: each is made on a copy, scheduled, and then estimated."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

from lift.analysis.estimate import estimate
from lift.ir.activity import unwatched
from lift.ir.errors import RewriteError
from lift.ir.terms import Function, let, operands, unlet
from lift.ir.types import byte_size
from lift.rewrites.derivation import Derivation
from lift.rewrites.schedules.cursor import Cursor
from lift.rewrites.schedules.fusion import MAX_STORED_BYTES, stays_bounded

Move = Callable[[Cursor], object]
Moves = Iterable[tuple[str, Move]]
"""Those that are worth an estimate, each with its name for the tuner."""
Rest = Callable[[Cursor], Derivation]
"""Schedules what a move has left."""

AS_IT_IS = "as it is"
_RENT = 1 / 8
"""Memory is a cost too. Temporaries that dwarf the inputs and the result must save this much."""


def make_cheapest(
    cursor: Cursor,
    loop: str,
    what: str,
    moves: Mapping[str, Move],
    rest: Rest,
    also: Collection[str] = (),
) -> str:
    """Make the move with the lowest estimate, unless a search asks for another, and give its name.
    `AS_IT_IS` wins a tie, and does nothing unless it is among the moves.

    Only the cursor's stage is priced, with those in `also` and any that a move splits off. That is
    done at typical sizes, so a move that can't be proved for all of them gives way to the next.
    """
    usual, start = moves.get(AS_IT_IS, lambda _: None), alone(cursor, also)
    others = {name: partial(affordably, move=m) for name, m in moves.items() if name != AS_IT_IS}
    moves = {AS_IT_IS: usual, **others}
    with unwatched():
        trials = {name: start.trial() for name in moves}
        made = [name for name, trial in trials.items() if trial.tries(moves[name])]
        cycles = {name: _price(rest(trials[name])) if made[1:] else 1 for name in made}
    ranked = sorted(cycles, key=cycles.__getitem__) or [AS_IT_IS]
    ratios = {name: each / cycles[ranked[0]] for name, each in cycles.items()}
    for name in cursor.decide(loop, what, ranked[0], ratios.copy), *ranked:
        if cursor.tries(moves[name]):
            return name
    raise RewriteError(f"no move suits the loop {loop}")


def affordably(cursor: Cursor, move: Move) -> bool:
    """Make a move, unless it stores an array that is larger than any near it, and very large."""
    before, near = cursor.derivation, (cursor.term, *operands(cursor.term))
    most = max(MAX_STORED_BYTES, *(byte_size(each.type) for each in near))
    if move(cursor) is False:
        return False
    known = set(before.stages())
    if new := [byte_size(var.type) for var, _ in cursor.stages() if var.name not in known]:
        fits = max(new) <= min(most, cursor.machine.buffer_bytes)
        if not (fits and stays_bounded(before, cursor.derivation)):
            raise RewriteError("it would take too much memory")
        cursor.constants = frozenset(cursor.derivation.constant_stages())
    return True


def alone(cursor: Cursor, also: Collection[str] = ()) -> Cursor:
    """A trial on the cursor's stage and some others as a program of their own, at the sizes that
    the strategy sees. It is quick to rewrite, however large the whole is."""
    trial, whole = cursor.trial(), cursor.derivation
    stages = [stage for stage in cursor.stages() if stage[0].name in (cursor.stage, *also)]
    body = let(stages, stages[-1][0])
    function = Function(whole.function.name, operands(body), body)
    bound = frozenset(var.name for var in cursor.constants.intersection(function.params))
    trial.derivation = Derivation(function, whole.rules, whole.machine, whole.exact, bound)
    return trial


def _price(scheduled: Derivation) -> float:
    """The estimate, and one more, so that even an empty program has a ratio to another."""
    function, machine = scheduled.function, scheduled.machine
    assert machine is not None
    stages, result = unlet(function.body)
    stored = sum(byte_size(var.type) for var, _ in stages if var not in result.free)
    given = sum(byte_size(each.type) for each in (*function.params, result))
    rent = _RENT * stored / (stored + given + 1)
    return estimate(function, machine, scheduled.constants).cycles * (1 + rent) + 1
