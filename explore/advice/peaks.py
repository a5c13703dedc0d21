"""A device's peaks, which are the roofs of its roofline.

The programs of `peaks.lift` measure them, once for each device, and the disk cache remembers them.
"""

from __future__ import annotations

import hashlib
import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import lift
from explore.measuring.stopwatch import kernel_times
from lift.driver.targets.c import CTarget
from lift.driver.targets.cuda import CudaTarget
from lift.driver.targets.kernels import KernelTarget
from lift.driver.targets.opencl import OpenCLTarget
from lift.ir.errors import DeviceError
from lift.ir.machine import Machine
from lift.ir.scalars import Values
from lift.ir.types import Scalar
from lift.runtime.cache import Key, disk_cache
from lift.runtime.cuda.devices import cuda_device
from lift.runtime.devices import opencl_device
from lift.runtime.executable import aligned_empty
from lift.runtime.host import processor_identity, shared_cache_bytes

PROGRAMS = Path(__file__).with_name("peaks.lift")

_VECTORS = 8
"""Accumulators side by side."""
_STREAMS = 4
_GPU_ITEMS = 2048
"""For each compute unit."""
_UNDISTURBED = 0.8
"""The share of the cores' time that the arithmetic must have got in its best turn."""


@dataclass(frozen=True)
class Level:
    """A cache, or the main memory."""

    name: str
    capacity: int | None
    """In bytes, over all cores; None for the main memory."""
    bandwidth: float
    """In bytes a second."""


@dataclass(frozen=True)
class Peaks:
    device: str
    cores: int
    vector_bytes: int | None
    """None for a GPU, whose work-items take the place of lanes."""
    arithmetic: Mapping[str, float]
    """Operations a second, for `Float32` and, if the device has it, `Float64`."""
    levels: tuple[Level, ...]
    """The smallest first."""
    core_bandwidth: float
    """What one core alone gets from the main memory."""
    addition: float
    """The seconds until a sum of two floats can be used."""
    launch: float
    parallel_launch: float
    """The seconds to launch a kernel and wait for it: with one task, and on all cores."""
    is_disturbed: bool = False
    """Whether other programs took a good part of the cores all the time that it was measured."""

    def rate(self, scalar: Scalar) -> float:
        return self.arithmetic.get(scalar.name) or max(self.arithmetic.values())

    def lanes(self, scalar: Scalar) -> int:
        return max(1, 8 * (self.vector_bytes or 0) // scalar.bits)

    def level_for(self, working_set: float) -> Level:
        """The best bandwidth for so many bytes, with each cache full of them.

        It has the name of the level that would take the longest over its part.
        """
        seconds, left = dict[str, float](), max(working_set, 1)
        for level in self.levels:
            part = min(left, level.capacity or left)
            seconds[level.name], left = part / level.bandwidth, left - part
        slowest = max(seconds, key=seconds.__getitem__)
        return Level(slowest, None, max(working_set, 1) / sum(seconds.values()))

    def best_with(self, other: Peaks) -> Peaks:
        """Noise only ever slows a measurement, so of two the better figure is the truer."""
        levels = zip(self.levels, other.levels, strict=True)
        return replace(
            self,
            arithmetic={k: max(v, other.arithmetic.get(k, 0)) for k, v in self.arithmetic.items()},
            levels=tuple(replace(a, bandwidth=max(a.bandwidth, b.bandwidth)) for a, b in levels),
            core_bandwidth=max(self.core_bandwidth, other.core_bandwidth),
            addition=min(self.addition, other.addition),
            launch=min(self.launch, other.launch),
            parallel_launch=min(self.parallel_launch, other.parallel_launch),
            is_disturbed=self.is_disturbed and other.is_disturbed,
        )


@dataclass(frozen=True)
class Effort:
    seconds: float = 0.12
    """Of running, for each program."""
    turns: int = 4
    """The programs take turns, so that a busy moment spoils no figure wholly."""
    work: int = 1 << 26
    """The operations or bytes of a launch, for each core: enough to dwarf its overhead."""
    most_bytes: int = 1 << 30


@dataclass(frozen=True)
class Probe:
    """A program with its inputs, and how many operations, bytes or launches a call is."""

    entry: str
    inputs: tuple[Any, ...]
    amount: float


def caches_of(machine: Machine) -> dict[str, int]:
    """What each level holds over all cores."""
    if machine.gpu:
        return {"L2": machine.l2_bytes}
    own = {"L1": machine.cores * machine.l1_bytes, "L2": machine.cores * machine.l2_bytes}
    return own | ({"L3": shared} if (shared := shared_cache_bytes()) > 2 * own["L2"] else {})


def probes_for(machine: Machine, effort: Effort) -> dict[str, list[Probe]]:
    """For each figure, the programs that may reach it."""
    caches = caches_of(machine)
    wanted = max(8 * max(caches.values()), 256 << 20)
    large = min(wanted, effort.most_bytes, machine.buffer_bytes, machine.memory_bytes // 8)
    # All read one array. Zeros would not do, since untouched pages are all the same page.
    data = aligned_empty(large // 4 * 4).view(np.float32)
    data[...] = 1
    maker = (_GpuProbes if machine.gpu else _CpuProbes)(machine, effort, data)
    steps = effort.work // 64
    return {
        "Float32": [maker.arithmetic(np.float32)],
        "Float64": [maker.arithmetic(np.float64)],
        **{name: [maker.cached(capacity)] for name, capacity in caches.items()},
        "memory": [maker.reads(large, machine.cores), maker.streams(large, machine.cores)],
        "core": [] if machine.gpu else [maker.streams(large, 1)],
        "addition": [Probe("additions", (_rounds(steps), np.float32(0.5)), steps)],
        "launch": [Probe("idle", (data[:1],), 1)],
        "parallel launch": [Probe("idle", (data[: 4 * machine.cores],), 1)],
    }


def measure_peaks(target: KernelTarget, device: str, effort: Effort) -> Peaks:
    machine = target.machine
    probes = probes_for(machine, effort)
    runs: list[tuple[str, Callable[[float], float]]] = []
    for figure, programs in probes.items():
        with suppress(*[DeviceError] * (figure == "Float64")):
            runs += [(figure, _runner(probe, target)) for probe in programs]
    rates: dict[str, float] = {}
    cores_got = 0.0
    for figure, run in runs * effort.turns:
        start, spent = time.perf_counter(), time.process_time()
        rates[figure] = max(rates.get(figure, 0), run(effort.seconds / effort.turns))
        if figure == "Float32":
            cores = (time.process_time() - spent) / (time.perf_counter() - start)
            cores_got = max(cores_got, cores)
    is_disturbed = not machine.gpu and cores_got < _UNDISTURBED * machine.cores
    return replace(_peaks(device, machine, rates), is_disturbed=is_disturbed)


def _peaks(device: str, machine: Machine, rates: Mapping[str, float]) -> Peaks:
    caches = [Level(name, capacity, rates[name]) for name, capacity in caches_of(machine).items()]
    return Peaks(
        device,
        machine.cores,
        None if machine.gpu else machine.vector_bytes,
        {name: rates[name] for name in ("Float32", "Float64") if name in rates},
        (*caches, Level("memory", None, rates["memory"])),
        core_bandwidth=rates.get("core", rates["memory"] / machine.cores),
        addition=1 / rates["addition"],
        launch=1 / rates["launch"],
        parallel_launch=1 / rates["parallel launch"],
    )


def _runner(probe: Probe, target: KernelTarget) -> Callable[[float], float]:
    """A function that runs a probe for about so many seconds, and gives its best rate."""
    program = lift.load(PROGRAMS, probe.entry)
    compiled = program.compile(*probe.inputs, target=target, strategy="none")
    result = compiled(*probe.inputs)
    out = result if isinstance(result, np.ndarray) else None

    def run(seconds: float) -> float:
        times = kernel_times(lambda: compiled(*probe.inputs, out=out), seconds)
        return probe.amount / sum(each.seconds for each in times)

    return run


def _rounds(count: int) -> Values:
    return np.zeros(max(1, count), np.int32)


@dataclass(frozen=True)
class _CpuProbes:
    machine: Machine
    effort: Effort
    data: Values

    def arithmetic(self, dtype: type[np.floating[Any]]) -> Probe:
        machine = self.machine
        lanes = machine.vector_bytes // np.dtype(dtype).itemsize
        start = np.ones((4 * machine.cores, machine.registers * 3 // 4, lanes), dtype)
        rounds = _rounds(2 * self.effort.work * machine.cores // start.size)
        entry = "multiplyAdds" if dtype is np.float32 else "wideMultiplyAdds"
        return Probe(entry, (start, rounds, dtype(0.5)), 2 * start.size * len(rounds))

    def cached(self, capacity: int) -> Probe:
        """A shared cache may be shared with other machines too, so little of it is used."""
        own = self.machine.cores * self.machine.l2_bytes
        return self.reads(min(capacity // 2, 4 * own), self.machine.cores)

    def reads(self, count: int, tasks: int) -> Probe:
        xs = self._part(count, tasks, -1, _VECTORS, self.machine.lanes)
        rounds = _rounds(2 * self.effort.work * tasks // xs.nbytes)
        return Probe("reads", (xs, rounds), xs.nbytes * len(rounds))

    def streams(self, count: int, tasks: int) -> Probe:
        xs = self._part(count, _STREAMS, tasks, -1, self.machine.lanes)
        return Probe("streams", (xs,), xs.nbytes + xs[0].nbytes)

    def _part(self, count: int, *shape: int) -> Values:
        """About so many bytes of the data, in a shape with one length left open."""
        unit = -math.prod(shape)
        return self.data[: max(1, min(count // 4, self.data.size) // unit) * unit].reshape(shape)


class _GpuProbes(_CpuProbes):
    def arithmetic(self, dtype: type[np.floating[Any]]) -> Probe:
        start = np.ones((_VECTORS, _GPU_ITEMS * self.machine.cores), dtype)
        rounds = _rounds(2 * self.effort.work // (_VECTORS * _GPU_ITEMS * 4))
        entry = "gpuMultiplyAdds" if dtype is np.float32 else "gpuWideMultiplyAdds"
        return Probe(entry, (start, rounds, dtype(0.5)), 8 * start.size * len(rounds))

    def cached(self, capacity: int) -> Probe:
        return self.reads(capacity // 2, self.machine.cores)

    def reads(self, count: int, tasks: int) -> Probe:
        xs = self._part(count, _VECTORS, -1)
        is_cached = count <= self.machine.l2_bytes
        rounds = _rounds(self.effort.work * tasks // xs.nbytes if is_cached else 1)
        return Probe("gpuReads", (xs, rounds), xs.nbytes * len(rounds) + xs[0].nbytes)

    def streams(self, count: int, tasks: int) -> Probe:
        xs = self._part(count, _STREAMS, -1)
        return Probe("gpuStreams", (xs,), xs.nbytes + xs[0].nbytes)


EFFORT = Effort()


class Meter:
    """The peaks of the device that a target runs on."""

    def __init__(
        self, target: KernelTarget, note: Callable[[str], None], anew: bool = False
    ) -> None:
        """With `anew`, what is remembered is replaced."""
        self._target, self._name, identity = _own_target(target)
        machine, programs = self._target.machine, PROGRAMS.read_bytes()
        shape = f"{machine.cores} {machine.vector_bytes} {caches_of(machine)} {EFFORT}"
        self._key = ("peaks", *identity, shape, hashlib.sha256(programs).hexdigest())
        self._note, self._anew = note, anew

    def remembered(self) -> Peaks | None:
        text = disk_cache().get(self._key)
        if text is None:
            return None
        try:
            fields = json.loads(text)
            return Peaks(**fields | {"levels": tuple(Level(**each) for each in fields["levels"])})
        except (TypeError, KeyError):
            return None  # Another version of Lift wrote it.

    def peaks(self) -> Peaks:
        """Those that are remembered, unless they were measured on a busy machine."""
        known = None if self._anew else self.remembered()
        return known if known and not known.is_disturbed else self.measure(known)

    def beaten(self, peaks: Peaks) -> Peaks:
        """After a kernel has beaten them, which shows that they may be too low."""
        self._note("a kernel beats the roof")
        return self.measure(peaks)

    def measure(self, earlier: Peaks | None = None) -> Peaks:
        """Measure now, keep whichever earlier figures were better, and remember the result."""
        self._note(f"measuring the peaks of {self._name}")
        peaks = measure_peaks(self._target, self._name, EFFORT)
        peaks = peaks.best_with(earlier) if earlier else peaks
        disk_cache().put(self._key, json.dumps(asdict(peaks)).encode())
        if peaks.is_disturbed:
            self._note("the machine is busy, so they are too low, and will be measured again")
        return peaks


def _own_target(target: KernelTarget) -> tuple[KernelTarget, str, Key]:
    """The mapping that suits the device, whatever the profile; its name; and what identifies it."""
    if isinstance(target, OpenCLTarget):
        device = target.device or opencl_device(gpus_first=True)
        if device.listing.is_simulator:
            hint = "Choose a real device with --device."
            raise DeviceError(f"{device.name} is a simulator, whose times mean nothing", hint=hint)
        return OpenCLTarget(device), device.name, (*device.listing.identity, processor_identity())
    if isinstance(target, CudaTarget):
        gpu = target.device or cuda_device()
        return CudaTarget(gpu), gpu.name, ("cuda", str(gpu))
    if isinstance(target, CTarget):
        tools = target.toolchain
        identity = tools.version, *tools.command, *tools.flags, processor_identity()
        return CTarget(tools), "this processor", identity
    raise DeviceError(f"there is no way to measure the peaks of the target {target.name}")
