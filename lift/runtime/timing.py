"""Timing each kernel of a call.

    with timed_kernels() as times:
        compiled(A, B)

In such a block the host waits for each launch, so a kernel's time includes the cost of launching
it, and a call takes longer than usual. Copies to and from a device are left out.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from lift.codegen.module import Kernel, Module


@dataclass
class KernelTime:
    """All the launches of one kernel in one call."""

    module: Module
    kernel: Kernel
    launches: int = 0
    seconds: float = 0.0


RECORD: ContextVar[list[KernelTime] | None] = ContextVar("kernel times", default=None)
"""Where this thread's calls leave their times, if they are being timed."""


@contextmanager
def timed_kernels() -> Iterator[list[KernelTime]]:
    """Each call that this thread makes adds all of its module's kernels, launched or not."""
    times: list[KernelTime] = []
    token = RECORD.set(times)
    try:
        yield times
    finally:
        RECORD.reset(token)
