"""The measured cost of a step: built, checked against the default's result, and only then timed."""

from __future__ import annotations

from functools import lru_cache

from explore.measuring.bench import Bench, Job
from explore.view.questions import Json, Question, Setting
from explore.view.session import Session
from lift.ir.errors import LiftError
from lift.rewrites.plans import write_plan

_CHECK_SECONDS = 20


def measure(session: Session, question: Question) -> Json:
    """`cost` is in seconds, or in cycles if it is `simulated`. `ratio` is to the default's."""
    opened, reached = session.reach(question)
    bench, plan = _bench(session, question.setting), write_plan(reached.derivation.steps)
    outcome = bench.load(plan)
    if outcome.status == "wrong":
        raise LiftError(f"its result is wrong: {outcome.detail}", hint="Suspect your own rules.")
    if outcome.status != "ok":
        raise LiftError(outcome.detail)
    outcome = bench.trial(plan)
    return {"cost": outcome.cost, "ratio": outcome.ratio, "simulated": opened.target.is_simulated}


@lru_cache(maxsize=1)
def _bench(session: Session, setting: Setting) -> Bench:
    values, project = session.with_data(setting).arguments.values, session.project
    where = project.where(setting.target)
    bench = Bench(Job(session.template(setting.source), values, frozenset(), where, project.exact))
    if (outcome := bench.check_default(_CHECK_SECONDS)).status == "wrong":
        raise LiftError(f"the default's result is wrong: {outcome.detail}")
    return bench
