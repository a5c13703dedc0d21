"""Python's own limits, as errors that a user can read."""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from lift.ir.errors import DeviceError, ProgramError
from lift.ir.nests import check_loops

_RECURSION_LIMIT = 40_000
"""Enough for the deepest source that the limits on nesting let through."""
_YOUNG_ONLY = (20_000, 2**30, 2**30)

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
    """A derivation keeps every term, so Python's search for cycles only makes long ones slow.

    It still looks once at each new object, which finds the cycles of recursive closures.
    """
    thresholds = gc.get_threshold()
    if thresholds == _YOUNG_ONLY:
        yield
        return
    gc.set_threshold(*_YOUNG_ONLY)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def collect() -> None:
    """Free what a long derivation has left."""
    check_loops.cache_clear()
    gc.collect()
    # The GNU C library keeps what is freed in the middle of its heap, unless it is told otherwise.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
