"""A tuning run, on a thread of its worker, so that the page can ask how it is going."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from explore.view.questions import Json, Question, as_fault
from explore.view.session import Session
from lift.ir.errors import LiftError
from lift.program import Program

if TYPE_CHECKING:
    from explore.tuning import Tuning
    from explore.tuning.run import Standing
    from explore.tuning.trials import Trial

_MOST_SECONDS = 3600


class Run:
    def __init__(self, tune: Callable[..., Tuning]) -> None:
        self.phase = "setup"
        self.trials: Sequence[Trial] = ()
        self.ending: Json = {}
        threading.Thread(target=self._run, args=[tune], daemon=True).start()

    def _run(self, tune: Callable[..., Tuning]) -> None:
        try:
            found = tune(progress=self._note)
            self.trials = found.trials
            self.ending = {"speedup": found.speedup, "steps": json.loads(found.plan)["steps"]}
        except LiftError as error:
            self.ending = {"error": as_fault(error)}
        except Exception as error:  # Otherwise the page would only see the run go quiet.
            self.ending = {"error": {"message": f"{type(error).__name__}: {error}"}}
        finally:
            self.phase = "done"

    def _note(self, standing: Standing) -> None:
        self.phase, self.trials = standing.phase, standing.trials


def start(session: Session, question: Question) -> Json:
    """To stop it, its lane is stopped. The tuning store keeps what it has measured."""
    from explore.tuning import tune

    if session.tuning and session.tuning.phase != "done":
        raise LiftError("a tuning run is under way", hint="Stop it first.")
    setting, project = question.setting, session.project
    target, device, profile = project.where(setting.target)
    program, instance = Program(session.template(setting.source)), session.with_data(setting)
    session.tuning = Run(
        partial(
            tune,
            program,
            *(instance.arguments.values[name] for name in program.inputs),
            budget=question.number("budget", 1, _MOST_SECONDS),
            target=target,
            device=device,
            profile=profile,
            strategy=project.loader.strategy(),
            exact=project.exact,
        )
    )
    return {}


def progress(session: Session, question: Question) -> Json:
    """The trials after the first `known`."""
    if (run := session.tuning) is None:
        return {"phase": "done", "trials": []}
    # The phase is read first, so that a run that is done comes with all it has.
    answer: Json = {"phase": run.phase}
    answer["trials"] = [
        {
            "status": trial.status,
            "detail": trial.detail,
            "cost": trial.cost,
            "speedup": trial.speedup,
            "choices": {name: str(option) for name, option in trial.choices.items()},
            "steps": json.loads(trial.plan)["steps"],
        }
        for trial in run.trials[question.get("known", int) :]
    ]
    return answer | run.ending
