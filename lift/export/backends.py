"""The targets that can be exported, and the host runtime of each."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

from lift.driver.options import Options
from lift.driver.targets import CTarget, KernelTarget, find_target
from lift.ir.errors import DeviceError
from lift.ir.machine import Machine
from lift.runtime.toolchain import c_toolchain

PORTABLE = Machine(cores=8, vector_bytes=16, registers=16, l1_bytes=32 << 10, l2_bytes=256 << 10)
"""What every x86-64 and AArch64 processor has. The cores only set how finely work is divided."""


@dataclass(frozen=True)
class Backend:
    name: str
    """Of its file in `c/src`."""
    suffix: str
    """Of its kernels' files."""


NATIVE, OPENCL, CUDA = Backend("native", "c"), Backend("opencl", "cl"), Backend("cuda", "cu")
BACKENDS = {"c": NATIVE, "opencl": OPENCL, "opencl-gpu": OPENCL, "cuda": CUDA}


def target_to_export(options: Options, native: bool) -> KernelTarget:
    """The default is `c`, since that asks least of the machine that the folder goes to."""
    name = options.target or ("opencl" if options.device or options.profile else "c")
    target = find_target(name, options.device, options.profile)
    if not isinstance(target, KernelTarget) or target.name not in BACKENDS:
        hint = f"`lift emit` writes its code. The targets to export are {', '.join(BACKENDS)}."
        raise DeviceError(f"the target {target.name} can't be exported as a C library", hint=hint)
    if native and not isinstance(target, CTarget):
        raise DeviceError(f"--native is for the target c, not {target.name}")
    is_portable = isinstance(target, CTarget) and not native
    exported = CTarget(c_toolchain(), PORTABLE) if is_portable else copy.copy(target)
    # A library launches its kernels one by one.
    exported.machine = replace(exported.machine, has_team=False)
    return exported
