"""What verification says of a rule."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import indent
from typing import Literal

Status = Literal["proved", "tested", "refuted", "untested"]

_SHOWN = 400
"""The most characters of one value or program that a message shows."""


@dataclass(frozen=True)
class Side:
    """One side of a rule, as a counterexample makes it."""

    program: str
    type: str | None = None
    result: str | None = None
    error: str | None = None
    """Why it has no result."""

    def lines(self, label: str) -> list[str]:
        outcome = (
            f"fails: {self.error}"
            if self.result is None
            else f"gives {_shortened(self.result)}, of type {self.type}"
        )
        return [f"{label:<6} {_shortened(self.program)}", f"{'':<6} {outcome}"]


@dataclass(frozen=True)
class Counterexample:
    fault: str
    sizes: Mapping[str, int]
    bindings: Mapping[str, str]
    """The inputs, functions and parameters, as source text."""
    left: Side
    right: Side
    hint: str = ""

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes.items())
        lines = [
            *[sizes] * bool(sizes),
            *(f"{name} = {_shortened(text)}" for name, text in self.bindings.items()),
            *self.left.lines("left"),
            *self.right.lines("right"),
            *[self.hint] * bool(self.hint),
        ]
        return "\n  ".join([f"counterexample: {self.fault}", *lines])


@dataclass(frozen=True)
class Verdict:
    name: str
    status: Status
    cases: int
    """How many times the rule was applied and both sides were run."""
    reason: str
    """What a proof covers, why there is none, or why the rule never applied."""
    counterexample: Counterexample | None = None
    programs: tuple[str, ...] = ()
    """For a rule in Python, the generic programs that its proof covers."""

    @property
    def passed(self) -> bool:
        return self.status in ("proved", "tested")

    def __str__(self) -> str:
        cases = f"{self.cases:,} case{'s' * (self.cases != 1)}"
        return {
            "proved": f"proved {self.reason}; also run on {cases}",
            "tested": f"tested on {cases}; no proof: {self.reason}",
            "refuted": f"refuted\n{indent(str(self.counterexample), '  ')}",
            "untested": f"untested: {self.reason}",
        }[self.status]


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN // 2]} ... {text[-_SHOWN // 2 :]}"
