"""Calling a module that was built as C."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

from lift.runtime.executable import Interface, Values
from lift.runtime.shared import SharedExecutable
from lift.runtime.timing import RECORD


class NativeExecutable(SharedExecutable):
    def __init__(
        self, interface: Interface, library: ctypes.CDLL, stepped: Callable[[], ctypes.CDLL]
    ) -> None:
        """`stepped` builds the library again with `lift_launch`, for calls that go step by step."""
        super().__init__(interface)
        self._stepped = stepped
        self._single: Callable[..., object] | None = None
        allocations = self.module.allocations
        self._run = library.lift_run
        self._run.restype = None
        self._memory = (ctypes.c_void_p * len(allocations))()
        self._slots = [allocations.index(allocation) for allocation in self.passed]
        for slot, allocation in enumerate(allocations):
            if allocation in self.resident:
                self._memory[slot] = self.resident[allocation].ctypes.data

    def launch(self, arrays: Sequence[Values]) -> None:
        for slot, array in zip(self._slots, arrays, strict=True):
            self._memory[slot] = array.ctypes.data
        if RECORD.get() is None and not self.interface.runs_once:
            self._run(self._memory)
        else:
            self._single = self._single or self._stepped().lift_launch
            self.perform()

    def enqueue(self, kernel: int) -> None:
        assert self._single is not None
        self._single(kernel, self._memory)

    def finish(self) -> None:
        """A kernel has ended by the time that its launch returns."""
