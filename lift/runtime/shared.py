"""Running a module, as C or on OpenCL, on a processor that shares the host's memory.

Large arrays are used where they lie. Small ones are copied to and from memory that stays set up,
since that is quicker than telling a driver about new memory.
"""

from __future__ import annotations

import ctypes
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lift.codegen.loops import Buffer
from lift.codegen.module import ALIGNMENT, Allocation, Kernel
from lift.ir.types import INT64, Scalar
from lift.runtime.arrays import out_of_reach
from lift.runtime.constants import copy_into, release
from lift.runtime.executable import Interface, Values, aligned_empty, as_bytes, fault_error
from lift.runtime.interrupts import Interrupts
from lift.runtime.launches import HostProgram
from lift.runtime.timing import RECORD

_COPIED_BYTES = 32 << 10


class SharedExecutable(HostProgram):
    def __init__(self, interface: Interface) -> None:
        inputs, outputs, constants = interface.inputs, interface.outputs, interface.constants
        self.module = module = interface.module
        self._lock = interface.common.lock
        buffers = (*module.inputs, *module.outputs)
        allocations = [module.places[buffer].allocation for buffer in buffers]
        self.passed = [
            allocation
            for k, allocation in enumerate(allocations)
            if allocation.bytes > _COPIED_BYTES and not allocation.is_pool and k not in constants
        ]
        """The allocations that each call supplies, inputs first."""
        adopted = {
            allocations[k]: as_bytes(array)
            for k, array in constants.items()
            if array is not None and _can_stay(array) and not allocations[k].is_pool
        }
        # Memory that is never touched, as that of a constant which no kernel reads, costs nothing.
        own = {*allocations, *(module.places[b].allocation for b in (module.fault,) if b)}
        self.resident = {
            allocation: aligned_empty(max(allocation.bytes, 8))
            if allocation in own
            else interface.common.block(k, max(allocation.bytes, 8), aligned_empty)
            for k, allocation in enumerate(module.allocations)
            if allocation not in adopted and allocation not in self.passed
        } | adopted
        """The memory of the others."""
        windows = [
            self._window(b, *leaf) for b, leaf in zip(buffers, (*inputs, *outputs), strict=True)
        ]
        placed = {k: None if array is None else windows[k] for k, array in constants.items()}
        for k, array in constants.items():
            window = windows[k]
            if array is not None and window is not None and allocations[k] not in adopted:
                copy_into(window, array)
        self.interface = replace(interface, constants=placed)
        """It has the constants where they now lie, so that the caller's copies can be freed."""
        self._releasable: dict[Allocation, Values] = {}
        self._inputs = [
            window for k, window in enumerate(windows[: len(inputs)]) if k not in constants
        ]
        self._outputs = list(zip(windows[len(inputs) :], outputs, strict=True))
        self._fault = self._window(module.fault, (2,), INT64) if module.fault else None
        if self._fault is not None:
            self.interrupts = Interrupts(self._fault)

    def _window(self, buffer: Buffer, shape: tuple[int, ...], scalar: Scalar) -> Values | None:
        place = self.module.places[buffer]
        if place.allocation not in self.resident:
            return None
        memory = self.resident[place.allocation][place.offset : place.offset + buffer.bytes]
        return memory.view(scalar.dtype).reshape(shape)

    def first_number(self, cell: Buffer) -> int:
        place = self.module.places[cell]
        memory = self.resident[place.allocation][place.offset : place.offset + 8]
        return int(memory.view(np.int64)[0])

    def after_first_launch(self, kernel: Kernel) -> None:
        for allocation in self.module.arguments(kernel):
            if allocation in self._releasable:
                release(self._releasable[allocation])

    def goes_step_by_step(self) -> bool:
        """Whether the host has work between kernels: to time them, or to release their inputs."""
        return RECORD.get() is not None or self.interface.runs_once

    @abstractmethod
    def launch(self, arrays: Sequence[Values]) -> None:
        """Run all kernels and wait, with one array for each of `passed`."""

    def run(self, inputs: Sequence[Values], targets: Sequence[Values | None] = ()) -> list[Values]:
        """Inputs have the right types and shapes. A target is a clean array for a result."""
        passed: list[Values] = []
        results: list[Any] = []
        with self._lock:
            for array, window in zip(inputs, self._inputs, strict=True):
                if window is not None:
                    window[...] = array
                elif array.flags.c_contiguous and array.flags.aligned:
                    passed.append(array)
                else:
                    passed.append(np.array(array, order="C"))
            for k, (window, leaf) in enumerate(self._outputs):
                if window is None:
                    target = targets[k] if targets and not self.module.checks else None
                    common = self.interface.common
                    passed.append(common.result(k, leaf) if target is None else target)
                results.append(passed[-1] if window is None else window)
            if self.interface.runs_once:
                self._releasable = dict(zip(self.passed, passed, strict=True))
            if self.interrupts:
                self.interrupts.run(partial(self.launch, passed))
            else:
                self.launch(passed)
            if self.module.checks and self._fault is not None and self._fault[0]:
                raise fault_error(self.module, self._fault)
            for k, output in enumerate(self._outputs):
                if output[0] is not None:
                    results[k] = results[k].copy()
        return results

    def run_on_device(self, inputs: Sequence[Any], targets: Sequence[Any] = ()) -> list[Any]:
        raise out_of_reach([*inputs, *targets])


def _can_stay(constant: Values) -> bool:
    """Whether kernels can read a constant in place. A mapped file's small pages are too slow."""
    is_aligned = constant.flags.c_contiguous and constant.ctypes.data % ALIGNMENT == 0
    is_large = constant.nbytes > _COPIED_BYTES
    return is_aligned and is_large and constant.flags.writeable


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
        if self.goes_step_by_step():
            self._single = self._single or self._stepped().lift_launch
            self.perform()
        else:
            self._run(self._memory)

    def enqueue(self, kernel: int) -> None:
        assert self._single is not None
        self._single(kernel, self._memory)

    def finish(self) -> None:
        """A kernel has ended by the time that its launch returns."""
