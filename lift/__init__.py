"""Lift: functional array programs, turned into fast code by named, checked rewrites.

The names in `__all__` are the public interface; everything else may change.
"""

from lift import strategies
from lift.compiled import Compiled
from lift.ir.errors import LiftError, LiftWarning
from lift.program import Program, load, parse

__all__ = ["Compiled", "LiftError", "LiftWarning", "Program", "load", "parse", "strategies"]
