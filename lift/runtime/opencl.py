"""Launching a module's kernels on an OpenCL device."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lift.codegen.control import Branch, Launch, Repeat, Steps, While
from lift.codegen.loops import Buffer
from lift.ir.errors import DeviceError
from lift.runtime.devices import Device, check_not_forked
from lift.runtime.executable import Executable, Interface, Values

_MAX_QUEUED = 256
"""The host waits after this many launches: each takes memory, and an interrupt waits for all."""


class _FaultError(Exception):
    """A kernel found an index out of range, so there is no use in launching more."""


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
        self._buffers, self._queued = buffers, 0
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
            self._queued = 0
            with suppress(_FaultError):
                self._perform(self.module.steps)
            for buffer, memory in fetched:
                cl.enqueue_copy(queue, memory, buffer)
        except cl.Error as error:
            raise DeviceError(f"{self._device.name} can't run the program: {error}") from None
        finally:
            # Even after an interrupt, no kernel may outlive the arrays that it uses.
            queue.finish()

    def _perform(self, steps: Steps) -> None:
        for step in steps:
            match step:
                case Launch(number):
                    self._enqueue(*self._kernels[number])
                case Repeat(count, body):
                    for _ in range(self._signalled() if count is None else count):
                        self._perform(body)
                case While(prepare, body):
                    self._perform(prepare)
                    while self._signalled():
                        self._perform(body + prepare)
                case Branch(then, otherwise):
                    self._perform(then if self._signalled() else otherwise)

    def _enqueue(self, kernel: Any, workers: tuple[int]) -> None:
        if self._queued == _MAX_QUEUED:
            self._wait()
        self._cl.enqueue_nd_range_kernel(self._device.queue, kernel, workers, (1,))
        self._queued += 1

    def _wait(self) -> None:
        self._device.queue.finish()
        self._queued = 0
        if self.module.fault and self._read(self.module.fault):
            raise _FaultError

    def _signalled(self) -> int:
        assert self.module.signal is not None
        self._wait()
        return self._read(self.module.signal)

    def _read(self, cell: Buffer) -> int:
        """The first number in a buffer, while no kernel runs."""
        place = self.module.places[cell]
        memory = self.resident[place.allocation][place.offset : place.offset + 8]
        if not self._device.shares_memory:
            source = self._buffers[place.allocation]
            self._cl.enqueue_copy(self._device.queue, memory, source, src_offset=place.offset)
        return int(memory.view(np.int64)[0])


def _bytes(array: Values) -> Values:
    return array.reshape(-1).view(np.uint8)
