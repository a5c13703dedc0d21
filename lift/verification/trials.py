"""One application of a rule, and what running both of its sides shows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lift.compare import tolerance
from lift.ir.errors import LiftError, RewriteError
from lift.ir.terms import Function
from lift.ir.types import flatten
from lift.rewrites.rule import Rule
from lift.verification.running import run
from lift.verification.values import source
from lift.verification.verdicts import Counterexample, Side

_SLACK = 16
"""How many times the left side's rounds the right side may take."""
ROUNDING = tolerance(np.float32)


@dataclass(frozen=True)
class Trial:
    before: Function
    after: Function | str
    """What the rule gave; or, if it has no right side here, why not."""
    allowed: float | None = None
    """If the rule may change rounding, how far floats may move, as a part of the largest."""
    converts: bool = False
    """Whether it changes number formats, so that the operands themselves move by that much."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    bindings: Mapping[str, str] = field(default_factory=dict)
    fault: str = ""
    """What is wrong whatever the inputs are."""
    hint: str = ""
    right_text: str = ""
    """How the right side is written, for when there is no term to print."""
    rounds: int = 16
    """The most that a `While` or an `Iterate` on the left may take."""
    moderate: float = 1e12
    """The bound on results that are compared within a tolerance."""


def applied(trial: Trial, rule: Rule, rewrite: Callable[[bool], Function]) -> Trial:
    """The trial with its right side, from a function that is told whether to be exact.

    Floats must agree to the last bit, unless the rule is inexact or refuses to be exact.
    """
    if not rule.inexact:
        with suppress(RewriteError):
            return replace(trial, after=rewrite(True))
    return replace(trial, after=rewrite(False), allowed=ROUNDING)


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    inputs: Sequence[Any]
    left: Any
    right: Any
    """Its result, or as a string its error."""

    @property
    def fault(self) -> str:
        """How the right side is wrong here, if it is."""
        before, after = self.trial.before, self.trial.after
        if isinstance(after, Function) and after.body.type != before.body.type:
            return "the two sides have different types"
        if self.trial.fault or isinstance(self.right, str):
            return self.trial.fault or "the right side fails where the left doesn't"
        if self._agrees(self.trial.allowed):
            return ""
        if self.trial.allowed is None and self._agrees(ROUNDING):
            return ROUNDS
        return "the two sides give different results"

    @property
    def flips_a_zero(self) -> bool:
        pairs = zip(flatten(self.left), flatten(self.right), strict=True)
        floats = [(a, b) for a, b in pairs if a.dtype.kind == "f"]
        return any(((a == 0) & (np.signbit(a) != np.signbit(b))).any() for a, b in floats)

    def _agrees(self, allowed: float | None) -> bool:
        # Where terms cancel, the error of a result is a part of the operands and not of itself.
        inputs = max(map(_largest, flatten(tuple(self.inputs))), default=0)
        noise = inputs if self.trial.converts else inputs / 100
        for a, b in zip(flatten(self.left), flatten(self.right), strict=True):
            if allowed is None or not tolerance(a.dtype):
                agree = np.array_equal(_comparable(a), _comparable(b), equal_nan=True)
            else:
                margin = max(allowed, tolerance(a.dtype)) * (_largest(a) + noise)
                agree = np.allclose(_comparable(a), _comparable(b), 0, margin, equal_nan=True)
            if not agree:
                return False
        return True

    def counterexample(self) -> Counterexample:
        trial = self.trial
        params = zip(trial.before.params, self.inputs, strict=True)
        inputs = {param.name: source(value, param.type) for param, value in params}
        right = (
            _side(trial.after, self.right)
            if isinstance(trial.after, Function)
            else Side(trial.right_text, error=trial.after)
        )
        hint = _INEXACT if self.fault == ROUNDS else trial.hint or self._place()
        left = _side(trial.before, self.left)
        return Counterexample(
            self.fault, trial.sizes, {**inputs, **trial.bindings}, left, right, hint
        )

    def _place(self) -> str:
        """Where long results differ, since a reader would have to search for that."""
        a, b = self.left, self.right
        if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape):
            return ""
        places = np.argwhere((a != b) & ((a == a) | (b == b)))
        if a.size <= 8 or not len(places):
            return ""
        at = tuple(places[0])
        return f"They first differ at {''.join(f'[{k}]' for k in at)}: {a[at]} and {b[at]}."


ROUNDS = "the two sides round differently"
_INEXACT = "If that is meant, write `inexact rule`, so that an exact compilation doesn't use it."


def attempt(trial: Trial, inputs: Sequence[Any]) -> Outcome | None:
    """Run both sides. There is nothing to learn where the left has no result to keep."""
    exact = trial.allowed is None
    try:
        left = run(trial.before, inputs, exact, trial.rounds)
    except LiftError:
        return None
    if not exact and not all(_is_moderate(each, trial.moderate) for each in flatten(left)):
        return None
    if isinstance(trial.after, str):
        return Outcome(trial, inputs, left, trial.after)
    try:
        return Outcome(trial, inputs, left, run(trial.after, inputs, exact, _SLACK * trial.rounds))
    except LiftError as error:
        return Outcome(trial, inputs, left, error.message)


def _is_moderate(result: Any, bound: float) -> bool:
    """Near an overflow, a change of rounding can change anything."""
    if not tolerance(result.dtype):
        return True
    return bool((np.abs(_comparable(result)) < bound).all())


def _largest(values: Any) -> float:
    magnitudes = np.abs(np.asarray(values, np.float64))
    return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


def _comparable(result: Any) -> Any:
    """NumPy doesn't take the NaNs of a Float8 for equal."""
    return np.asarray(result, np.float64) if tolerance(result.dtype) else result


def _side(function: Function, result: Any) -> Side:
    program, type = " ".join(str(function.body).split()), function.body.type
    if isinstance(result, str):
        return Side(program, str(type), error=result)
    return Side(program, str(type), source(result, type))
