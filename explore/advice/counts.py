"""What one launch of a kernel does, counted from its loop IR.

`lift.analysis` estimates a term's work. A roofline needs the work that the generated code really
does, kernel by kernel and with its tails, so this counts that. It takes the cost of each operation,
the rates and the thresholds from the cost model.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from explore.advice.domains import Domain, Integers
from lift.analysis.traffic import PREFETCHED_BYTES
from lift.codegen import loops as ir
from lift.codegen.module import Kernel, Module
from lift.ir.machine import Machine
from lift.ir.primitives import BUILT_INS
from lift.ir.scalars import INFIX, Values
from lift.ir.sizes import Size, Symbol, size
from lift.ir.types import FLOAT32, FLOAT64, Scalar

_SECTOR_BYTES = 32
"""The bytes of a GPU's global memory that are fetched together."""
_MOVES = {"cast", "splat", "vector", "lane", "Bits", "FromBits", "encode", "decode", "negation"}
_CONTROL = {"and", "any"}
_COSTS = {op.name: op.cost for op in (*BUILT_INS.values(), *INFIX.values())}
"""In multiply-adds. An operation that only the loop IR has, such as `fma`, costs one."""
_OVERLAPPED_STEPS = 16
"""A processor runs ahead into the next fold, if this one is no longer than this."""
_INTEGER_DELAY = 0.25
"""An operation on integers takes one cycle, where a sum of floats takes about four."""

Delays = dict[Hashable, float]
"""How long a value comes after each of the places that it was computed from, in additions."""


@dataclass(frozen=True, eq=False)
class Transfer:
    """A load or a store in the code, of an array that isn't on the stack."""

    buffer: ir.Buffer
    offset: Size
    lanes: int
    is_load: bool
    is_local: bool
    """Whether the array is in a GPU's local memory."""
    count: float
    """How often it runs, over all tasks."""
    neighbours: Values | None
    """As `Domain.neighbours` gives them."""

    @property
    def is_coalesced(self) -> bool:
        """Whether a warp uses all of each sector that it touches, but for an unaligned end."""
        if self.neighbours is None:
            return False
        width = self.buffer.scalar.bits // 8
        needed = math.ceil(len(set(self.neighbours)) * width / _SECTOR_BYTES)
        return len(set(self.neighbours * width // _SECTOR_BYTES)) <= needed + 1

    def is_strided(self, machine: Machine) -> bool:
        """Whether most of each cache line that it fetches goes unused."""
        if self.neighbours is None or self.is_local:
            return False
        if machine.gpu:
            return not self.is_coalesced
        step = int(np.ptp(self.neighbours)) * self.buffer.scalar.bits // 8
        return self.lanes == 1 and step >= PREFETCHED_BYTES


@dataclass(frozen=True)
class Counts:
    operations: float
    """On data, with one for each lane. A multiply-add is two; index arithmetic is none."""
    scalar: Scalar
    """`Float64` if most of them are in that, and otherwise `Float32`."""
    slots: float
    """The multiply-adds that could have been done in their place."""
    lanes: float
    """Of the average operation; or, if there is none, of the average store."""
    bytes: float
    """The least that it must move: each element that it reads once, and each that it writes."""
    working_set: float
    """The same, with an element that is both read and written counted once."""
    accesses: float
    """Loads and stores, of a scalar or a vector each."""
    access_slots: float
    """The multiply-adds that the machine can start in the time of one of those."""
    tasks: int
    """What could run at once: a CPU's tasks, or a GPU's work-items."""
    groups: int | None
    """On a GPU, its work-groups."""
    chain: float
    """The additions of one task that each wait for the one before, or as many as take as long."""
    transfers: Sequence[Transfer]
    strided: tuple[str, ...]
    """The arrays whose neighbouring elements it often fetches for nothing."""
    has_open_loops: bool
    """Whether it has loops whose lengths depend on data. Each is counted as running once."""
    has_guesses: bool
    """Whether it has branches on data. Each side is counted as taken half of the time."""


def count_kernels(
    module: Module,
    machine: Machine,
    inputs: Mapping[ir.Buffer, Values] | None = None,
) -> list[Counts]:
    """With the contents of the inputs, a loop whose length is among them has a known length."""
    integers = Integers(tuple(s for kernel in module.kernels for s in kernel.code), inputs or {})
    return [_count(kernel, machine, integers) for kernel in module.kernels]


def _count(kernel: Kernel, machine: Machine, integers: Integers) -> Counts:
    tally = _Tally(kernel, machine)
    tally.block(kernel.code, Domain(integers), 1)
    touched = defaultdict[tuple[ir.Buffer, bool], list[Transfer]](list)
    strided = defaultdict[ir.Buffer, float](float)
    for each in tally.transfers:
        is_shared = not (each.is_local or each.buffer in kernel.scratch)
        if is_shared:
            touched[each.buffer, each.is_load].append(each)
        if (is_shared or machine.gpu) and each.is_strided(machine):
            strided[each.buffer] += each.count
    # An index that is set outside all loops picks one part of an array for the whole launch.
    fixed = {s.symbol: size(0) for s in kernel.piece.body if isinstance(s, ir.DefineIndex)}
    sides = {
        (buffer, is_load): min(buffer.count, _elements(transfers, fixed, integers))
        for (buffer, is_load), transfers in touched.items()
    }
    held: dict[ir.Buffer, float] = defaultdict(float)
    for (buffer, _), elements in sides.items():
        held[buffer] = max(held[buffer], elements)
    totals, loop, rates = tally.totals, kernel.piece.loop, machine.rates
    tasks = int(loop.symbol.extent or 0) if isinstance(loop, ir.For) else kernel.workers
    lanes, among = ("slots", "issued") if totals["issued"] else ("stored", "stores")
    return Counts(
        operations=totals["operations"],
        scalar=FLOAT64 if 2 * totals["wide"] > totals["operations"] else FLOAT32,
        slots=totals["slots"],
        lanes=totals[lanes] / totals[among] if totals[among] else 1,
        bytes=sum(n * buffer.scalar.bits / 8 for (buffer, _), n in sides.items()),
        working_set=sum(n * buffer.scalar.bits / 8 for buffer, n in held.items()),
        accesses=totals["accesses"],
        access_slots=(rates.vector_load if machine.gpu else rates.load) / rates.operation,
        tasks=max(1, tasks),
        groups=math.prod(kernel.groups) if machine.gpu else None,
        chain=totals["chain"],
        transfers=tally.transfers,
        strided=tuple(
            buffer.name
            for buffer, times in strided.items()
            if buffer.bytes > machine.l1_bytes and 10 * times >= totals["accesses"]
        ),
        has_open_loops=totals["open"] > 0,
        has_guesses=totals["guessed"] > 0,
    )


class _Tally:
    def __init__(self, kernel: Kernel, machine: Machine) -> None:
        self._kernel, self._gpu = kernel, machine.gpu
        self.totals: dict[str, float] = defaultdict(float)
        self.transfers: list[Transfer] = []

    def block(self, statements: ir.Block, domain: Domain, tasks: int) -> None:
        """`tasks` is how many share the points of the domain."""
        if not statements or not (times := domain.count()):
            return
        self.totals["open"] += domain.has_open_loop
        for statement in statements:
            self._inner(statement, domain, tasks)
        for node in _distinct(statements):
            if not isinstance(node, ir.Op):
                self._access(node, domain, times)
            elif self._is_on_data(node):
                self._operation(node, domain, times)

    def _inner(self, statement: ir.Statement, domain: Domain, tasks: int) -> None:
        match statement:
            case ir.For(index, stop, body, parallel):
                inner = domain.loop(index, stop)
                self.block(body, inner, tasks * int(index.extent or 0) if parallel else tasks)
                if not parallel and (delay := _carried_delay(body, index)):
                    hidden = 0 if inner.has_open_loop else _OVERLAPPED_STEPS * domain.count()
                    self.totals["chain"] += delay * max(0, inner.count() - hidden) / tasks
            case ir.Grid(_, _, body):
                warp = self._gpu.warp if self._gpu else 1
                inner = domain.grid(statement, self._kernel.group_size, warp)
                self.block(body, inner, tasks * math.prod(statement.extents))
            case ir.While(prepare, _, body):
                self.block(prepare + body, replace(domain, has_open_loop=True), tasks)
                delay = _carried_delay(prepare + body)
                self.totals["chain"] += delay * domain.count() / tasks
            case ir.If(_, then, has_fallback=True) | ir.Subroutine(then):
                self.block(then, domain, tasks)
            case ir.If(test, then, otherwise):
                guess = 0.5 if otherwise else float(not _is_rare(statement))
                self.block(then, domain.where(test, True, guess), tasks)
                self.block(otherwise, domain.where(test, False, guess), tasks)

    def _is_on_data(self, operation: ir.Op) -> bool:
        if not _is_arithmetic(operation):
            return False
        on_indices = any(isinstance(arg, ir.Index) for arg in operation.args)
        parts = ir.contents([operation])
        has_data = any(isinstance(part, ir.Load | ir.Variable) for part in parts)
        return operation.args[-1].type.is_float or (has_data and not on_indices)

    def _operation(self, operation: ir.Op, domain: Domain, times: float) -> None:
        issued = times * _COSTS.get(operation.name, 1)
        count = times * operation.lanes * (2 if operation.name == "fma" else 1)
        self.totals["operations"] += count
        self.totals["wide"] += count * (operation.args[-1].type == FLOAT64)
        self.totals["issued"] += issued
        self.totals["slots"] += issued * operation.lanes
        self.totals["guessed"] += domain.share < 1

    def _access(self, node: ir.Load | ir.Store, domain: Domain, times: float) -> None:
        lanes = node.lanes if isinstance(node, ir.Load) else node.value.lanes
        writes = isinstance(node, ir.Store)
        self.totals["accesses"] += times
        self.totals["stores"] += times * writes
        self.totals["stored"] += times * writes * lanes
        if isinstance(node, ir.Store) and node.combine:
            self._operation(ir.Op(node.combine, (node.value,), node.value.type), domain, times)
        if (is_local := node.buffer in self._kernel.local) or node.buffer in self._kernel.buffers:
            near = domain.neighbours(node.offset, bool(self._gpu))
            self.transfers.append(
                Transfer(node.buffer, node.offset, lanes, not writes, is_local, times, near)
            )


def _is_rare(branch: ir.If) -> bool:
    """Whether it serves the lanes that fail a check, or that a polynomial doesn't cover."""
    is_for_some_lanes = isinstance(branch.test, ir.Op) and branch.test.name == "any"
    return is_for_some_lanes and any(
        isinstance(node, ir.Check) or (isinstance(node, ir.Op) and node.name in ("Sin", "Cos"))
        for node in ir.contents(branch.then)
    )


def _elements(
    accesses: Iterable[Transfer], fixed: Mapping[Symbol, Size], integers: Integers
) -> float:
    """No more than the accesses' ranges cover, nor than their loops give different offsets."""
    spans, different = [], 0.0
    for access in accesses:
        offset = access.offset.substitute(fixed)
        indices = integers.indices(offset)
        points = math.inf if indices is None else math.prod(i.interval[1] + 1 for i in indices)
        different += access.lanes * min(access.count, points)
        spans.append((offset.interval[0], offset.interval[1] + access.lanes))
    covered, reached = 0.0, -math.inf
    for start, stop in sorted(spans):
        covered += max(0, stop - max(start, reached))
        reached = max(reached, stop)
    return min(covered, different)


def _is_arithmetic(value: ir.Expr) -> bool:
    return isinstance(value, ir.Op) and value.name not in _MOVES | _CONTROL


def _distinct(block: ir.Block) -> Iterator[ir.Op | ir.Load | ir.Store]:
    """What a block's own statements do, less the repeats that any C compiler would spare."""
    numbers: dict[Hashable, int] = {}
    held: dict[object, int] = {}
    """The number of the value in each variable, and of the contents of each buffer."""
    found: list[ir.Op | ir.Load | ir.Store] = []

    def fresh() -> int:
        return numbers.setdefault(object(), len(numbers))

    def number(value: ir.Expr) -> int:
        key: Hashable
        match value:
            case ir.Op(name, args, scalar):
                key = name, scalar, *map(number, args)
            case ir.Load(buffer, offset, _, lanes):
                key = buffer, held.get(buffer), offset, lanes
            case ir.Constant(constant, scalar):
                key = repr(constant), scalar
            case ir.Index(position):
                key = position
            case _ if value in held:
                return held[value]
            case _:
                key = value
        if key not in numbers and isinstance(value, ir.Op | ir.Load):
            found.append(value)
        return numbers.setdefault(key, len(numbers))

    for statement in block:
        values = [number(part) for _, part in ir.parts(statement) if isinstance(part, ir.Expr)]
        if isinstance(statement, ir.Declare | ir.Assign):
            held[statement.variable] = values[-1]
            continue
        found += [statement] if isinstance(statement, ir.Store) else []
        for node in ir.contents([statement]):
            if isinstance(node, ir.Assign | ir.Store):
                held[node.variable if isinstance(node, ir.Assign) else node.buffer] = fresh()
    return iter(found)


def _carried_delay(body: ir.Block, index: object = None) -> float:
    """How long a round of a loop waits for the one before, in additions of floats.

    That is the longest path from a variable, or from an element that the loop's index doesn't
    move, to its own next value. Inner loops are left to be asked about themselves.
    """
    latest: dict[Hashable, Delays] = {}

    def delays(value: ir.Expr) -> Delays:
        if isinstance(value, ir.Op):
            own: float = _COSTS.get(value.name, 1) if _is_arithmetic(value) else 0
            own = min(own, 4) * (1 if value.args[-1].type.is_float else _INTEGER_DELAY)
            return {
                place: delay + own for place, delay in _longest(map(delays, value.args)).items()
            }
        place = (value.buffer, value.offset) if isinstance(value, ir.Load) else value
        return latest.get(place, {place: 0}) if isinstance(value, ir.Load | ir.Variable) else {}

    moving = {index}

    def visit(block: ir.Block) -> None:
        for statement in block:
            match statement:
                case ir.Declare(variable, value):
                    latest[variable] = delays(value) if value else {}
                case ir.Assign(variable, value):
                    latest[variable] = delays(value)
                case ir.DefineIndex(symbol):
                    moving.add(symbol)
                case ir.Store(buffer, offset, value) if moving.isdisjoint(offset.symbols):
                    latest[buffer, offset] = delays(value)
                case ir.If(_, then, otherwise):
                    visit(then + otherwise)
                case ir.Grid(_, _, inner):
                    visit(inner)

    visit(body)
    return max((paths.get(place, 0) for place, paths in latest.items()), default=0)


def _longest(paths: Iterator[Delays]) -> Delays:
    longest: Delays = {}
    for each in paths:
        for place, delay in each.items():
            longest[place] = max(delay, longest.get(place, 0))
    return longest
