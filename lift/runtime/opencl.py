"""Launching a module's kernels on an OpenCL device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lift.ir.errors import DeviceError
from lift.runtime.devices import Device, check_not_forked
from lift.runtime.executable import Executable, Interface, Values


class OpenCLExecutable(Executable):
    def __init__(self, interface: Interface, device: Device, source: str) -> None:
        import pyopencl as cl

        super().__init__(interface)
        self._cl, self._device = cl, device
        module = self.module
        program = device.build(source) if module.kernels else None
        self._kernels = [
            (cl.Kernel(program, k.name), (k.workers,)) for k in module.kernels if program
        ]
        buffers = {each: self._wrap(memory, True) for each, memory in self.resident.items()}
        self._buffers = buffers
        self._copied = [
            (buffers[each], memory)
            for each, memory in self.resident.items()
            if not device.shares_memory and self.is_shared(each)
        ]
        written = {module.places[buffer].allocation for buffer in module.outputs}
        self._slots: dict[Any, list[tuple[cl.Kernel, int]]] = {each: [] for each in self.passed}
        self._written = [each in written for each in self.passed]
        for (kernel, _), planned in zip(self._kernels, module.kernels, strict=True):
            for position, allocation in enumerate(module.arguments(planned)):
                if allocation in buffers:
                    kernel.set_arg(position, buffers[allocation])
                else:
                    self._slots[allocation].append((kernel, position))

    def _wrap(self, array: Values, written: bool) -> Any:
        flags = self._cl.mem_flags
        access = flags.READ_WRITE if written else flags.READ_ONLY
        placement = flags.USE_HOST_PTR if self._device.shares_memory else flags.COPY_HOST_PTR
        try:
            return self._cl.Buffer(self._device.context, access | placement, hostbuf=_bytes(array))
        except self._cl.Error as error:
            raise DeviceError(f"{self._device.name} has no room for an array: {error}") from None

    def launch(self, arrays: Sequence[Values]) -> None:
        check_not_forked()
        cl, queue = self._cl, self._device.queue
        fetched = self._copied
        buffers = []
        for array, slots, written in zip(arrays, self._slots.values(), self._written, strict=True):
            buffers.append(buffer := self._wrap(array, written))
            for kernel, position in slots:
                kernel.set_arg(position, buffer)
            if written and not self._device.shares_memory:
                fetched = [*fetched, (buffer, _bytes(array))]
        try:
            for buffer, memory in self._copied:
                cl.enqueue_copy(queue, buffer, memory)
            for kernel, workers in self._kernels:
                cl.enqueue_nd_range_kernel(queue, kernel, workers, (1,))
            for buffer, memory in fetched:
                cl.enqueue_copy(queue, memory, buffer)
        except cl.Error as error:
            raise DeviceError(f"{self._device.name} can't run the program: {error}") from None
        finally:
            # Even after an interrupt, no kernel may outlive the arrays that it uses.
            queue.finish()


def _bytes(array: Values) -> Values:
    return array.reshape(-1).view(np.uint8)
