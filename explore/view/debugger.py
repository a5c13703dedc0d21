"""The stream debugger: one stream in its worker, which the page steps and looks into."""

from __future__ import annotations

from dataclasses import asdict
from itertools import islice
from typing import Any

from explore.view.fields import fields_of
from explore.view.pictures import picture
from explore.view.questions import Json, Question, Setting, as_fault
from explore.view.session import Session
from lift.ir.errors import LiftError
from lift.ir.types import flatten
from lift.streaming.engine import Options

_THUMBNAIL, _ENLARGED = 256, 1024
_MOST_STEPS = 1000
_MOST_PARTS = 6
"""Of a tuple, only so many are shown."""


class Debugger:
    def __init__(self, session: Session, setting: Setting) -> None:
        project, target = session.project, session.target(setting.target)
        self.setting = setting
        self._cast = project.loader.cast(session.template(setting.source), dict(setting.sizes))
        options = Options(lambda _: target, project.loader.strategy(), project.exact)
        self._stream = self._cast.stream(options)
        self._given = self._cast.instance.arguments.values
        first = {name: self._given[name] for name in self._stream.inputs}
        self._transition = self._stream._prepare(first)[0]
        self._fields = fields_of(self._transition)
        self.reset()

    def reset(self) -> None:
        self._stream.reset()
        self._steps, self._has_ended = self._cast.steps(), False
        self._read: dict[str, Any] = {**self._given}
        self._outputs: tuple[Any, ...] = ()

    def advance(self, count: int) -> None:
        """A frame that fails is passed over, and the state stays as it was."""
        stream, taken = self._stream, 0
        for frames in islice(self._steps, count):
            state, outputs = stream.state, stream.step(**frames)
            self._outputs = (outputs,) if len(self._transition.roles.outputs) == 1 else outputs
            self._read, taken = {**self._given, **frames, **state}, taken + 1
        self._has_ended = taken < count

    def shown(self, selected: int | None) -> Json:
        stream, outputs = self._stream, iter(self._outputs)
        answer = []
        for position, field in enumerate(self._fields):
            if field.kind in ("input", "constant", "state"):
                value = self._read[field.name]
            elif not stream.steps:
                value = ()
            elif field.kind == "output":
                value = next(outputs)
            else:
                value = (stream.state if field.kind == "next" else stream.probes)[field.name]
            side = _ENLARGED if position == selected else _THUMBNAIL
            pictures = [picture(part, side) for part in flatten(value)[:_MOST_PARTS]]
            answer.append(asdict(field) | {"pictures": pictures})
        kernels = self._transition.compilation.built.stats.kernels
        return {
            "fields": answer,
            "steps": stream.steps,
            "ended": self._has_ended,
            "kernels": kernels,
        }


def advance(session: Session, question: Question) -> Json:
    """Take `count` steps, perhaps after a `reset`, and show every field."""
    count, selected = question.number("count", 0, _MOST_STEPS), question.optional("selected", int)
    if session.debugger is None or session.debugger.setting != question.setting:
        session.debugger = None
        session.debugger = Debugger(session, question.setting)
    debugger, fault = session.debugger, None
    if question.optional("reset", bool):
        debugger.reset()
    try:
        if count:
            debugger.advance(count)
    except LiftError as error:
        fault = as_fault(error)
    return debugger.shown(selected) | {"error": fault}
