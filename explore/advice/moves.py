"""A move is a few rules that mend one fault of one loop."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from explore.advice.sites import Place, places
from explore.advice.verdicts import Fault
from lift.ir.errors import RewriteError
from lift.ir.machine import Machine
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rule import fresh_name

_MOST_TRIES = 8


class Attempt:
    """A move in progress at one place. If it raises a `RewriteError`, nothing of it is kept."""

    def __init__(self, derivation: Derivation, place: Place, faults: frozenset[Fault]) -> None:
        assert derivation.machine is not None
        self.derivation, self.place, self.faults = derivation, place, faults
        self.machine: Machine = derivation.machine

    def do(self, rule: str, loop: str | None = None, /, **parameters: Any) -> None:
        self.derivation = self.derivation.apply(rule, Site(self.place.stage, loop), parameters)

    def split(self, loop: str, by: int, role: str) -> str:
        """Gives the outer loop's name."""
        derivation = self.derivation
        taken = {*derivation.function.body.names, *(p.name for p in derivation.function.params)}
        outer = fresh_name(f"{loop}_{role}", taken | {*derivation.stages()})
        self.do("split", loop, by=by, outer=outer)
        return outer

    def require(self, condition: object) -> None:
        if not condition:
            raise RewriteError("it wouldn't help here")


@dataclass(frozen=True)
class Move:
    aim: str
    mends: frozenset[Fault]
    kinds: tuple[object, ...]
    """Of the calls that it may start from."""
    run: Callable[[Attempt], None]


def move(mends: set[Fault], *kinds: object) -> Callable[[Callable[[Attempt], None]], Move]:
    """Define a move by a function, whose docstring is its aim."""

    def define(run: Callable[[Attempt], None]) -> Move:
        aim = (run.__doc__ or run.__name__).rstrip(".")
        return Move(aim[0].lower() + aim[1:], frozenset(mends), kinds, run)

    return define


class Mover:
    """Makes moves in a stage, and in the stages that they split off from it."""

    def __init__(self, stages: set[str], faults: frozenset[Fault]) -> None:
        self._stages, self._faults = stages, faults

    def make(self, move: Move, start: Derivation) -> Derivation | None:
        """Wherever it helps; None if that is nowhere."""
        derivation = start
        for _ in range(_MOST_TRIES):
            if (following := self._once(move, derivation)) is None:
                break
            self._stages |= set(following.stages()) - set(derivation.stages())
            derivation = following
        return None if derivation is start else derivation

    def _once(self, move: Move, derivation: Derivation) -> Derivation | None:
        for place in places(derivation, self._stages, *move.kinds):
            attempt = Attempt(derivation, place, self._faults)
            with suppress(RewriteError):
                move.run(attempt)
                return attempt.derivation
        return None
