"""From a function to a module: lower it, cut it into kernels, and plan its memory.

A buffer that one kernel keeps to itself is on the stack if it is small. The others are planned
ahead, and one that is dead gives its memory to a later one.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from lift.codegen import loops as ir
from lift.codegen.barriers import repeatable, synchronised
from lift.codegen.control import Steps, loop_spans
from lift.codegen.dialects import C, Dialect
from lift.codegen.effort import is_worth_sharing
from lift.codegen.groups import PRIVATE_BYTES, Shape, geometry_of, place_arrays
from lift.codegen.kernels import STACK_BYTES, cut
from lift.codegen.loops import Buffer, Variable
from lift.codegen.lower import lower
from lift.codegen.microkernels import with_microkernels
from lift.codegen.module import Allocation, Kernel, Module, Piece, Place, aligned
from lift.codegen.polling import polls_in
from lift.codegen.team import team_size
from lift.codegen.variables import tidy, use_registers
from lift.ir.errors import LiftError
from lift.ir.machine import Machine
from lift.ir.sizes import Operation, Size, Symbol, size
from lift.ir.terms import Function
from lift.ir.types import INT64

_PRIVATE_ARRAYS = 8
"""All the private arrays of a kernel may take as much as this many of the largest."""
_WORKERS_PER_CORE = 4
"""More workers than cores even out a core that starts late."""
_SCRATCH_BYTES = 4 << 20
"""With more scratch memory than this for each worker, there is only one for each core."""


def build_module(
    function: Function, machine: Machine, name: str = "stage", dialect: Dialect | None = None
) -> Module:
    """If the dialect can stop, a module that may run for long has a `fault` even with no checks."""
    dialect = dialect or C()
    lowered, gpu = lower(function, machine.gpu is not None), machine.gpu
    cell = Buffer("signal", INT64, 1)
    if gpu:
        body = synchronised(tidy(use_registers(place_arrays(lowered.body, gpu), gpu.registers)))
    else:
        body = tidy(use_registers(lowered.body))
    inputs, sizes = lowered.inputs, tuple[Size, ...]()
    if function.varying:
        symbols = [symbol for symbol, _ in function.varying]
        table, body = _SizeTable.taken_from(body, symbols, machine)
        pieces, steps = cut(body, cell, table.definitions)
        pieces = list(map(table.supplied, pieces))
        inputs, sizes = (*inputs, table.buffer), table.entries
    else:
        pieces, steps = cut(body, cell)
    if dialect.spills_tiles and not gpu:
        pieces = [with_microkernels(piece, machine.registers, bool(sizes)) for piece in pieces]
    sites = (check.site for piece in pieces for check in ir.find(ir.Check, piece.statements))
    checks = tuple(dict.fromkeys(sites))
    has_polls = any(polls_in(piece.statements, bool(sizes)) for piece in pieces)
    is_long = has_polls or (not gpu and any(loop_spans(steps)))
    fault = Buffer("fault", INT64, 2) if checks or (is_long and dialect.can_stop) else None
    users = Counter(buffer for piece in pieces for buffer in piece.buffers)
    signal = cell if cell in users else None
    kernels = [_kernel(piece, users, fault, machine) for piece in pieces]
    external = [*inputs, *lowered.outputs, *filter(None, [fault, signal])]
    places = _place(kernels, steps, external, machine)
    named = _name_repeats(kernels, places, name)
    outputs, stages = lowered.outputs, lowered.stages
    team = team_size(kernels, steps, machine, bool(sizes))
    return Module(named, steps, inputs, outputs, places, checks, fault, signal, stages, sizes, team)


def _kernel(piece: Piece, users: Counter[Buffer], fault: Buffer | None, machine: Machine) -> Kernel:
    """It has no name yet. `users` counts the kernels that access each buffer."""
    allocated = [node.buffer for node in ir.find(ir.Allocate, piece.statements)]
    own = [buffer for buffer in allocated if users[buffer] == 1 and buffer in piece.buffers]
    local = frozenset(buffer for buffer in own if buffer.space == "local")
    private = local | _private([b for b in own if b.space in (None, "private")], machine)
    scratch = frozenset(own if piece.loop else ()) - private
    groups, group_size = _geometry(piece, scratch, machine)
    if isinstance(piece.loop, ir.Grid) and math.prod(groups) < math.prod(piece.loop.extents):
        piece = replace(piece, loop=repeatable(piece.loop))
    faults = [fault] if fault else []
    buffers = [b for b in piece.buffers if b not in private and b.table is None]
    written = frozenset([*ir.buffers(ir.Store, piece.statements), *faults])
    return Kernel("", piece, groups, group_size, (*buffers, *faults), written, scratch, local)


def _name_repeats(
    kernels: list[Kernel], places: dict[Buffer, Place], prefix: str
) -> tuple[Kernel, ...]:
    """Number the kernels; those that differ only in their arguments share a number."""
    numbers: dict[Hashable, int] = {}
    named = []
    for kernel in kernels:
        arguments = tuple(
            (b, b in kernel.scratch, places[b].offset if places[b].allocation.is_pool else None)
            for b in kernel.buffers
        )
        key = _form((kernel.groups, kernel.group_size, arguments, kernel.code))
        named.append(replace(kernel, name=f"{prefix}{numbers.setdefault(key, len(numbers))}"))
    return tuple(named)


def _private(buffers: list[Buffer], machine: Machine) -> set[Buffer]:
    each = PRIVATE_BYTES if machine.gpu else STACK_BYTES
    private, total = set(), 0
    for buffer in sorted(buffers, key=lambda buffer: buffer.bytes):
        total += buffer.bytes
        if buffer.bytes <= each and total <= _PRIVATE_ARRAYS * each:
            private.add(buffer)
    return private


def _geometry(piece: Piece, scratch: frozenset[Buffer], machine: Machine) -> tuple[Shape, Shape]:
    own = sum(aligned(buffer.bytes) for buffer in scratch if buffer.space != "global")
    if isinstance(piece.loop, ir.Grid) and machine.gpu:
        shared = sum(aligned(buffer.bytes) for buffer in scratch) - own
        return geometry_of(piece.loop, machine.gpu, own, shared)
    tasks = piece.loop.symbol.interval[1] + 1 if isinstance(piece.loop, ir.For) else 1
    per_core = 1 if own > _SCRATCH_BYTES else _WORKERS_PER_CORE
    return (int(min(tasks, machine.cores * per_core)),), (1,)


def _lifetimes(kernels: list[Kernel], steps: Steps) -> dict[Buffer, range]:
    """The kernels during which each buffer is live. One that outlives a round spans the loop."""
    lives: dict[Buffer, range] = {}
    for k, kernel in enumerate(kernels):
        for buffer in kernel.buffers:
            lives[buffer] = range(lives[buffer].start if buffer in lives else k, k + 1)
    for loop in loop_spans(steps):
        for buffer in {buffer for k in loop for buffer in kernels[k].buffers}:
            life = lives[buffer]
            if life.start < loop.start or life.stop > loop.stop:
                lives[buffer] = range(min(life.start, loop.start), max(life.stop, loop.stop))
    return lives


def _place(
    kernels: list[Kernel], steps: Steps, external: list[Buffer], machine: Machine
) -> dict[Buffer, Place]:
    places: dict[Buffer, Place] = {}
    needs = {buffer: kernel.bytes_of(buffer) for kernel in kernels for buffer in kernel.buffers}
    pool = Allocation(0, is_pool=True)
    for kernel in kernels:
        for buffer in kernel.buffers if len(kernel.buffers) > machine.arguments else ():
            if buffer.varying is not None:
                raise LiftError("a kernel has too many arrays for their sizes to vary")
            if buffer not in places:
                places[buffer] = Place(pool, pool.bytes)
                pool.bytes += aligned(needs[buffer])
    for buffer in external:
        places.setdefault(buffer, Place(Allocation(buffer.bytes)))
    born: list[list[Buffer]] = [[] for _ in kernels]
    dead: list[list[Buffer]] = [[] for _ in kernels]
    for buffer, life in _lifetimes(kernels, steps).items():
        if buffer not in places:
            born[life[0]].append(buffer)
            dead[life[-1]].append(buffer)
    free: list[Allocation] = []
    for starting, ending in zip(born, dead, strict=True):
        for buffer in starting:
            closest = min(free, key=lambda a: abs(a.bytes - needs[buffer]), default=None)
            allocation = free.pop(free.index(closest)) if closest else Allocation(0)
            allocation.bytes = max(allocation.bytes, needs[buffer])
            places[buffer] = Place(allocation)
        free += [places[buffer].allocation for buffer in ending]
    return places


def _form(code: object) -> Hashable:
    """A key for nested tuples of nodes, buffers and numbers, in which names are positions."""
    numbers: dict[object, int] = {}

    def number(thing: object) -> int:
        return numbers.setdefault(thing, len(numbers))

    def key(item: object) -> Hashable:
        match item:
            case tuple():
                return tuple(map(key, item))
            case Size(terms):
                return key(terms)
            case Symbol():
                # The printer reads ranges, to choose a cheaper division.
                return number(item), item.interval
            case Operation(operator, left, right):
                return operator, key(left), key(right)
            case Variable(_, scalar, lanes):
                return number(item), scalar, lanes
            case Buffer() if item in numbers:
                return number(item)
            case Buffer(_, scalar, count, table, space, varying):
                return number(item), scalar, count, repr(table), space, key(varying)
            case ir.Constant(value, scalar):
                # As text, since 0.0 equals -0.0 and NaN equals nothing.
                return repr(value), scalar
            case ir.Node():
                return type(item), *(key(part) for _, part in ir.parts(item))
        return item

    return key(code)


@dataclass(frozen=True)
class _SizeTable:
    """How kernels get the sizes that vary: from a table, which is the module's last input.

    Each kernel reads those that it needs, and works out again whatever follows from them alone. So
    one source serves all sizes, and only the allocations differ.
    """

    buffer: Buffer
    entries: tuple[Size, ...]
    """The symbols; the strides of the arrays of which each worker may have a copy; and last,
    whether the call is worth several cores."""
    definitions: dict[Symbol, ir.DefineIndex]
    """In order."""

    @staticmethod
    def taken_from(
        body: ir.Block, symbols: Sequence[Symbol], machine: Machine
    ) -> tuple[_SizeTable, ir.Block]:
        """The table, and the statements without the indices that follow from it."""
        allocated = (node.buffer for node in ir.find(ir.Allocate, body))
        strides = (buffer.stride for buffer in allocated if buffer.varying is not None)
        entries = tuple(dict.fromkeys([*map(size, symbols), *map(size, strides)]))
        entries += (is_worth_sharing(body, symbols, machine),)
        buffer = Buffer("sizes", INT64, len(entries))
        definitions = {
            symbol: ir.DefineIndex(symbol, ir.Load(buffer, size(k), INT64))
            for k, symbol in enumerate(symbols)
        }
        rest = []
        for statement in body:
            match statement:
                case ir.DefineIndex(symbol, ir.Index(value)) if value.symbols <= definitions.keys():
                    definitions[symbol] = statement
                case _:
                    rest.append(statement)
        return _SizeTable(buffer, entries, definitions), tuple(rest)

    def supplied(self, piece: Piece) -> Piece:
        """A kernel that starts by defining the sizes that it uses."""
        needed = set(ir.contents(piece.statements))
        for buffer in [item for item in needed if isinstance(item, Buffer)]:
            needed |= size(buffer.length).symbols
        first: list[ir.Statement] = []
        for symbol, definition in reversed(self.definitions.items()):
            if symbol in needed:
                first.insert(0, definition)
                needed.update(ir.contents([definition]))
        return replace(piece, body=(*first, *piece.body))
