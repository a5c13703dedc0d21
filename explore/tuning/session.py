"""Tuning one instance of a program, from opening a device to storing the winner."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from explore.measuring.bench import Job, Outcome, Setup
from explore.measuring.cluster import ClusterPool
from explore.measuring.cold import Surroundings
from explore.measuring.pool import LocalPool, LostError, Pool
from explore.measuring.reference import telling
from explore.measuring.station import Limits
from explore.measuring.worker import WorkerError
from explore.tuning import finals
from explore.tuning.candidates import Deriver
from explore.tuning.records import Choice, Records, Shapes
from explore.tuning.run import Run, Stop
from explore.tuning.settings import Settings
from explore.tuning.trials import Trial
from lift.inputs import first_on_device, host_copy
from lift.ir.errors import DeviceError, LiftError
from lift.ir.patterns import WHILE
from lift.ir.primitives import is_call
from lift.ir.terms import Call, Term, walk
from lift.ir.types import leaves
from lift.rewrites.decisions import Wishes
from lift.rewrites.plans import marked_as_tuned
from lift.targets import Target, find_target
from lift.template import Instance, Template, strategy_for

_LEAST_SETUP_SECONDS = 120
"""The default must be built whatever the budget is."""
_CHECK_SHARE, _LEAST_CHECK_SECONDS = 0.1, 1.0
_WAIT_SECONDS, _POLL_SECONDS = 10, 0.5


@dataclass(frozen=True)
class Problem:
    template: Template
    instance: Instance
    bound: Collection[str]
    where: tuple[object, object, object]
    strategy: object
    exact: bool
    baseline: str | None = None
    """For a part of a large program, the plan that it has there by default."""
    surroundings: Surroundings | None = None


@dataclass(frozen=True)
class PartSummary:
    layers: Sequence[str]
    """Those that it occurs in."""
    share: float
    """Of the default's time, for all its copies."""
    measured: int
    earlier: int
    """The trials of this run, and of earlier ones."""
    speedup: float
    wishes: Wishes
    """In the names of its first copy."""

    @property
    def title(self) -> str:
        return title_of(self.layers)


def title_of(layers: Sequence[str]) -> str:
    return layers[0] + f" and {len(layers) - 1} like it" * (len(layers) > 1)


@dataclass(frozen=True)
class Summary:
    setup: Setup
    is_simulated: bool
    is_checked: bool
    """Whether the interpreter had the time to vouch for the default."""
    choice: Choice | None
    trials: Sequence[Trial]
    measured: int
    stopped: Stop
    is_stored: bool
    parts: Sequence[PartSummary] | None = None
    """Of a program that was tuned by its parts."""

    @property
    def plan(self) -> str:
        """Marked as tuned, so that the default takes its place wherever it doesn't apply."""
        return marked_as_tuned(
            self.choice.plan if self.choice else self.setup.plan, self.setup.device
        )


class Session:
    """A problem whose default is built on a pool's first station, with its rows in the store."""

    def __init__(
        self, problem: Problem, settings: Settings, pool: Pool, seconds: float, check: bool = True
    ) -> None:
        """The default may take `seconds` to build. With `check`, the interpreter is tried on it."""
        instance, self._target = problem.instance, find_target(*problem.where)
        self.settings = settings
        checking = max(_CHECK_SHARE * settings.budget, _LEAST_CHECK_SECONDS) if check else 0
        self.setup, self._is_checked = _open(pool, seconds, checking)
        self.records = records_of(problem, self.setup.device, self.setup.plan)
        start = instance.start(self._target, problem.exact, problem.bound)
        strategy = strategy_for(problem.strategy, self._target)
        start = replace(start, machine=self.setup.machine)
        self.deriver = Deriver(start, strategy, list(instance.rules.own))
        search = settings.new_search()
        self.run = Run(pool, self.setup, self.records, self.deriver, search, settings.report)

    def summary(self, choice: Choice | None, stopped: Stop) -> Summary:
        return Summary(
            self.setup,
            self._target.is_simulated,
            self._is_checked,
            choice,
            self.run.trials,
            self.run.measured,
            stopped,
            self.records.is_kept,
        )


def tune_whole(problem: Problem, settings: Settings, began: float) -> Summary:
    """Search all of a program's decisions together."""
    deadline, target = began + settings.budget, find_target(*problem.where)
    with closing(pool_for(problem, settings, target)) as pool:
        session = Session(problem, settings, pool, max(settings.budget, _LEAST_SETUP_SECONDS))
        run, records = session.run, session.records
        most = math.inf if settings.trials is None else settings.trials
        if target.is_simulated:
            stopped, choice = run.search(deadline, most), run.fewest_cycles()
        else:
            cost = session.setup.cost
            count, kept_back = finals.allotment(cost, settings.budget, bool(records.chosen()))
            stopped, left = run.search(deadline - kept_back, most), deadline - time.monotonic()
            is_due = run.measured or left >= kept_back / 2
            choice = run.hold_finals(count, min(kept_back, left)) if is_due else records.chosen()
        records.choose(choice)
    return session.summary(choice, stopped)


def records_of(problem: Problem, device: str, baseline: str) -> Records:
    instance = problem.instance
    task = instance.task(device, problem.exact, problem.bound)
    return Records(task, instance.function.name, _shapes(instance), baseline)


def pool_for(problem: Problem, settings: Settings, target: Target[Any]) -> Pool:
    values = {
        name: host_copy(value) if first_on_device([value]) else value
        for name, value in problem.instance.arguments.values.items()
    }
    body = problem.instance.function.body
    if not _has_while(body):
        values = telling(values, integers=not body.has_written_index)
    # A description is sent along, since a cluster's machines may not have its file.
    where = (target, None, None) if target.is_simulated else problem.where
    job = Job(
        problem.template,
        values,
        frozenset(problem.bound),
        where,
        problem.exact,
        problem.baseline,
        problem.surroundings,
    )
    limits = Limits(settings.time_limit, settings.memory_limit)
    if settings.cluster is None:
        return LocalPool(job, limits, not target.is_simulated)
    return ClusterPool(settings.cluster, job, limits, not target.is_simulated)


def _has_while(term: Term) -> bool:
    """On other inputs than the user's, it might never end."""
    calls = (node for node in walk(term) if isinstance(node, Call))
    return any(
        is_call(call, WHILE) or (call.op.definition and _has_while(call.op.definition))
        for call in calls
    )


def _open(pool: Pool, seconds: float, checking: float) -> tuple[Setup, bool]:
    """Build the default on the first station that lasts, and check it against the interpreter."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while (stations := pool.stations()) or time.monotonic() < deadline:
        if not stations:
            time.sleep(_POLL_SECONDS)
            continue
        try:
            setup = stations[0].open(seconds)
            check = stations[0].check_default(checking) if checking else Outcome("timeout")
        except LostError:
            continue
        except WorkerError as error:
            raise DeviceError(f"the default schedule can't be measured: {error.message}") from None
        if check.status == "wrong":
            hint = "This is a bug in the compiler. `lift run --check` shows it too."
            raise LiftError(f"WRONG RESULT from the default schedule: {check.detail}", hint=hint)
        return setup, check.status == "ok"
    raise DeviceError("the cluster has no worker that can measure", hint="Each needs this Lift.")


def _shapes(instance: Instance) -> Shapes:
    """An input that gives a size counts as a length."""
    lengths = {
        p.name: [n for shape, _ in leaves(p.type) for n in shape] for p in instance.function.params
    }
    return lengths | {name: [abs(value)] for name, value in instance.arguments.fixed.items()}
