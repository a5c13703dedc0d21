"""A lane is a worker that answers one question at a time. Slow work has lanes of its own."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial

from explore.measuring.worker import Worker, WorkerError
from explore.view.project import Project
from explore.view.questions import Json, Question
from explore.view.session import Session
from lift.ir.errors import LiftError
from lift.runtime.host import host_machine

Answer = Callable[[Session, Question], Json]

_RETRY_SECONDS = 0.02


class StoppedError(LiftError):
    def __init__(self) -> None:
        super().__init__("it was stopped")


class Lane:
    def __init__(self, project: Project) -> None:
        self._worker = Worker(partial(Session, project), host_machine().memory_bytes // 2)
        self._turn = threading.Lock()
        self._stops = 0
        self._serving: int | None = None
        """How many stops came before the question at hand."""

    def ask(self, seconds: float, answer: Answer, body: bytes) -> Json:
        stops = self._stops
        with self._turn:
            self._serving = stops
            try:
                if stops == self._stops:
                    return self._worker.call(seconds, _answered, answer, body)
            except WorkerError as error:
                if stops == self._stops:
                    hint = "Nothing else is lost, and the explorer goes on."
                    raise LiftError(f"that work was given up: {error}", hint=hint) from None
            finally:
                self._serving = None
        raise StoppedError

    def kill(self) -> None:
        """End the question at hand and those that wait. The next one starts a new process."""
        self._stops += 1
        self._worker.close()

    def stop(self) -> None:
        """`kill`, and wait until that has worked."""
        self.kill()
        stops = self._stops
        # Its process may have been just about to start, and then that kill came too early.
        while (serving := self._serving) is not None and serving < stops:
            self._worker.close()
            time.sleep(_RETRY_SECONDS)


def _answered(session: Session, answer: Answer, body: bytes) -> Json:
    """Even the JSON is read in the worker, since a deep enough nest overflows the stack."""
    return answer(session, Question.parse(body))
