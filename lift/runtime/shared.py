"""Running a module on a processor that shares the host's memory.

Large arrays are used where they lie. Small ones are copied to and from memory that stays set up,
since that is quicker than telling a driver about new memory.
"""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lift.codegen.loops import Buffer
from lift.ir.types import INT64, Scalar
from lift.runtime.arrays import out_of_reach
from lift.runtime.executable import Interface, Values, aligned_empty, fault_error
from lift.runtime.steps import Stepper

_COPIED_BYTES = 32 << 10


class SharedExecutable(Stepper):
    def __init__(self, interface: Interface) -> None:
        inputs, outputs, constants = interface.inputs, interface.outputs, interface.constants
        self.module = module = interface.module
        self._lock = threading.Lock()
        buffers = (*module.inputs, *module.outputs)
        allocations = [module.places[buffer].allocation for buffer in buffers]
        self.passed = [
            allocation
            for k, allocation in enumerate(allocations)
            if allocation.bytes > _COPIED_BYTES and not allocation.is_pool and k not in constants
        ]
        """The allocations that each call supplies, inputs first."""
        self.resident = {
            allocation: aligned_empty(max(allocation.bytes, 8))
            for allocation in module.allocations
            if allocation not in self.passed
        }
        """The memory of the others."""
        windows = [
            self._window(b, *leaf) for b, leaf in zip(buffers, (*inputs, *outputs), strict=True)
        ]
        constant_windows = {k: w for k, w in enumerate(windows) if k in constants and w is not None}
        for k, window in constant_windows.items():
            window[...] = constants[k]
        self.interface = replace(interface, constants=constant_windows)
        """With the constants where they now lie, so that the caller's copies can go."""
        self._inputs = [
            window for k, window in enumerate(windows[: len(inputs)]) if k not in constants
        ]
        self._outputs = [
            (window, shape, scalar.dtype, buffer.bytes)
            for window, (shape, scalar), buffer in zip(
                windows[len(inputs) :], outputs, module.outputs, strict=True
            )
        ]
        self._fault = self._window(module.fault, (2,), INT64) if module.fault else None
        if self._fault is not None:
            self._fault[...] = 0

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
            for k, (window, shape, dtype, count) in enumerate(self._outputs):
                if window is None:
                    target = targets[k] if targets and self._fault is None else None
                    fresh = (
                        aligned_empty(count).view(dtype).reshape(shape)
                        if target is None
                        else target
                    )
                    passed.append(fresh)
                results.append(passed[-1] if window is None else window)
            self.launch(passed)
            if self._fault is not None and self._fault[0]:
                error = fault_error(self.module, self._fault)
                self._fault[...] = 0
                raise error
            for k, output in enumerate(self._outputs):
                if output[0] is not None:
                    results[k] = results[k].copy()
        return results

    def run_on_device(self, inputs: Sequence[Any], targets: Sequence[Any] = ()) -> list[Any]:
        raise out_of_reach([*inputs, *targets])
