"""A quick estimate of what a program costs, if it is lowered just as it is written.

It is for ranking programs, not for predicting their times. `walking.py` follows the lowering: what
is stored costs traffic, and a view costs only its index arithmetic.
"""

from __future__ import annotations

from explore.cost.ledger import Estimate
from explore.cost.walking import Walk
from lift.ir.machine import Machine
from lift.ir.terms import Function

__all__ = ["Estimate", "estimate"]


def estimate(function: Function, machine: Machine) -> Estimate:
    """For pattern form, index form or a lowered program. A size that is open counts as 64."""
    return Walk(machine).program(function)
