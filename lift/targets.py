"""Targets: where a program runs. Each has a machine, a default strategy and a way to build."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from lift.codegen.dialects import C, Dialect, OpenCL
from lift.codegen.module import Module, build_module
from lift.codegen.printer import print_module
from lift.ir.errors import DeviceError, LiftWarning
from lift.ir.machine import Machine
from lift.ir.terms import Function
from lift.ir.types import leaves
from lift.rewrites.cpu import default
from lift.rewrites.strategy import Strategy
from lift.runtime.devices import Device, opencl_device
from lift.runtime.executable import Executable, Interface, Values, check_capacity
from lift.runtime.native import NativeExecutable
from lift.runtime.opencl import OpenCLExecutable
from lift.runtime.toolchain import Toolchain, c_toolchain
from lift.syntax.modules import suggest


@dataclass(frozen=True)
class Code:
    """A lowered function as a target's source text."""

    function: Function
    module: Module
    source: str
    exact: bool


class Target(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def machine(self) -> Machine: ...

    def strategy(self) -> Strategy: ...

    def emit(self, function: Function, exact: bool, prefix: str) -> Code:
        """The code of a lowered function, with kernels whose names start with `prefix`."""

    def build(self, code: Code, constants: Mapping[int, Values]) -> Executable: ...


class _CpuTarget:
    dialect: Dialect
    machine: Machine

    def strategy(self) -> Strategy:
        return default()

    def emit(self, function: Function, exact: bool, prefix: str) -> Code:
        module = build_module(function, self.machine, prefix)
        source = print_module(module, self.dialect, self.machine.cores, exact)
        return Code(function, module, source, exact)

    def _interface(self, code: Code, constants: Mapping[int, Values]) -> Interface:
        check_capacity(code.module, self.machine)
        inputs = [leaf for param in code.function.params for leaf in leaves(param.type)]
        return Interface(code.module, inputs, leaves(code.function.body.type), constants)


class OpenCLTarget(_CpuTarget):
    name, dialect = "opencl", OpenCL()

    def __init__(self, device: Device, machine: Machine | None = None) -> None:
        self.device, self.machine = device, machine or device.machine

    def build(self, code: Code, constants: Mapping[int, Values]) -> Executable:
        if "cl_khr_fp64" in code.source and not self.device.has_float64:
            raise DeviceError(f"{self.device.name} has no Float64", hint="Use the target c.")
        return OpenCLExecutable(self._interface(code, constants), self.device, code.source)


class CTarget(_CpuTarget):
    name, dialect = "c", C()

    def __init__(self, toolchain: Toolchain, machine: Machine | None = None) -> None:
        self.toolchain, self.machine = toolchain, machine or toolchain.machine

    def build(self, code: Code, constants: Mapping[int, Values]) -> Executable:
        interface = self._interface(code, constants)
        return NativeExecutable(interface, self.toolchain.build(code.source, exact=code.exact))


def _c(device: str | None) -> Target:
    if device:
        raise DeviceError(
            "the target c has no devices to choose from", hint="Use the target opencl."
        )
    return CTarget(c_toolchain())


TARGETS: dict[str, Callable[[str | None], Target]] = {
    "opencl": lambda device: OpenCLTarget(opencl_device(device)),
    "c": _c,
}


def find_target(name: str | Target | None, device: str | None = None) -> Target:
    if name is None:
        return TARGETS["opencl"](device) if device else _default_target()
    if isinstance(name, OpenCLTarget | CTarget):
        return name
    if not isinstance(name, str) or name not in TARGETS:
        hint = suggest(str(name), TARGETS) or f"The targets are {' and '.join(TARGETS)}."
        raise DeviceError(f"there is no target called {name}", hint=hint)
    return TARGETS[name](device)


@functools.cache
def _default_target() -> Target:
    try:
        return TARGETS["opencl"](None)
    except DeviceError as error:
        try:
            target = TARGETS["c"](None)
        except DeviceError:
            raise error from None
    notice = "no OpenCL device works, so the target is c; `lift doctor --install` brings one"
    warnings.warn(notice, LiftWarning, stacklevel=2)
    return target
