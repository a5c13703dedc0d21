"""Tuning a large program by its parts, since a trial of the whole takes as long as compiling it.

The whole is timed once, layer by layer. At each seam of the strategy its distinct stages are tuned
apart, with the time shared by what they take. The winners are then put together, and that one
candidate is checked and raced as any other would be.
"""

from __future__ import annotations

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from explore.measuring.cold import Surroundings
from explore.measuring.pool import LostError, Pool
from explore.tuning import finals, parts
from explore.tuning.candidates import Deriver
from explore.tuning.parts import Part
from explore.tuning.records import Choice, Past
from explore.tuning.run import Standing, Stop
from explore.tuning.seams import Follower, Seam, first_seam
from explore.tuning.searches import changes_to
from explore.tuning.session import (
    PartSummary,
    Problem,
    Session,
    Summary,
    pool_for,
    records_of,
    title_of,
    tune_whole,
)
from explore.tuning.settings import Settings
from explore.tuning.shares import next_share
from lift.checking import is_sampled
from lift.ir.errors import DeviceError, LiftError, LiftWarning
from lift.ir.terms import Function, Lam, fingerprint
from lift.ir.types import byte_size
from lift.rewrites.decisions import Option
from lift.rewrites.derivation import Derivation
from lift.rewrites.layers import chief_by_stage
from lift.rewrites.strategy import Strategy, apply, attempt, none
from lift.targets import find_target
from lift.template import strategy_for
from lift.verification import require_verified

_WHOLE_SECONDS = 3600
"""To build the whole. The default may have come from the cache, so its time is no guide."""
_LEAST_FOR_PARTS = 0.5
"""Of the budget, however long the whole takes to compile."""
_FOR_EARLY_SEAMS = 0.4
_TURN_SECONDS, _TURN_TRIALS = 10, 8
"""A shorter visit to a part would go on starting its worker and on its finals."""
_LEAST_SHARE = 0.002
_FINAL_SECONDS = 3


def tune_instance(problem: Problem, settings: Settings) -> Summary:
    """As a whole, unless it is large. The user's own rules are tried only on a whole."""
    began, instance = time.monotonic(), problem.instance
    target, seam = find_target(*problem.where), None
    strategy = strategy_for(problem.strategy, target)
    require_verified(instance.rules)
    settings.report(Standing("setup"))
    if not (target.is_simulated or instance.rules.own):
        seam = first_seam(instance.start(target, problem.exact, problem.bound), strategy, {})
    if seam is None or not parts.is_large(seam.derivation):
        return tune_whole(problem, settings, began)
    patient = replace(settings, time_limit=_WHOLE_SECONDS, memory_limit=None)
    with closing(pool_for(problem, patient, target)) as pool:
        check = not is_sampled(instance.function)
        session = Session(problem, settings, pool, _WHOLE_SECONDS, check)
        if not settings.budget:
            return session.summary(session.records.chosen(), "budget")
        # The winners will take about as long to compile as the default has.
        left = settings.budget - 2 * (time.monotonic() - began) - _FINAL_SECONDS
        seconds = max(left, _LEAST_FOR_PARTS * settings.budget)
        tuner = _Tuner(problem, settings, session.setup.device, _layer_seconds(pool), seconds)
        if seam.derivation.machine != session.setup.machine:
            seam = first_seam(session.deriver.start, strategy, {})  # A cluster's device is another.
        tuner.tune_from(seam)
        choice = _put_together(session, tuner.wishes)
        session.records.choose(choice)
    return replace(session.summary(choice, tuner.stopped), parts=tuner.summaries)


def _layer_seconds(pool: Pool) -> Mapping[str, float]:
    for station in pool.stations():
        try:
            return station.layer_seconds()
        except LostError:
            continue
    raise DeviceError("the cluster has no worker left to time the layers")


def _put_together(session: Session, wishes: Mapping[str, Option]) -> Choice | None:
    incumbent = session.records.chosen()
    if not wishes or (incumbent and incumbent.wishes == wishes):
        return incumbent
    session.settings.report(Standing("joining", tuple(session.run.trials)))
    try:
        candidate = session.deriver.candidate(wishes, Follower)
    except LiftError as error:
        notice = f"the parts' winners can't be put together: {error.message}"
        warnings.warn(notice, LiftWarning, stacklevel=2)
        return incumbent
    _, seconds = finals.allotment(session.setup.cost, 0, bool(incumbent))
    return session.run.challenge(candidate, _WHOLE_SECONDS, seconds + _FINAL_SECONDS)


@dataclass(frozen=True)
class _Entry:
    """A part, with what it takes in the whole and what the store knows of it."""

    part: Part
    layers: tuple[str, ...]
    share: float
    strategy: Strategy
    baseline: str
    past: Past
    changes: int
    """How many single changes its strategy offers."""


class _Tuner:
    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        device: str,
        layer_seconds: Mapping[str, float],
        seconds: float,
    ) -> None:
        self._problem, self._settings, self._device = problem, settings, device
        total = sum(layer_seconds.values()) or 1
        self._shares = {layer: own / total for layer, own in layer_seconds.items()}
        self._deadline = time.monotonic() + seconds
        self._trials = math.inf if settings.trials is None else settings.trials
        self._stops: set[Stop] = set()
        self.wishes: dict[str, Option] = {}
        self.summaries: list[PartSummary] = []

    @property
    def stopped(self) -> Stop:
        if self._trials <= 0:
            return "trials"
        return "exhausted" if self._stops <= {"exhausted"} else "budget"

    def tune_from(self, seam: Seam | None) -> None:
        while seam:
            is_early = seam.has_another
            self._tune_all(self._entries(seam, is_early), is_early)
            seam = seam.following(self.wishes) if is_early else None

    def _entries(self, seam: Seam, is_early: bool) -> list[_Entry]:
        """A layer's time is divided among its stages by their work."""
        derivation, problem = seam.derivation, self._problem
        names = defaultdict(str, chief_by_stage(derivation, problem.instance.function.written))
        work = defaultdict[str, float](float)
        for stage in parts.running_stages(derivation):
            work[names[stage[0].name]] += parts.work_of([stage])
        entries = []
        for part in parts.cut(derivation, "group" if is_early else "stage", is_early):
            stages = [(names[s[0].name], s) for copy in part.copies for s in copy.stages]
            share = sum(self._shares.get(n, 0) * parts.work_of([s]) / work[n] for n, s in stages)
            if share >= _LEAST_SHARE and (opened := part.opened(is_run=False)):
                instance = opened[1]
                start = replace(derivation, function=instance.function, constants=part.bound)
                start = replace(start, steps=(), notes=())
                strategy = _as_it_was_cut(part.function, start) >> seam.onward
                root = Deriver(start, strategy, ()).candidate({})
                own_problem = Problem(*opened, part.bound, problem.where, strategy, problem.exact)
                own = tuple(dict.fromkeys(names[c.stages[-1][0].name] for c in part.copies))
                past = records_of(own_problem, self._device, root.plan).past()
                changes = len(changes_to(root))
                entries.append(_Entry(part, own, share, strategy, root.plan, past, changes))
        return [entry for entry in entries if entry.changes]

    def _tune_all(self, entries: Sequence[_Entry], is_early: bool) -> None:
        """What one part leaves unused goes to those after it."""
        portion, now = _FOR_EARLY_SEAMS if is_early else 1, time.monotonic()
        deadline = now + portion * (self._deadline - now)
        trials = self._trials if self._trials == math.inf else math.ceil(portion * self._trials)
        waiting = [e for e in entries if not (is_early and e.past.is_settled(e.changes))]
        found = {id(entry): (entry.past.choice, 0) for entry in entries}
        while waiting and trials > 0 and (left := deadline - time.monotonic()) > 0:
            turns = round(min(left / _TURN_SECONDS, trials / 2))
            if not turns and len(waiting) < len(entries) and left < _TURN_SECONDS / 2:
                break
            claims = [(entry.share, entry.past.trials / _TURN_TRIALS) for entry in waiting]
            k, fraction = next_share(claims, max(1, turns))
            entry, budget = waiting.pop(k), fraction * left
            if is_early:
                # It has few candidates, and should get through them all.
                budget, most = min(left, 2 * _TURN_SECONDS), trials
            else:
                most = trials if trials == math.inf else math.ceil(fraction * trials)
            summary = self._tune(entry, budget, most)
            found[id(entry)] = summary.choice, summary.measured
            trials, self._trials = trials - summary.measured, self._trials - summary.measured
            self._stops.add(summary.stopped)
        self._stops.update(["budget"] if waiting else [])
        for entry in entries:
            self._take(entry, *found[id(entry)])

    def _tune(self, entry: _Entry, budget: float, most: float) -> Summary:
        part, whole, opened = entry.part, self._problem, entry.part.opened(is_run=True)
        assert opened is not None
        passing = sum(byte_size(param.type) for param in whole.instance.function.params)
        problem = Problem(
            *opened,
            part.bound,
            whole.where,
            entry.strategy,
            whole.exact,
            entry.baseline,
            Surroundings(passing, part.fresh),
        )
        title = title_of(entry.layers)

        def report(standing: Standing) -> None:
            self._settings.report(Standing("search", part=title, of_part=standing))

        trials = None if most == math.inf else int(most)
        settings = replace(self._settings, budget=budget, trials=trials, progress=report)
        return tune_whole(problem, settings, time.monotonic())

    def _take(self, entry: _Entry, choice: Choice | None, measured: int) -> None:
        copies = entry.part.copies
        for copy in copies if choice else ():
            self.wishes |= copy.wishes(choice.wishes if choice else {})
        wishes = copies[0].wishes(choice.wishes) if choice else {}
        speedup = choice.speedup if choice else 1.0
        self.summaries.append(
            PartSummary(entry.layers, entry.share, measured, entry.past.trials, speedup, wishes)
        )


def _as_it_was_cut(function: Function, start: Derivation) -> Strategy:
    """Read from source, its indices are unproved. `index-form` proves them, but undoes a split."""
    indexed = attempt(apply("index-form"))
    shapes = (fingerprint(Lam(f.params, f.body)) for f in (function, indexed(start).function))
    return indexed if len(set(shapes)) == 1 else none
