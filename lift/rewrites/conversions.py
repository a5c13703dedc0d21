"""The steps of a derivation that change number formats, and the error that they bring."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lift.ir.terms import Function
from lift.rewrites.derivation import Derivation


@dataclass(frozen=True)
class Conversion:
    function: Function
    """The converted program: the function after the last such step."""
    tolerance: float
    """As a part of a result's largest magnitude. 0 leaves only the usual one of its type."""
    reasons: tuple[str, ...]

    @staticmethod
    def of(derivation: Derivation) -> Conversion | None:
        rules = ((step, derivation.rule(step.rule)) for step in derivation.steps)
        steps = [(step, rule) for step, rule in rules if rule.converts is not None]
        if not steps:
            return None
        # A replayed plan has no reasons.
        reasons = dict.fromkeys(step.reason or rule.summary for step, rule in steps)
        tolerance = max(rule.converts or 0.0 for _, rule in steps)
        return Conversion(steps[-1][0].after, tolerance, tuple(reasons))


def largest_magnitude(array: NDArray[Any]) -> float:
    """Of the finite elements."""
    values = array.astype(np.float64)
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest error, as a part of the largest expected magnitude."""
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    with np.errstate(all="ignore"):
        errors = np.abs(ours[~same] - theirs[~same]) / largest_magnitude(expected)
    return float(np.where(np.isnan(errors), math.inf, errors).max(initial=0))
