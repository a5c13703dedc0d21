"""Python's own limits, as errors that a user can read."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from lift.ir.errors import DeviceError, ProgramError

_RECURSION_LIMIT = 40_000
"""Enough for the deepest source that the limits on nesting let through."""

P = ParamSpec("P")
R = TypeVar("R")


def guarded(function: Callable[P, R]) -> Callable[P, R]:
    """Running out of stack or memory is a `LiftError` too."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
        try:
            return function(*args, **kwargs)
        except RecursionError:
            raise ProgramError("the program is nested too deeply") from None
        except MemoryError as error:
            raise DeviceError(f"there is not enough memory: {error}") from None

    return run


@contextmanager
def uncollected() -> Iterator[None]:
    """A derivation keeps every term, so Python's search for cycles only makes long ones slow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
