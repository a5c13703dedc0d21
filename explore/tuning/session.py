"""Tuning one instance of a program, from opening a device to storing the winner."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from explore.measuring.bench import Job, Setup
from explore.measuring.cluster import ClusterPool
from explore.measuring.pool import LocalPool, LostError, Pool
from explore.measuring.reference import telling
from explore.measuring.station import Limits
from explore.measuring.worker import WorkerError
from explore.tuning import finals
from explore.tuning.candidates import Deriver
from explore.tuning.records import Choice, Records, Shapes
from explore.tuning.run import Run, Standing, Stop
from explore.tuning.settings import Settings
from explore.tuning.trials import Trial
from lift.inputs import host_copy
from lift.ir.errors import DeviceError, LiftError
from lift.ir.patterns import WHILE
from lift.ir.primitives import is_call
from lift.ir.terms import Call, Term, walk
from lift.ir.types import leaves
from lift.rewrites.plans import marked_as_tuned
from lift.targets import find_target
from lift.template import Instance, Template, strategy_for
from lift.verification import require_verified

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

    @property
    def plan(self) -> str:
        """Marked as tuned, so that the default takes its place wherever it doesn't apply."""
        return marked_as_tuned(
            self.choice.plan if self.choice else self.setup.plan, self.setup.device
        )


def tune_instance(problem: Problem, settings: Settings) -> Summary:
    deadline, instance = time.monotonic() + settings.budget, problem.instance
    target = find_target(*problem.where)
    strategy = strategy_for(problem.strategy, target)
    require_verified(instance.rules)
    report = settings.progress or (lambda _: None)
    report(Standing("setup"))
    # A description is sent along, since a cluster's machines may not have its file.
    where = (target, None, None) if target.is_simulated else problem.where
    with closing(_pool(replace(problem, where=where), settings, not target.is_simulated)) as pool:
        setup, is_checked = _open(pool, settings.budget)
        task = instance.task(setup.device, problem.exact, problem.bound)
        records = Records(task, instance.function.name, _shapes(instance), setup.plan)
        start = replace(instance.start(target, problem.exact, problem.bound), machine=setup.machine)
        deriver = Deriver(start, strategy, list(instance.rules.own))
        run = Run(pool, setup, records, deriver, settings.new_search(), report)
        most = math.inf if settings.trials is None else settings.trials
        if target.is_simulated:
            stopped, choice = run.search(deadline, most), run.fewest_cycles()
        else:
            count, kept_back = finals.allotment(setup.cost, settings.budget, bool(records.chosen()))
            stopped, left = run.search(deadline - kept_back, most), deadline - time.monotonic()
            is_due = run.measured or left >= kept_back / 2
            choice = run.hold_finals(count, min(kept_back, left)) if is_due else records.chosen()
        records.choose(choice)
    return Summary(
        setup,
        target.is_simulated,
        is_checked,
        choice,
        run.trials,
        run.measured,
        stopped,
        records.is_kept,
    )


def _pool(problem: Problem, settings: Settings, is_timed: bool) -> Pool:
    values = {name: host_copy(value) for name, value in problem.instance.arguments.values.items()}
    body = problem.instance.function.body
    if not _has_while(body):
        values = telling(values, integers=not body.has_written_index)
    job = Job(problem.template, values, frozenset(problem.bound), problem.where, problem.exact)
    limits = Limits(settings.time_limit, settings.memory_limit)
    if settings.cluster is None:
        return LocalPool(job, limits, is_timed)
    return ClusterPool(settings.cluster, job, limits, is_timed)


def _has_while(term: Term) -> bool:
    """On other inputs than the user's, it might never end."""
    calls = (node for node in walk(term) if isinstance(node, Call))
    return any(
        is_call(call, WHILE) or (call.op.definition and _has_while(call.op.definition))
        for call in calls
    )


def _open(pool: Pool, budget: float) -> tuple[Setup, bool]:
    """Build the default on the first station that lasts, and check it against the interpreter."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while (stations := pool.stations()) or time.monotonic() < deadline:
        if not stations:
            time.sleep(_POLL_SECONDS)
            continue
        try:
            setup = stations[0].open(max(budget, _LEAST_SETUP_SECONDS))
            check = stations[0].check_default(max(_CHECK_SHARE * budget, _LEAST_CHECK_SECONDS))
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
