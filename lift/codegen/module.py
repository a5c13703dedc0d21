"""A compiled program, before it is printed: its kernels, and where each buffer lies."""

from __future__ import annotations

import math
from collections.abc import Callable, KeysView
from dataclasses import dataclass, field, replace

from lift.codegen import loops as ir
from lift.codegen.control import Steps
from lift.codegen.loops import Buffer
from lift.ir.memo import cached_property
from lift.ir.sizes import Size, Symbol
from lift.ir.varying import Length

ALIGNMENT = ir.ALIGNMENT
LEAST_BYTES = 8
"""No driver allows an empty allocation, and a masked lane reads the start of an empty array."""


@dataclass(eq=False)
class Allocation:
    """A block of the device's memory."""

    bytes: int
    is_pool: bool = False
    """Whether it holds many buffers at once, for kernels that would have too many arguments."""


@dataclass(frozen=True)
class Place:
    allocation: Allocation
    offset: int = 0


@dataclass(frozen=True)
class Piece:
    """The statements of one kernel. If it has a parallel loop, that follows `body`."""

    body: ir.Block
    loop: ir.For | ir.Grid | None = None

    @property
    def statements(self) -> ir.Block:
        return (*self.body, self.loop) if self.loop else self.body

    @cached_property
    def buffers(self) -> KeysView[Buffer]:
        """Those that it loads or stores, in the order of the code."""
        return dict.fromkeys(access.buffer for access in ir.accesses(self.statements)).keys()


@dataclass(frozen=True)
class Kernel:
    name: str
    """Kernels of one name have the same code, which is built once."""
    piece: Piece
    groups: tuple[int, ...]
    group_size: tuple[int, ...]
    """In both, dimension 0 comes first. Work-items run in step along it."""
    buffers: tuple[Buffer, ...]
    """Those that it doesn't keep on the stack."""
    written: frozenset[Buffer]
    scratch: frozenset[Buffer]
    """Those of which each worker has its own copy; or each group, if they are a group's."""
    local: frozenset[Buffer] = frozenset()
    """Those that it keeps in local memory."""

    @property
    def workers(self) -> int:
        return math.prod(self.groups) * math.prod(self.group_size)

    def bytes_of(self, buffer: Buffer) -> int:
        """What one of its buffers takes, with all its copies."""
        copies = math.prod(self.groups) if buffer.space == "global" else self.workers
        return aligned(buffer.bytes) * copies if buffer in self.scratch else buffer.bytes

    @property
    def code(self) -> ir.Block:
        """Its statements, without those that only announce another kernel's buffers."""
        statements = self.piece.statements
        own = self.piece.buffers - self.buffers
        return tuple(s for s in statements if not isinstance(s, ir.Allocate) or s.buffer in own)


@dataclass(frozen=True)
class Module:
    kernels: tuple[Kernel, ...]
    steps: Steps
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    places: dict[Buffer, Place]
    checks: tuple[ir.Site, ...]
    fault: Buffer | None
    """The number of the check that failed, counted from 1, and its index. While the first isn't 0,
    kernels do nothing, so the host also uses it to stop a long call."""
    signal: Buffer | None
    """The count or the test that the host's next step depends on."""
    stages: tuple[tuple[str, ir.Block], ...] = field(default=(), repr=False, compare=False)
    """Each stage's statements as they were first lowered, for `stages_by_kernel`."""
    sizes: tuple[Size, ...] = ()
    """If sizes vary: what the last input holds."""
    team: int = 0
    """The threads that may stay together to run all its steps. With none, each is a launch."""
    origins: tuple[tuple[str, ...], ...] | None = None
    """If it has no statements: what `stages_by_kernel` gave while it had."""

    @property
    def distinct_kernels(self) -> list[Kernel]:
        """The first kernel of each name."""
        first: dict[str, Kernel] = {}
        for kernel in self.kernels:
            first.setdefault(kernel.name, kernel)
        return list(first.values())

    @property
    def tables(self) -> list[Buffer]:
        """The arrays whose contents are part of the source."""
        buffers = (buffer for kernel in self.distinct_kernels for buffer in kernel.piece.buffers)
        return [buffer for buffer in dict.fromkeys(buffers) if buffer.table is not None]

    def arguments(self, kernel: Kernel) -> list[Allocation]:
        return list(dict.fromkeys(self.places[buffer].allocation for buffer in kernel.buffers))

    @property
    def allocations(self) -> list[Allocation]:
        return list(dict.fromkeys(place.allocation for place in self.places.values()))

    @property
    def temporary_bytes(self) -> int:
        external = sum(buffer.bytes for buffer in (*self.inputs, *self.outputs))
        return sum(allocation.bytes for allocation in self.allocations) - external


def aligned(count: int) -> int:
    return -(-count // ALIGNMENT) * ALIGNMENT


def stages_by_kernel(module: Module) -> list[tuple[str, ...]]:
    """Which of a program's stages each kernel comes from.

    Passes rebuild statements but keep the things in them, so a stage owns those it introduces.
    A kernel is of the stages whose loops it runs; with no loop, of those whose values it sets.
    """
    if module.origins is not None:
        return list(module.origins)
    owners: dict[object, str] = {}
    for stage, statements in module.stages:
        for item in ir.contents(statements):
            if isinstance(item, Symbol | ir.Variable):
                owners.setdefault(item, stage)
            elif isinstance(item, ir.Store):
                owners.setdefault(item.buffer, stage)

    def named(items: list[object]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(owners[item] for item in items if item in owners))

    found = []
    for kernel in module.kernels:
        loops, values = list[object](), list[object]()
        for node in ir.contents(kernel.piece.statements):
            match node:
                case ir.For(index) | ir.Grid(_, (index, *_)):
                    loops.append(index)
                case ir.Declare(place) | ir.Assign(place) | ir.Store(place):
                    values.append(place)
        found.append(named(loops) or named(values))
    return found


def without_code(module: Module) -> Module:
    """What running a module needs besides its source. It can't be printed or analysed."""
    kernels = tuple(replace(kernel, piece=Piece(())) for kernel in module.kernels)
    return replace(module, kernels=kernels, stages=(), origins=tuple(stages_by_kernel(module)))


def sized(module: Module, value: Callable[[Length], int]) -> Module:
    """A module whose sizes vary, for one call. It can be launched, but not printed or analysed."""
    # A length is negative only where a requirement has failed, or the array is never made.
    buffers = {
        old: replace(old, count=max(0, value(old.length)), varying=None) for old in module.places
    }
    kernels = tuple(
        replace(
            kernel,
            piece=Piece(()),
            buffers=tuple(buffers[each] for each in kernel.buffers),
            written=frozenset(buffers.get(each, each) for each in kernel.written),
            scratch=frozenset(buffers[each] for each in kernel.scratch),
        )
        for kernel in module.kernels
    )
    allocations = {a: a if a.is_pool else Allocation(0) for a in module.allocations}
    places = {
        buffers[old]: Place(allocations[place.allocation], place.offset)
        for old, place in module.places.items()
    }
    needs = [(buffer, buffer.bytes) for buffer in places]
    needs += [(buffer, kernel.bytes_of(buffer)) for kernel in kernels for buffer in kernel.scratch]
    for buffer, count in needs:
        allocation = places[buffer].allocation
        allocation.bytes = max(allocation.bytes, count)
    return Module(
        kernels,
        module.steps,
        tuple(buffers[each] for each in module.inputs),
        tuple(buffers[each] for each in module.outputs),
        places,
        tuple((value(length), span) for length, span in module.checks),
        module.fault and buffers[module.fault],
        module.signal and buffers[module.signal],
        team=module.team,
    )
