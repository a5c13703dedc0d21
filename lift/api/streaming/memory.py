"""Where a stream's arrays lie: in the host's memory, or in a device's own.

No array is written twice. Each step gets new ones, so one that fails has spoilt nothing. Their
memory comes from arrays that nobody holds any longer.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lift.codegen.module import LEAST_BYTES
from lift.driver.inputs import Value, device_array, host_copy
from lift.driver.targets import CudaTarget, OpenCLTarget, Target
from lift.ir.types import Leaf, scalar_of
from lift.runtime.arrays import DeviceArray
from lift.runtime.cuda.queue import CudaSideQueue
from lift.runtime.discrete import Queue
from lift.runtime.executable import Values, aligned_empty
from lift.runtime.opencl_queue import OpenCLQueue
from lift.runtime.spares import Spares, recycled

OWN = "an array of the stream's"
"""The name of its arrays on a device, which no input can have."""

_RECYCLED_BYTES = 64 << 10
"""Below this, the host's allocator does as well."""
_KEPT_SIZES, _KEPT_BLOCKS = 64, 8


class HostMemory:
    def __init__(self) -> None:
        self._spares = Spares(aligned_empty, _KEPT_SIZES, _KEPT_BLOCKS)

    def target(self, leaf: Leaf) -> Values | None:
        """An array for a kernel to fill, or None to leave that to the runtime."""
        return None if _bytes(leaf) < _RECYCLED_BYTES else recycled(self._spares, leaf)

    def put(self, array: Value) -> Value:
        return np.asarray(host_copy(array), order="C")


class DeviceMemory:
    """Its copies go through a queue of their own, so they overlap the kernels."""

    def __init__(self, queue: Queue[Any]) -> None:
        self._queue = queue
        self._spares = Spares(self._allocate, _KEPT_SIZES, _KEPT_BLOCKS)
        self._host = HostMemory()

    def _allocate(self, count: int) -> Any:
        with self._queue.session():
            return self._queue.allocate(max(count, LEAST_BYTES))

    def target(self, leaf: Leaf) -> Value:
        def view(block: Any) -> DeviceArray | None:
            return device_array(OWN, self._queue.as_array(block, leaf))

        return self._spares.lend(_bytes(leaf), view)

    def put(self, array: Value) -> Value:
        copy = self.target(_leaf(array))
        values = array.numpy() if isinstance(array, DeviceArray) else array
        if copy.nbytes:
            with self._queue.session():
                self._queue.write(self._queue.locate(copy), np.ascontiguousarray(values))
        return copy

    def get(self, array: Value) -> Values:
        copy = self._host.target(_leaf(array))
        copy = np.empty(array.shape, array.dtype) if copy is None else copy
        if copy.nbytes:
            with self._queue.session():
                self._queue.read(copy, self._queue.locate(array))
        return copy


def memory_of(target: Target[Any], has_device_arrays: bool) -> HostMemory | DeviceMemory:
    """A simulated accelerator, like a processor that shares it, works in the host's memory."""
    if isinstance(target, CudaTarget) and target.device:
        return DeviceMemory(CudaSideQueue(target.device))
    device = target.device if isinstance(target, OpenCLTarget) else None
    if device and (has_device_arrays or not device.shares_memory):
        return DeviceMemory(OpenCLQueue(device, is_aside=True))
    return HostMemory()


def _bytes(leaf: Leaf) -> int:
    return math.prod(leaf[0]) * leaf[1].dtype.itemsize


def _leaf(array: Value) -> Leaf:
    scalar = scalar_of(array.dtype)
    assert scalar is not None
    return array.shape, scalar
