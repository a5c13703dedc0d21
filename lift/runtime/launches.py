"""The host's part of a call: launches, and the loops and branches around them."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from lift.codegen.control import Branch, Launch, Repeat, Steps, While
from lift.codegen.loops import Buffer
from lift.codegen.module import Kernel, Module
from lift.ir.activity import compiling, doing
from lift.runtime.interrupts import Interrupts
from lift.runtime.timing import RECORD, KernelTime

_MAX_QUEUED = 256
"""The host waits after this many launches: each takes memory, and an interrupt waits for all."""
_MANY_KERNELS = 8
"""With fewer kernels, a first call that takes long is busy computing, not compiling."""


class _FaultError(Exception):
    """An index was out of range, or the call was stopped, so there is no use in launching more."""


class HostProgram(ABC):
    """Follows a module's steps on an in-order queue."""

    module: Module
    interrupts: Interrupts | None = None
    """If the host can stop a running kernel. Otherwise Ctrl-C takes effect between launches."""
    _is_new = True

    @abstractmethod
    def enqueue(self, kernel: int) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Wait for all that is queued."""

    @abstractmethod
    def first_number(self, cell: Buffer) -> int:
        """Read the fault flag or the signal, while no kernel runs."""

    def after_first_launch(self, kernel: Kernel) -> None:  # noqa: B027 - few have anything to do
        """Called once for each kernel of the first call, when it has ended."""

    def perform(self) -> None:
        """Queue every launch of a call. The last ones may still be running afterwards."""
        self._queued = 0
        record = RECORD.get()
        launch = self.enqueue if record is None else self._timed(record)
        if self._is_new:
            self._is_new = False
            with self.starting(), suppress(_FaultError):
                self._follow(self.module.steps, self._first(launch))
            return
        with suppress(_FaultError):
            self._follow(self.module.steps, launch)

    def starting(self) -> AbstractContextManager[object]:
        """Surrounds the first launches, and shows their progress if they will compile for long."""
        is_long = len(self.module.distinct_kernels) >= _MANY_KERNELS
        return compiling("starting") if is_long else nullcontext()

    def _first(self, launch: Callable[[int], None]) -> Callable[[int], None]:
        """A driver may finish compiling a kernel only at its first launch."""
        kernels = self.module.kernels
        waiting = set(range(len(kernels)))

        def watched(number: int) -> None:
            if number not in waiting:
                launch(number)
                return
            waiting.remove(number)
            doing(f"starting kernel {number + 1} of {len(kernels)}")
            launch(number)
            self.finish()
            self.after_first_launch(kernels[number])

        return watched

    def _timed(self, record: list[KernelTime]) -> Callable[[int], None]:
        times = [KernelTime(self.module, kernel) for kernel in self.module.kernels]
        record += times
        # Copies to the device may still be under way.
        self.finish()

        def launch(number: int) -> None:
            start = time.perf_counter()
            self.enqueue(number)
            self.finish()
            times[number].seconds += time.perf_counter() - start
            times[number].launches += 1

        return launch

    def _follow(self, steps: Steps, launch: Callable[[int], None]) -> None:
        for step in steps:
            match step:
                case Launch(number):
                    if self._queued == _MAX_QUEUED:
                        self._wait()
                    launch(number)
                    self._queued += 1
                case Repeat(count, body):
                    for _ in range(self._signalled() if count is None else count):
                        self._follow(body, launch)
                case While(prepare, body):
                    self._follow(prepare, launch)
                    while self._signalled():
                        self._follow(body + prepare, launch)
                case Branch(then, otherwise):
                    self._follow(then if self._signalled() else otherwise, launch)

    def _wait(self) -> None:
        self.finish()
        self._queued = 0
        fault = self.module.fault
        if fault and (self.module.checks or self.interrupts) and self.first_number(fault):
            raise _FaultError

    def _signalled(self) -> int:
        assert self.module.signal is not None
        self._wait()
        return self.first_number(self.module.signal)
