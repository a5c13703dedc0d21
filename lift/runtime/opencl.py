"""Launching a module's kernels on an OpenCL device."""

from __future__ import annotations

import operator
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lift.codegen.module import Allocation, Kernel, Module
from lift.codegen.team import dismissed_team, team_numbers
from lift.ir.errors import DeviceError
from lift.ir.machine import Gpu
from lift.runtime.devices import Device
from lift.runtime.discrete import DiscreteExecutable
from lift.runtime.executable import Executable, Interface, Values, aligned_empty, as_bytes
from lift.runtime.opencl_gpu import check_kernels, check_module
from lift.runtime.opencl_queue import OpenCLQueue
from lift.runtime.platforms import check_not_forked, cl, driver_compiling
from lift.runtime.shared import SharedExecutable

_MANY_KERNELS = 16
"""A few such programs in turn are more than a driver may keep loaded."""


def load(interface: Interface, device: Device, source: str, gpu: Gpu | None) -> Executable:
    """Build a module's source. `gpu` is what it was mapped for, if it has the GPU mapping."""
    if "cl_khr_fp64" in source and not device.has_float64:
        hint = (
            "NumPy's arrays are Float64 unless they are made otherwise: try astype(np.float32). "
            "If the program needs Float64, use another device or the target c."
        )
        raise DeviceError(f"the program uses Float64, which {device.name} lacks", hint=hint)
    if gpu:
        check_module(interface.module, gpu, device)
    has_kernels = bool(interface.module.kernels)
    program = interface.common.built(lambda: device.build(source)) if has_kernels else None
    if program and gpu:
        check_kernels(program, interface.module, gpu, device)
    if device.shares_memory:
        return _SharedOpenCL(interface, device, program, source)
    return _discrete(interface, device, program)


def has_team(module: Module, device: Device) -> bool:
    """Whether the device can run a module's team as one kernel, which takes all its memory."""
    machine = device.machine
    return machine.has_team and module.team > 0 and len(module.allocations) < machine.arguments


class _Launcher:
    def __init__(self, device: Device, program: cl.Program | None, module: Module) -> None:
        self._device, self._enqueue = device, cl.enqueue_nd_range_kernel
        names = [kernel.name for kernel in module.kernels]
        self._shapes = [
            (tuple(map(operator.mul, kernel.groups, kernel.group_size)), kernel.group_size)
            for kernel in module.kernels
        ]
        if has_team(module, device):
            names.append("lift_run")
            self._shapes.append(((module.team,), (1,)))
        self.kernels = [cl.Kernel(program, name) for name in names if program]
        """An object for each kernel, even if two have one name, since it holds the arguments.
        The team's comes after the module's own."""
        self.unlaunched = set(range(len(names)))

    def launch(self, number: int, arguments: Sequence[cl.Buffer] = ()) -> None:
        """Queue a kernel. Without arguments, it keeps those that it has."""
        kernel, queue = self.kernels[number], self._device.queue
        for position, buffer in enumerate(arguments):
            kernel.set_arg(position, buffer)
        if number not in self.unlaunched:
            self._enqueue(queue, kernel, *self._shapes[number])
            return
        with driver_compiling(self._device.listing):
            self._enqueue(queue, kernel, *self._shapes[number])
            queue.finish()
        self.unlaunched.remove(number)


def _wrap(device: Device, array: Values, written: bool = True) -> cl.Buffer:
    """A buffer that is the array's own memory."""
    flags = cl.mem_flags
    access = flags.READ_WRITE if written else flags.READ_ONLY
    try:
        return cl.Buffer(device.context, access | flags.USE_HOST_PTR, 0, as_bytes(array))
    except cl.Error as error:
        raise DeviceError(f"{device.name} has no room for an array: {error}") from None


def _discrete(interface: Interface, device: Device, program: cl.Program | None) -> Executable:
    launcher = _Launcher(device, program, interface.module)
    share = partial(_wrap, device) if device.shares_memory else None
    return DiscreteExecutable(interface, OpenCLQueue(device), launcher.launch, share)


class _SharedOpenCL(SharedExecutable):
    def __init__(
        self, interface: Interface, device: Device, program: cl.Program | None, source: str
    ) -> None:
        super().__init__(interface)
        self._device, self._program, self._source = device, program, source
        names = {kernel.name for kernel in self.module.kernels}
        self._to_keep = names if len(names) >= _MANY_KERNELS and not interface.runs_once else set()
        self._for_devices: Executable | None = None
        self._making = threading.Lock()
        module = self.module
        self._launcher = _Launcher(device, program, module)
        self._buffers = {each: _wrap(device, memory) for each, memory in self.resident.items()}
        written = {module.places[buffer].allocation for buffer in module.outputs}
        self._slots: dict[Any, list[tuple[cl.Kernel, int]]] = {each: [] for each in self.passed}
        self._written = [each in written for each in self.passed]
        arguments = list(map(module.arguments, module.kernels))
        self._team: Values | None = None
        if has_team(module, device):
            self._team = aligned_empty(8 * team_numbers(module.team)).view(np.int64)
            self._buffers[numbers := Allocation(self._team.nbytes)] = _wrap(device, self._team)
            arguments.append([*module.allocations, numbers])
        for kernel, allocations in zip(self._launcher.kernels, arguments, strict=True):
            for position, allocation in enumerate(allocations):
                if allocation in self._buffers:
                    kernel.set_arg(position, self._buffers[allocation])
                else:
                    self._slots[allocation].append((kernel, position))

    def launch(self, arrays: Sequence[Values]) -> None:
        check_not_forked()
        buffers = []
        for array, slots, written in zip(arrays, self._slots.values(), self._written, strict=True):
            buffers.append(buffer := _wrap(self._device, array, written))
            for kernel, position in slots:
                kernel.set_arg(position, buffer)
        try:
            if self._team is None or self.goes_step_by_step():
                self.perform()
            else:
                self._launch_team(self._team)
        except cl.Error as error:
            raise DeviceError(f"{self._device.name} can't run the program: {error}") from None
        finally:
            # Even after an interrupt, no kernel may outlive the arrays that it uses.
            self._device.queue.finish()

    def _launch_team(self, numbers: Values) -> None:
        kernel = len(self.module.kernels)
        if kernel in self._launcher.unlaunched:
            # A first launch compiles, and holds settings of the process, so it must end soon.
            numbers[:] = dismissed_team(self.module.team)
            with self.starting():
                self.enqueue(kernel)
        numbers.fill(0)
        self.enqueue(kernel)

    def run_on_device(self, inputs: Sequence[Any], targets: Sequence[Any] = ()) -> list[Any]:
        """Calls with device arrays have their own executable, so that others pay nothing."""
        with self._making:
            self._for_devices = self._for_devices or _discrete(
                self.interface, self._device, self._program
            )
        return self._for_devices.run_on_device(inputs, targets)

    def after_first_launch(self, kernel: Kernel) -> None:
        super().after_first_launch(kernel)
        if kernel.name in self._to_keep:
            self._to_keep.remove(kernel.name)
            self._device.keep_loaded(self._source, kernel.name, self)

    def enqueue(self, kernel: int) -> None:
        self._launcher.launch(kernel)

    def finish(self) -> None:
        self._device.queue.finish()
