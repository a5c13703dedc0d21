"""OpenCL C, with the CPU's schedule or the GPU mapping."""

from __future__ import annotations

from lift.codegen.dialects import OpenCL, OpenCLGpu
from lift.codegen.printer import print_module, print_team_kernel
from lift.driver.targets.kernels import KernelCode, Kernels, KernelTarget
from lift.ir.errors import DeviceError
from lift.ir.machine import Machine
from lift.runtime import opencl
from lift.runtime.devices import Device, opencl_device
from lift.runtime.executable import Executable, Interface
from lift.runtime.limits import on_device
from lift.runtime.opencl_gpu import for_opencl, gpu_machine


class OpenCLTarget(KernelTarget):
    """It takes the GPU mapping if the machine is a GPU. With no device, it can only emit."""

    def __init__(self, device: Device | None, machine: Machine | None = None) -> None:
        if machine is None:
            assert device is not None
            machine = device.machine if device.listing.is_cpu else gpu_machine(device)
        self.device, self.machine = device, machine
        if machine.gpu:
            self.name, self.dialect = "opencl-gpu", OpenCLGpu()
        else:
            self.name, self.dialect = "opencl", OpenCL()

    @property
    def device_name(self) -> str:
        return self.device.listing.model if self.device else "no device"

    def load(self, kernels: Kernels, interface: Interface) -> Executable:
        # Looking for a device again gives the reason why there is none.
        device = self.device or opencl_device(gpus_first=True)
        return opencl.load(interface, device, self._source(kernels), self.machine.gpu)

    def build_ahead(self, code: KernelCode) -> None:
        if self.device:
            self.device.build_ahead(list(map(self._source, code.parts)))

    def _source(self, kernels: Kernels) -> str:
        return kernels.variant or self.variant(kernels) or kernels.source

    def variant(self, kernels: Kernels) -> str | None:
        if self.device and opencl.has_team(kernels.module, self.device):
            return kernels.source + print_team_kernel(kernels.module)
        listing = self.device and self.device.listing
        is_real_cpu = listing and listing.is_cpu and not listing.is_simulator
        return source_for_cpus(kernels) if self.machine.gpu and is_real_cpu else None


def source_for_cpus(kernels: Kernels) -> str:
    """A GPU's kernels with work-arounds for PoCL, which change no value but would slow a GPU."""
    return print_module(kernels.module, OpenCLGpu(on_cpu=True), 1)


def opencl_gpu_target(name: str | None, profile: Machine | None) -> OpenCLTarget:
    """On a GPU if there is one, and otherwise on any device. A profile needs none."""
    try:
        device = opencl_device(name, gpus_first=True)
    except DeviceError:
        if name or profile is None:
            raise
        return OpenCLTarget(None, for_opencl(profile))
    return gpu_mapping(device, profile)


def gpu_mapping(device: Device, profile: Machine | None) -> OpenCLTarget:
    machine = on_device(for_opencl(profile), device.machine) if profile else gpu_machine(device)
    return OpenCLTarget(device, machine)
