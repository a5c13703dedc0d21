"""Chooses an OpenCL device that works, and builds programs for it."""

from __future__ import annotations

import functools
import json
import shutil
import threading
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from lift.ir.activity import doing
from lift.ir.errors import DeviceError
from lift.ir.machine import Machine
from lift.runtime.cache import Key, disk_cache
from lift.runtime.host import host_machine, processor_identity
from lift.runtime.platforms import (
    Listing,
    check_not_forked,
    cl,
    driver_compiling,
    listings,
    open_context,
)
from lift.runtime.pocl_cache import pocl_cache
from lift.runtime.probe import Verdict, fresh_listings, in_new_process, probe

_FIX = "Run `lift doctor --install` to get a driver that works; it needs no root."
# Oclgrind ignores the options that silence warnings, and prints their count.
_NO_WARNINGS = '#pragma clang diagnostic ignored "-Weverything"\n'

# Starting OpenCL and building both touch state that belongs to the whole process.
_lock = threading.Lock()
_opened: dict[int, Device] = {}


@dataclass(frozen=True, eq=False)
class Device:
    """An OpenCL device that has built and launched a kernel, with one in-order queue."""

    listing: Listing
    context: cl.Context
    queue: cl.CommandQueue
    machine: Machine
    shares_memory: bool
    """Whether host and kernels see each other's writes to a USE_HOST_PTR buffer with no map."""
    has_float64: bool

    @property
    def name(self) -> str:
        return self.listing.name

    def build(self, source: str) -> cl.Program:
        """Build OpenCL C, or take what an earlier process made of it."""
        check_not_forked()
        options, key = self._options(), self._key(source)
        if self.listing.is_simulator:
            source = _NO_WARNINGS + source
        cached = pocl_cache().building(key) if self.listing.is_pocl else nullcontext()
        try:
            with _lock, cached, driver_compiling(self.listing), warnings.catch_warnings():
                warnings.simplefilter("ignore", cl.CompilerWarning)
                program: cl.Program = cl.Program(self.context, source).build(options)
        except cl.Error as error:
            raise DeviceError(f"{self.listing} can't build the program:\n{error}") from error
        return program

    def build_ahead(self, sources: Sequence[str]) -> None:
        """Build in a process of its own, for this one to find the results in the cache.

        At its first build PoCL reads its library of built-in functions, about 300 MB, and never
        lets go of it. What fails there is left to this process, which builds it and reports it.
        """
        if not self.listing.is_pocl or pocl_cache().has_compiled:
            return
        if missing := [each for each in sources if disk_cache().get(self._key(each)) is None]:
            doing("building the kernels")
            with suppress(DeviceError):
                in_new_process(_build_all, asdict(self.listing), missing)

    def keep_loaded(self, source: str, kernel: str, owner: object) -> None:
        if self.listing.is_pocl:
            pocl_cache().keep_loaded(self._key(source), kernel, owner)

    def _key(self, source: str) -> Key:
        return ("opencl", *self.listing.identity, processor_identity(), *self._options(), source)

    def _options(self) -> list[str]:
        options = ["-w"]
        if self.listing.is_simulator:
            # The optimiser emits instructions that Oclgrind can't interpret.
            options.append("-cl-opt-disable")
        exact_division = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        if not self.listing.is_cpu and self.queue.device.single_fp_config & exact_division:
            # OpenCL lets these two be off by several units in the last place, and GPUs' are.
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        return options


@dataclass(frozen=True)
class DeviceReport:
    """One device's line in a survey."""

    listing: Listing
    problem: str
    """Why the device doesn't work; empty if it does."""

    @property
    def works(self) -> bool:
        return not self.problem

    @property
    def usable(self) -> bool:
        """Whether Lift would run on it without being asked to by name."""
        return self.works and not self.listing.is_simulator


def opencl_device(name: str | None = None, *, gpus_first: bool = False) -> Device:
    """The best device that works, of those with `name` in their own or their platform's name."""
    check_not_forked()
    with _lock:
        problems = []
        for listing in sorted(_candidates(name), key=lambda each: gpus_first and not each.is_gpu):
            verdict = _verdict(listing)
            if not verdict.problem:
                return open_device(listing, verdict)
            problems.append(f"\n  {listing}: {verdict.problem}")
    if not problems:
        raise DeviceError("no OpenCL device was found", hint=_FIX)
    which = f"named {name!r} " if name else ""
    raise DeviceError(f"no OpenCL device {which}can run a kernel:{''.join(problems)}", hint=_FIX)


def device_with(context: cl.Context) -> Device | None:
    """The device whose context this is, if it is one of Lift's."""
    return _opened.get(context.int_ptr)


def survey() -> list[DeviceReport]:
    """Try every device afresh, the best first.

    No driver is loaded into this process, so a survey after `driver.install` sees the new one.
    """
    return [DeviceReport(each, _probe_and_remember(each).problem) for each in fresh_listings()]


def _build_all(fields: dict[str, Any], sources: Sequence[str]) -> list[int]:
    """The builds enter the cache as the process exits."""
    device = open_device(Listing(**fields), Verdict())
    return [device.build(source).num_kernels for source in sources]


def _candidates(name: str | None) -> list[Listing]:
    every = listings()
    if not name:
        return [listing for listing in every if not listing.is_simulator]
    if named := [listing for listing in every if listing.matches(name)]:
        return named
    raise DeviceError(
        f"no OpenCL device has {name!r} in its name",
        hint=f"The devices are: {'; '.join(map(str, every))}." if every else _FIX,
    )


@functools.cache
def _verdict(listing: Listing) -> Verdict:
    remembered = disk_cache().get(_verdict_key(listing))
    if remembered is None:
        return _probe_and_remember(listing)
    return Verdict(shares_memory=json.loads(remembered))


def _probe_and_remember(listing: Listing) -> Verdict:
    verdict = probe(listing)
    # A failure is never remembered: its cause may be mended in ways that no key would show.
    if verdict.problem:
        disk_cache().forget(_verdict_key(listing))
    else:
        disk_cache().put(_verdict_key(listing), json.dumps(verdict.shares_memory).encode())
    return verdict


def _verdict_key(listing: Listing) -> Key:
    # PoCL needs the system's linker at a kernel's first launch.
    linker = shutil.which("ld") or ""
    return ("probe", *listing.identity, str(listing.number), processor_identity(), linker)


@functools.cache
def open_device(listing: Listing, verdict: Verdict) -> Device:
    try:
        context = open_context(listing)
        queue = cl.CommandQueue(context)
    except cl.Error as error:
        raise DeviceError(f"{listing} can't be opened: {error}", hint=_FIX) from error
    device = queue.device
    has_float64 = "cl_khr_fp64" in device.extensions.split()
    # A GPU may pass the probe and still copy or cache the host's memory at other sizes.
    shares_memory = verdict.shares_memory and listing.is_cpu
    has_team = listing.is_pocl and listing.is_cpu and shares_memory
    machine = replace(_machine(device), has_team=has_team)
    opened = Device(listing, context, queue, machine, shares_memory, has_float64)
    _opened[context.int_ptr] = opened
    return opened


def _machine(device: cl.Device) -> Machine:
    """The device as the CPU's schedule sees it, with the host's vector unit and caches."""
    return replace(
        host_machine(),
        cores=device.max_compute_units,
        memory_bytes=device.global_mem_size,
        buffer_bytes=device.max_mem_alloc_size,
        arguments=device.max_parameter_size // (device.address_bits // 8),
    )
