"""C with vector extensions, built by the system's compiler."""

from __future__ import annotations

import ctypes
from functools import partial

from lift.codegen.dialects import C
from lift.codegen.printer import print_single_launches
from lift.driver.targets.kernels import Kernels, KernelTarget
from lift.ir.machine import Machine
from lift.runtime.executable import Executable, Interface
from lift.runtime.shared import NativeExecutable
from lift.runtime.toolchain import Toolchain


class CTarget(KernelTarget):
    name, dialect = "c", C()

    def __init__(self, toolchain: Toolchain, machine: Machine | None = None) -> None:
        self.toolchain = toolchain
        self.machine = machine or toolchain.machine

    @property
    def device_name(self) -> str:
        return self.toolchain.name

    def load(self, kernels: Kernels, interface: Interface) -> Executable:
        def stepped() -> ctypes.CDLL:
            launches = print_single_launches(kernels.module, self.machine.cores)
            return self.toolchain.build(kernels.source + launches)

        if interface.runs_once:
            library = stepped()
            return NativeExecutable(interface, library, lambda: library)
        build = partial(self.toolchain.build, kernels.source)
        library = interface.common.built(build)
        return NativeExecutable(interface, library, stepped)
