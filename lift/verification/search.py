"""The search for a counterexample: seeded cases from small to large, and shrinking one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations
from random import Random
from typing import Any, Protocol

import numpy as np

from lift.ir.errors import LiftError
from lift.ir.types import assemble, flatten, leaves
from lift.verification.trials import ROUNDS, Outcome, Trial, attempt
from lift.verification.values import PEAKS, SCALED, STYLES, TAME, inputs_of

_SMALL, LARGE = 50, 1000
"""A case whose sizes add up to more than these is slow, so it is run on fewer inputs."""

_MOST_ROUNDS = 256

_SHRINKS = 400
"""The most smaller cases to try. A large one counts as many."""
_SIMPLIFIED = 24
"""The most elements in inputs that are simplified one by one."""


@dataclass(frozen=True)
class Case:
    """All the choices that make a trial. Each is simpler the smaller it is."""

    sizes: Mapping[str, int]
    picks: Mapping[str, int]
    """Positions in lists of types, functions and programs."""
    inputs: Sequence[Any] | None = None
    """Values to try as well as random ones."""

    @property
    def bulk(self) -> int:
        return sum(map(abs, self.sizes.values()))


class Subject(Protocol):
    """A rule, as something to test."""

    numbers: Sequence[float]
    """Values that it might treat specially."""

    def draw(self, random: Random, progress: float) -> Case | None:
        """A case, which is the larger and stranger the nearer `progress` is to 1."""

    def trial(self, case: Case) -> Trial:
        """Apply the rule. It is a `LiftError` if the case gives it nothing to apply to."""


@dataclass
class Findings:
    cases: int = 0
    failure: Outcome | None = None
    flips_a_zero: bool = False
    refusals: list[str] = field(default_factory=list)


def search(
    subject: Subject, draws: int, suspects: Iterable[Case] = (), so_far: Findings | None = None
) -> Findings:
    """Test some random cases, and then those that there is reason to suspect."""
    random, findings = Random(draws), so_far or Findings()
    cases = (subject.draw(random, k / draws) for k in range(draws))
    failures: dict[int, tuple[Case, Outcome]] = {}
    for seed, case in enumerate(filter(None, chain(cases, suspects))):
        try:
            outcomes = list(_outcomes(subject, case, seed))
        except LiftError as refusal:
            findings.refusals.append(refusal.message)
            continue
        findings.cases += bool(outcomes)
        for outcome in outcomes:
            if outcome.fault:
                failures.setdefault(_rank(outcome), (case, outcome))
            elif outcome.trial.allowed is None:
                findings.flips_a_zero |= outcome.flips_a_zero
        if 0 in failures:
            break
    findings.failure = _shrunk(subject, *failures[min(failures)]) if failures else None
    return findings


def _rank(failure: Outcome) -> int:
    """Which fault to show. Advice to mark a rule as inexact would mislead if it has a plain fault,
    and a NaN or an overflow would if its only fault is its rounding."""
    if failure.fault == ROUNDS:
        return 1
    floats = [abs(a) for value in failure.inputs for a in flatten(value) if a.dtype.kind == "f"]
    is_tame = all(((a == 0) | ((a > 1e-6) & (a < 1e6))).all() for a in floats)
    return 0 if failure.trial.fault or is_tame else 2


def _outcomes(subject: Subject, case: Case, seed: int) -> Iterator[Outcome]:
    # A fault may begin at the round that the rule names.
    counts = [int(n) + 2 for n in subject.numbers if 0 < n <= _MOST_ROUNDS]
    trial = subject.trial(case)
    trial = replace(trial, rounds=max([trial.rounds, *counts]))
    types = [param.type for param in trial.before.params]
    has_floats = any(scalar.is_float for type in types for _, scalar in leaves(type))
    styles: Sequence[str] = STYLES
    if trial.allowed is not None and has_floats:
        styles = (*TAME, SCALED) if subject.numbers else TAME
    if case.bulk > _SMALL:
        styles = (*(styles[:1] if case.bulk > LARGE or seed % 4 else styles), *PEAKS)
    drawn = (inputs_of(types, style, seed, subject.numbers) for style in styles)
    given = [] if case.inputs is None else [case.inputs]
    yield from filter(None, (attempt(trial, inputs) for inputs in (*drawn, *given)))


def _shrunk(subject: Subject, case: Case, failure: Outcome) -> Outcome:
    def failing(smaller: Case) -> Outcome | None:
        seeds = 4 if smaller.bulk <= _SMALL else 1
        try:
            runs = (each for seed in range(seeds) for each in _outcomes(subject, smaller, seed))
            return next((each for each in runs if _is_like(each, failure)), None)
        except LiftError:
            return None

    budget, options = _SHRINKS, _smaller(case)
    while budget > 0 and (smaller := next(options, None)):
        budget -= 1 + smaller.bulk // 100
        if found := failing(smaller):
            case, failure, options = smaller, found, _smaller(smaller)
    return _with_plain_inputs(failure)


def _is_like(outcome: Outcome, failure: Outcome) -> bool:
    return bool(outcome.fault) and _rank(outcome) == _rank(failure)


def _smaller(case: Case) -> Iterator[Case]:
    case = replace(case, inputs=None)
    for name, pick in case.picks.items():
        for simpler in range(min(pick, 3)):
            yield replace(case, picks={**case.picks, name: simpler})
    # Lengths that must be equal, or multiples, can shrink only together.
    groups = [group for count in (1, 2, 3) for group in combinations(case.sizes, count)]
    for group in groups:
        least = min((case.sizes[name] for name in group), key=_oddness)
        nearer = {least - (least >> shift) for shift in range(1, least.bit_length())}
        for value in sorted({0, 1, 2, 3, *nearer}, key=_oddness):
            if _oddness(value) < _oddness(least):
                yield replace(case, sizes={**case.sizes, **dict.fromkeys(group, value)})


def _oddness(size: int) -> float:
    """An empty array shows a reader little, so it is kept only if a few elements won't do."""
    return abs(size) or 3.5


def _with_plain_inputs(failure: Outcome) -> Outcome:
    """Each element becomes a small whole number, if the fault doesn't need it as it is."""
    types = [param.type for param in failure.trial.before.params]
    arrays = [[np.array(leaf) for leaf in flatten(value)] for value in failure.inputs]
    if sum(array.size for parts in arrays for array in parts) > _SIMPLIFIED:
        return failure
    for array in (array for parts in arrays for array in parts):
        for at in np.ndindex(array.shape):
            old = array[at]
            for plain in () if float(old) in range(-4, 10) else (1, 2, 0):
                array[at] = plain
                inputs = [
                    assemble(type, map(np.copy, parts))
                    for type, parts in zip(types, arrays, strict=True)
                ]
                if (found := attempt(failure.trial, inputs)) and _is_like(found, failure):
                    failure = found
                    break
                array[at] = old
    return failure
