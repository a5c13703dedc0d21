"""What every back end shares: a module's interface, the memory that it needs, and its faults."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from lift.codegen.module import ALIGNMENT, Module
from lift.ir.errors import DeviceError, InputError
from lift.ir.machine import Machine
from lift.ir.types import Leaf, Type, byte_size
from lift.runtime.host import host_machine
from lift.runtime.spares import Spares, recycled

T = TypeVar("T")

_RECYCLED_BYTES = 4 << 20
"""The allocator keeps smaller blocks itself. A larger one may go back to the system when freed."""


class Common:
    """What the executables of one source have in common, where each is for other sizes."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Held during a call, since they all use the same temporaries."""
        self._built: Any = None
        self._blocks: dict[int, NDArray[Any]] = {}
        self._spares: dict[int, Spares[NDArray[Any]]] = {}

    def built(self, build: Callable[[], T]) -> T:
        """The driver's or the C compiler's result, which the first to ask makes."""
        if self._built is None:
            self._built = build()
        return cast(T, self._built)

    def block(self, number: int, count: int, new: Callable[[int], NDArray[Any]]) -> NDArray[Any]:
        """Memory for one of the temporaries. It doubles, so that few outgrown blocks stay alive."""
        block = self._blocks.get(number)
        if block is None or len(block) < count:
            block = self._blocks[number] = new(max(count, 0 if block is None else 2 * len(block)))
        return block[:count]

    def result(self, number: int, leaf: Leaf) -> NDArray[Any]:
        """Room for one of the results. A large one reuses that of the last which was dropped."""
        if math.prod(leaf[0]) * leaf[1].dtype.itemsize < _RECYCLED_BYTES:
            return empty_result(leaf)
        array: Values = recycled(self._spares.setdefault(number, Spares(aligned_empty, 1, 1)), leaf)
        return array


Values = NDArray[Any]


@dataclass(frozen=True)
class Interface:
    """A module, with the shapes and types of its buffers as callers see them."""

    module: Module
    inputs: Sequence[Leaf]
    outputs: Sequence[Leaf]
    constants: Mapping[int, Values | None]
    """The contents of some inputs, by position, or None if no kernel reads them. They never change,
    so they may be used where they lie. A call gives the others."""
    runs_once: bool = False
    """Whether it prepares bound inputs, each of which is released as soon as it has been read."""
    common: Common = field(default_factory=Common)


class Executable(Protocol):
    """A built module. Calls from several threads take turns, since they share its temporaries."""

    def run(self, inputs: Sequence[Values], targets: Sequence[Values | None] = ()) -> list[Values]:
        """Inputs have the right types and shapes. A target is a clean array for a result."""

    def run_on_device(self, inputs: Sequence[Any], targets: Sequence[Any] = ()) -> list[Any]:
        """The same, where some inputs or targets are `DeviceArray`s."""


def aligned_empty(count: int) -> Values:
    """`count` bytes that start on a cache line. There is always at least one element's room."""
    try:
        block = np.empty(count + 2 * ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise DeviceError(f"there is not enough memory for {amount(count)}") from None
    start = -block.__array_interface__["data"][0] % ALIGNMENT
    return block[start : start + count]


def empty_result(leaf: Leaf) -> Values:
    shape, scalar = leaf
    return aligned_empty(math.prod(shape) * scalar.dtype.itemsize).view(scalar.dtype).reshape(shape)


def fault_error(module: Module, fault: Values) -> InputError:
    """What a kernel meant by the two numbers that it left in the module's `fault`."""
    length, span = module.checks[fault[0] - 1]
    return InputError(f"index {fault[1]} is out of range for length {length}", span)


def check_capacity(module: Module, machine: Machine) -> None:
    names = {module.places[buffer].allocation: f"input {buffer.name}" for buffer in module.inputs}
    names |= {module.places[buffer].allocation: "the result" for buffer in module.outputs}
    largest = max(module.allocations, key=lambda allocation: allocation.bytes)
    total = sum(allocation.bytes for allocation in module.allocations)
    if largest.bytes > machine.buffer_bytes:
        needs = f"{names.get(largest, 'a temporary array')} needs {amount(largest.bytes)}"
        limit = f"the device's memory holds at most {amount(machine.buffer_bytes)} in one array"
        raise DeviceError(f"{needs}, but {limit}", hint="Work on the data in parts.")
    if total > machine.memory_bytes:
        needs = f"the inputs, temporaries and result need {amount(total)} of memory"
        raise DeviceError(f"{needs}, but the device has {amount(machine.memory_bytes)}")


def check_result_fits(type: Type) -> None:
    """Refuse a result too large for memory, on which the interpreter would first work for long."""
    if byte_size(type) > (memory := host_machine().memory_bytes):
        needs = f"the result needs {amount(byte_size(type))}"
        raise DeviceError(f"{needs}, but this machine has {amount(memory)} of memory")


def amount(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**28 else f"{count:,} bytes"


def as_bytes(array: Values) -> Values:
    """A contiguous array's own memory, in a form that every driver's bindings take."""
    return array.reshape(-1).view(np.uint8)
