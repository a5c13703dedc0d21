"""From overrides to a candidate's plan, and what became of the candidate when it was measured.

A candidate is made by running the strategy again with some of its decisions overridden. For a large
program, the strategy can also be run from one stage boundary to the next.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from explore.measuring.bench import Outcome, Status
from explore.moves import Move, moves
from lift.analysis.estimate import estimate
from lift.process.guard import guarded, uncollected
from lift.rewrites.decisions import Decision, Option, Options, OptionT, Overrides
from lift.rewrites.derivation import Derivation
from lift.rewrites.plans import write_plan
from lift.rewrites.schedules.stages import BoundaryDecider, has_stage_boundary, stagewise
from lift.rewrites.strategy import Strategy

_MAX_REWRITES, _MAX_OFFERED = 4, 24
_NONE = "none"


@dataclass(frozen=True)
class Candidate:
    plan: str
    decisions: Mapping[str, Decision]
    """All that the strategy came upon on its way there."""
    leading: Sequence[str] = field(default=(), compare=False)
    """Those of its early stage boundaries, such as an algorithm, which settle the others."""
    cycles: float = field(default=0, compare=False)
    """By the cost model. 0 on an accelerator, whose strategy ranks the options more finely."""

    @property
    def overrides(self) -> dict[str, Option]:
        """Where it differs from what the strategy would have done."""
        return {name: d.taken for name, d in self.decisions.items() if d.taken != d.default}


@dataclass(frozen=True)
class Trial:
    candidate: Candidate = field(repr=False)
    _outcome: Outcome

    @property
    def status(self) -> Status:
        return self._outcome.status

    @property
    def detail(self) -> str:
        """Why it failed."""
        return self._outcome.detail

    @property
    def cost(self) -> float | None:
        """Seconds, or cycles on an accelerator. None unless its result was right."""
        return self._outcome.cost

    @property
    def speedup(self) -> float:
        """Over the default, which was timed in turns with it. 0 unless its result was right."""
        return 1 / self._outcome.ratio if self._outcome.ratio else 0.0

    @property
    def plan(self) -> str:
        return self.candidate.plan

    @property
    def choices(self) -> dict[str, Option]:
        return self.candidate.overrides


def fastest(trials: Iterable[Trial]) -> list[Trial]:
    """Those that were right, best first."""
    return sorted((trial for trial in trials if trial.speedup), key=lambda trial: -trial.speedup)


class Lister(BoundaryDecider):
    """Also notes which decisions are made at a stage boundary before the last."""

    def __init__(self, overrides: Overrides) -> None:
        super().__init__(overrides)
        self.leading: list[str] = []

    def cross(self, derivation: Derivation, step: Strategy, rest: Strategy) -> Derivation:
        count, derivation = len(self.decisions), step(derivation)
        self.leading += list(self.decisions)[count:] if has_stage_boundary(rest) else []
        return derivation


class Follower(Lister):
    """Lists only the options that its overrides need. In a large program, all would take long."""

    def decide(self, name: str, default: OptionT, offer: Options[OptionT], share: float) -> OptionT:
        return super().decide(name, default, offer, share) if name in self._overrides else default


@dataclass(frozen=True)
class Deriver:
    start: Derivation
    strategy: Strategy
    own_rules: Collection[str]
    decider: type[Lister] = Lister

    @guarded
    @uncollected
    def candidate(self, overrides: Overrides) -> Candidate:
        """A combination of overrides that some rule refuses is a `LiftError`."""
        decider = self.decider(overrides)
        derivation = self.strategy(self._rewritten(replace(self.start, decider=decider)))
        function, machine = derivation.function, derivation.machine
        cycles = (
            estimate(function, machine, derivation.constants, is_final=True).cycles
            if machine
            else 0
        )
        return Candidate(write_plan(derivation.steps), decider.decisions, decider.leading, cycles)

    def _rewritten(self, derivation: Derivation) -> Derivation:
        for number in range(1, _MAX_REWRITES + 1 if self.own_rules else 0):
            offers = self._offers(derivation)
            if (chosen := derivation.decide(f"rewrite {number}", _NONE, offers.keys)) == _NONE:
                break
            derivation = offers[chosen]
        return derivation

    def _offers(self, derivation: Derivation) -> dict[str, Derivation]:
        """A rule may be written for patterns or for loops, so it is tried on both forms."""
        forms = {"": derivation, "index-form, ": Move("index-form").attempt(derivation)}
        return {
            f"{prefix}{move}": after
            for prefix, form in forms.items()
            for rule in (self.own_rules if form else ())
            for move, after in itertools.islice(moves(form or derivation, [rule]), _MAX_OFFERED)
        }


@guarded
@uncollected
def has_users_decisions(start: Derivation, strategy: Strategy) -> bool:
    decider = Follower({})
    strategy(replace(start, decider=decider))
    return decider.is_asked_by_user


@dataclass(frozen=True)
class StageBoundary:
    derivation: Derivation
    """As far as the strategy had come."""
    step: Strategy
    rest: Strategy

    @property
    def has_another(self) -> bool:
        return has_stage_boundary(self.rest)

    @property
    def onward(self) -> Strategy:
        """To the end, with only this step's decisions open to a search."""
        rest = Strategy(lambda reached: self.rest(replace(reached, decider=None)))
        return stagewise(self.step) >> (stagewise(rest) if self.has_another else rest)

    def following(self, overrides: Overrides) -> StageBoundary | None:
        if not self.has_another:
            return None
        return first_boundary(self.derivation, self.step >> self.rest, overrides)


class _ReachedError(BaseException):
    """No handler in a strategy takes it for a failure."""

    def __init__(self, boundary: StageBoundary) -> None:
        self.boundary = boundary


class _Scout(Follower):
    def cross(self, derivation: Derivation, step: Strategy, rest: Strategy) -> Derivation:
        raise _ReachedError(StageBoundary(replace(derivation, decider=None), step, rest))


@guarded
@uncollected
def first_boundary(
    start: Derivation, strategy: Strategy, overrides: Overrides
) -> StageBoundary | None:
    try:
        strategy(replace(start, decider=_Scout(overrides)))
    except _ReachedError as reached:
        return reached.boundary
    return None
