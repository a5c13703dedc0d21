"""Running a module: its memory, its arguments and its errors, the same for every back end.

Large arrays are used where they lie. Small ones are copied to and from memory that stays set up,
since that is quicker than telling a driver about new memory.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lift.codegen.loops import Buffer
from lift.codegen.module import ALIGNMENT, Allocation, Module
from lift.ir.errors import DeviceError, InputError
from lift.ir.machine import Machine
from lift.ir.types import INT64, Leaf, Scalar, Type, byte_size
from lift.runtime.host import host_machine

Values = NDArray[Any]

_COPIED_BYTES = 32 << 10


@dataclass(frozen=True)
class Interface:
    """A module, with the shapes and types of its buffers as callers see them."""

    module: Module
    inputs: Sequence[Leaf]
    outputs: Sequence[Leaf]
    constants: Mapping[int, Values]
    """The contents of some inputs, by position. A call gives the others."""


def aligned_empty(count: int) -> Values:
    """`count` bytes that start on a cache line. There is always at least one element's room."""
    try:
        block = np.empty(count + 2 * ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise DeviceError(f"there is not enough memory for {_amount(count)}") from None
    start = -block.__array_interface__["data"][0] % ALIGNMENT
    return block[start : start + count]


def check_capacity(module: Module, machine: Machine) -> None:
    names = {module.places[buffer].allocation: f"input {buffer.name}" for buffer in module.inputs}
    names |= {module.places[buffer].allocation: "the result" for buffer in module.outputs}
    largest = max(module.allocations, key=lambda allocation: allocation.bytes)
    total = sum(allocation.bytes for allocation in module.allocations)
    if largest.bytes > machine.buffer_bytes:
        needs = f"{names.get(largest, 'a temporary array')} needs {_amount(largest.bytes)}"
        limit = f"the device's memory holds at most {_amount(machine.buffer_bytes)} in one array"
        raise DeviceError(f"{needs}, but {limit}", hint="Work on the data in parts.")
    if total > machine.memory_bytes:
        needs = f"the inputs, temporaries and result need {_amount(total)} of memory"
        raise DeviceError(f"{needs}, but the device has {_amount(machine.memory_bytes)}")


def check_result_fits(type: Type) -> None:
    """For the interpreter, which would compute for long before it ran out of memory."""
    if byte_size(type) > (memory := host_machine().memory_bytes):
        needs = f"the result needs {_amount(byte_size(type))}"
        raise DeviceError(f"{needs}, but this machine has {_amount(memory)} of memory")


def _amount(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**28 else f"{count:,} bytes"


class Executable(ABC):
    """A built module. Calls from several threads take turns, since they share its temporaries."""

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
        for k, window in enumerate(windows):
            if window is not None and k in constants:
                window[...] = constants[k]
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
                self._report(self._fault)
            for k, output in enumerate(self._outputs):
                if output[0] is not None:
                    results[k] = results[k].copy()
        return results

    def _report(self, fault: Values) -> None:
        (length, span), index = self.module.checks[fault[0] - 1], int(fault[1])
        fault[...] = 0
        raise InputError(f"index {index} is out of range for length {length}", span)

    def is_shared(self, allocation: Allocation) -> bool:
        """Whether the host reads or writes a resident allocation, rather than only kernels."""
        module = self.module
        buffers = (*module.inputs, *module.outputs, *filter(None, [module.fault, module.signal]))
        return any(module.places[buffer].allocation is allocation for buffer in buffers)
