"""The price of an operation, a load or a store, within the loops that are open around it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from explore.cost.accesses import Index, Level, View, is_written_out, missed_bytes
from lift.ir import patterns as p
from lift.ir.machine import Machine
from lift.ir.primitives import Primitive

# Cycles of one core, or of one work-item.
_OPERATION, _LOAD, _STORE, _LOOP_STEP = 0.5, 0.5, 1.0, 0.5
_FLOAT_LATENCY = 4
_L2_BYTES_A_CYCLE, _MEMORY_BYTES_A_CYCLE = 32, 8
_CPU_LAUNCH, _GPU_LAUNCH = 10_000, 5_000
_WARPS_AT_ONCE = 4
_PRIVATE_BYTES = 1024
"""A GPU keeps an array this small near its work-item."""


@dataclass(frozen=True, slots=True)
class Estimate:
    cycles: float
    operations: float
    """Scalar operations on the program's data."""
    bytes: float
    """Loaded and stored, from any memory other than registers."""


class Ledger:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.levels: list[Level] = []
        self._cycles = self._memory_cycles = self._operations = self._bytes = 0.0
        self._runs = 1.0
        """How often the code at hand runs."""
        self._turns = 1.0
        """How many of those runs come one after another."""
        self._idle = dict.fromkeys(p.GENERATES, 1) | _processors(machine)
        self._fetched: set[object] = set()

    def total(self) -> Estimate:
        return Estimate(self._cycles + self._memory_cycles, self._operations, self._bytes)

    @property
    def lanes(self) -> float:
        if self.machine.gpu:
            return 1
        return math.prod(level.trips for level in self.levels if level.kind is p.GENERATE_VEC)

    @contextmanager
    def loop(self, kind: Primitive, trips: float, chained: bool = False) -> Iterator[Index]:
        """In a `chained` loop, each step waits for a float from the one before."""
        runs, turns, idle, start = self._runs, self._turns, self._idle.get(kind, 1), self._cycles
        if kind in p.LAUNCHES and not any(level.kind in p.LAUNCHES for level in self.levels):
            self._cycles += turns * (_GPU_LAUNCH if self.machine.gpu else _CPU_LAUNCH)
        is_vector = kind is p.GENERATE_VEC and not self.machine.gpu
        level = Level(kind, trips, min(trips, 1) if is_vector else math.ceil(trips / idle))
        self._idle[kind] = max(idle // max(int(trips), 1), 1)
        self._runs, self._turns = runs * trips, turns * level.turns
        self._cycles += 0 if is_written_out(level) else self._turns * _LOOP_STEP
        self.levels.append(level)
        yield Index({level: 1})
        self.levels.pop()
        if chained:
            # The longer of the two decides, but less work beside a chain is still better.
            less, more = sorted((self._cycles - start, self._turns * _FLOAT_LATENCY))
            self._cycles = start + more + less / 8
        self._runs, self._turns, self._idle[kind] = runs, turns, idle

    @contextmanager
    def branch(self) -> Iterator[None]:
        """One of two, each taken half of the time. A vector takes both."""
        runs, turns = self._runs, self._turns
        self._runs, self._turns = runs / 2, turns / (1 if self.lanes > 1 else 2)
        yield
        self._runs, self._turns = runs, turns

    def compute(self, weight: float, width: int = 4, lane_by_lane: bool = False) -> None:
        """An operation that takes as long as `weight` additions."""
        self._operations += self._runs
        lanes = self.lanes
        parts = lanes if lane_by_lane else math.ceil(lanes * width / self.machine.vector_bytes)
        self._cycles += self._turns * weight * parts * _OPERATION

    def access(self, view: View, is_store: bool = False) -> None:
        """A scalar is loaded or stored."""
        buffer, steps, machine = view.buffer, view.offset.steps, self.machine
        fits = buffer.is_temporary and buffer.bytes <= machine.registers * machine.vector_bytes
        if not self._runs or (fits and all(map(is_written_out, steps))):
            return
        turns, runs, innermost = self._turns, self._runs, None
        for level in reversed(self.levels):
            # It moves out of inner loops that it doesn't depend on, and unrolled copies share it.
            if steps.get(level):
                innermost = innermost or (None if is_written_out(level) else level)
            elif innermost is None and not is_store and level.kind not in _ON_GRIDS:
                turns, runs = turns / level.turns, runs / level.trips
        work = view.offset.work.get(innermost, 0) if innermost else 0
        price = (_STORE if is_store else _LOAD) * self._pieces(view) + work * _OPERATION
        self._cycles += turns * price
        self._bytes += runs * buffer.width
        # The reads of a stencil, which differ by constants, share their lines.
        if not buffer.is_local and (key := (buffer, *steps.items())) not in self._fetched:
            self._fetched.add(key)
            self._fetch(view)

    def _pieces(self, view: View) -> float:
        """The instructions, or on a GPU the transactions, that one access takes."""
        kinds = (p.GENERATE_GLOBAL, p.GENERATE_LOCAL) if self.machine.gpu else (p.GENERATE_VEC,)
        lane = next((level for level in reversed(self.levels) if level.kind in kinds), None)
        stride = abs(view.offset.steps.get(lane, 0)) if lane else 0
        if gpu := self.machine.gpu:
            buffer = view.buffer
            if buffer.is_local or (buffer.is_temporary and buffer.bytes <= _PRIVATE_BYTES):
                return 1
            # The warps take turns, each with a transaction for every line that it touches.
            return _WARPS_AT_ONCE * min(max(stride / buffer.width, 1), gpu.warp)
        if lane is None or not stride:
            return 1
        if stride == view.buffer.width:
            return math.ceil(lane.trips * stride / self.machine.vector_bytes)
        return 2 * lane.trips

    def _fetch(self, view: View) -> None:
        machine = self.machine
        # Several arrays share a cache. The memory beyond it serves all the cores.
        near, far = (
            missed_bytes(view, self.levels, cache / 2)
            for cache in (machine.l1_bytes, machine.l2_bytes)
        )
        busy = math.prod(x.trips / x.turns for x in self.levels if x.kind in _SHARED)
        channels = min(busy, machine.cores) if machine.gpu else math.sqrt(busy)
        self._memory_cycles += near / _L2_BYTES_A_CYCLE / min(busy, machine.cores)
        self._memory_cycles += far / _MEMORY_BYTES_A_CYCLE / channels


_ON_GRIDS = (p.GENERATE_GLOBAL, p.GENERATE_GROUP, p.GENERATE_LOCAL)
_SHARED = (p.GENERATE_PAR, *_ON_GRIDS)


def _processors(machine: Machine) -> dict[Primitive, int]:
    """How many iterations of each kind of parallel loop run at once."""
    items = machine.gpu.warp * _WARPS_AT_ONCE if machine.gpu else 1
    return {
        p.GENERATE_PAR: machine.cores * items,
        p.GENERATE_GLOBAL: machine.cores * items,
        p.GENERATE_GROUP: machine.cores,
        p.GENERATE_LOCAL: items,
    }
