"""The `Work` of each operation, load and store, given the loops that are open around it.

It allows for what any C compiler does: it computes a value once, outside the loops along which
that value doesn't change, and keeps a small array in registers.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

from lift.analysis.accesses import Access
from lift.analysis.cost import Work, index_cost
from lift.analysis.levels import CONSTANT, Level, Operand, after
from lift.analysis.locality import MOST_INTERLEAVED, is_shuffled
from lift.analysis.traffic import PREFETCHED_BYTES, traffic
from lift.ir import patterns as p
from lift.ir.machine import Machine
from lift.ir.primitives import IF, Primitive, index_variable
from lift.ir.sizes import Atom, Size, Symbol, size
from lift.ir.terms import Var
from lift.ir.types import byte_size

_WARPS_AT_ONCE = 4
_PRIVATE_BYTES = 1024
"""A GPU keeps an array this small near its work-item."""
_WORK_ITEMS = (p.GENERATE_GLOBAL, p.GENERATE_LOCAL)
_PARALLEL = (*p.LAUNCHES, p.GENERATE_LOCAL)
_UNROLLED = (p.GENERATE_UNROLL, p.FOLD_UNROLL)
_WRITTEN_OUT = (*_UNROLLED, p.GENERATE_VEC, IF)
_COUNTING = 1 / 2
_LONE = 2
"""In multiply-adds: a loop's counter, and the loop that takes a broken vector's lanes in turn."""

_Strides = Mapping[Level, float]
"""In elements, for the loops that move an access. It is infinite for an index from data."""


@dataclass(eq=False, slots=True)
class Cell:
    """A variable, or all of an array. While it is a fold's state, `following` takes the writes."""

    loops: int
    """The loops that were open when it was made. It has new contents in each of their trips."""
    is_outside: bool
    """Whether it is an input or a result, which can't be kept in registers."""
    is_local: bool
    """Whether it is in a GPU's local memory."""
    value: Operand
    following: Operand | None = None

    def assign(self, value: Operand) -> None:
        if self.following:
            self.following = after([self.following, value])
        else:
            self.value = Operand(self.loops, after([self.value, value]).delays)


def _items_at_once(machine: Machine) -> int:
    """The work-items that a compute unit runs at once."""
    return machine.gpu.warp * _WARPS_AT_ONCE if machine.gpu else 1


@lru_cache(maxsize=256)
def _unnamed_index(depth: int, trips: int) -> Var:
    """For a pattern's loop. It is the same in each estimate, so that offsets are found once."""
    return index_variable("i", trips)


_position = lru_cache(maxsize=256)(size)
"""An index as a size. Offsets are looked up quickest when their indices are the same objects."""


class Ledger:
    def __init__(self, machine: Machine, working_set: float, compiler_vectorises: bool) -> None:
        """The `working_set` is the bytes that a call touches, which caches keep for the next."""
        self._machine, self._working_set = machine, working_set
        self._compiler_vectorises = compiler_vectorises
        self.operations = self.bytes = self._launches = 0.0
        self.runs = 1.0
        """How often the code at hand runs."""
        self.cells: dict[Var, Cell] = {}
        self.symbols: dict[Symbol, Operand] = {}
        self._levels = [Level(Symbol("once"), p.GENERATE, 1, 1, 1, 1, True)]
        self._rolled = self._levels[0]
        self._vector: Level | None = None
        self._irregular = 0
        """The open loops that a C compiler won't vectorise."""
        items = _items_at_once(machine)
        self._idle = dict.fromkeys((p.GENERATE_PAR, p.GENERATE_GLOBAL), machine.cores * items)
        """How many more iterations of each kind of parallel loop could run at once."""
        self._idle |= {p.GENERATE_GROUP: machine.cores, p.GENERATE_LOCAL: items}

    @property
    def cycles(self) -> float:
        top, machine = self._levels[0], self._machine
        own = self._launches * machine.rates.launch + top.work.cycles(machine)
        return own + top.fetching + top.stalls + sum(each.cycles for each in top.inner)

    @property
    def open_loops(self) -> int:
        return 2 * self._levels[-1].bit - 1

    # Loops

    @contextmanager
    def loop(
        self, kind: Primitive, trips: float, index: Var | None = None, states: Sequence[Cell] = ()
    ) -> Iterator[Size]:
        """Gives the index. Each trip goes on from what the one before left in the `states`."""
        machine, outer = self._machine, self._levels[-1]
        around, idle = (self.runs, self._rolled, self._vector), self._idle.get(kind, 1)
        if kind in p.LAUNCHES and not any(level.kind in p.LAUNCHES for level in self._levels):
            self._launches += outer.turns
        is_vector = kind is p.GENERATE_VEC and not machine.gpu
        own = min(trips, 1) if is_vector else math.ceil(trips / idle) if idle > 1 else trips
        index = index or _unnamed_index(len(self._levels), math.ceil(trips))
        is_rolled = kind not in _WRITTEN_OUT and trips > 1 and outer.turns > 0
        level = Level(index, kind, 2 * outer.bit, trips, own, outer.turns * own, is_rolled)
        level.work.indexing = level.turns * _COUNTING
        is_copied = outer.turns != self._rolled.turns
        self._irregular &= self.open_loops
        self._irregular |= self.open_loops * (is_vector or kind is IF or (is_rolled and is_copied))
        self._levels.append(level)
        self.runs *= trips
        self._rolled = level if is_rolled else self._rolled
        self._vector = level if is_vector else self._vector
        self._idle[kind] = max(idle // max(int(trips), 1), 1)
        self.symbols[index] = Operand(level.bit)
        starts = [replace(cell) for cell in states]
        for cell, start in zip(states, starts, strict=True):
            loops = cell.loops | cell.value.loops | level.bit
            cell.value, cell.following = Operand(loops, {start: 0}), CONSTANT
        yield _position(index)
        self._levels.pop()
        (self.runs, self._rolled, self._vector), self._idle[kind] = around, idle
        for cell, start in zip(states, starts, strict=True):
            self._finish(level, cell, start)
        if is_rolled:
            self._rolled.inner.append(level.time(machine, self._may_vectorise(level)))
            self._rolled.widest = max(self._rolled.widest, level.widest)

    def _finish(self, level: Level, state: Cell, start: Cell) -> None:
        """A fold's result waits for all of its steps, and so may the steps of a fold around it."""
        delays = dict((state.following or CONSTANT).delays)
        step = delays.pop(start, 0)
        level.carried, steps = max(level.carried, step), level.trips * step
        first = self._rolled.result([start.value], steps)
        state.value, state.following = start.value, start.following
        state.assign(after([first, after([Operand(0, delays)], max(steps - step, 0))]))

    def _may_vectorise(self, level: Level) -> bool:
        is_plain = level.kind is p.GENERATE and not (self._irregular & level.bit or self._vector)
        return self._compiler_vectorises and is_plain and level.trips % 2 == 0

    def _hoisted(self, loops: int) -> tuple[Level, float, float]:
        """The loop whose body holds a value in the generated code, and its turns and runs there.

        A value moves out of the loops that it doesn't change with, and unrolled copies share it.
        """
        turns, runs = self._levels[-1].turns, self.runs
        for level in reversed(self._levels):
            stays = loops & level.bit
            if level.is_rolled and (stays or level.kind in _PARALLEL):
                break
            if not (stays or level.kind is IF) and level.trips:
                turns, runs = turns / level.own_turns, runs / level.trips
        return level, turns, runs

    # Values

    def lanes(self, value: Operand) -> float:
        vector = self._vector
        return vector.trips if vector and value.loops & vector.bit else 1

    def _vectors(self, lanes: float, width: int) -> int:
        return math.ceil(lanes * width / self._machine.vector_bytes)

    def _recall(self, key: Hashable) -> Operand | None:
        for level in reversed(self._levels):
            if known := level.known.get(key):
                return known
        return None

    def compute(
        self, name: Hashable, operands: Sequence[Operand], cost: float, delay: float, width: int
    ) -> Operand:
        """An operation on scalars of `width` bytes, or 0 if it takes the lanes one by one."""
        if known := self._recall(key := (name, *operands)):
            return known
        loops = 0
        for operand in operands:
            loops |= operand.loops
        home, turns, _ = self._hoisted(loops)
        result = self._levels[-1].known[key] = home.result(operands, delay)
        lanes = self.lanes(result)
        home.work.operations += turns * cost * (self._vectors(lanes, width) if width else lanes)
        home.widest = max(home.widest, width)
        self._irregular |= 0 if width else loops
        return result

    def index(self, value: Size) -> Operand:
        """Index arithmetic. Sums are free, since a loop steps them along with its counter."""
        if known := self._recall(value):
            return known
        result = self._levels[-1].known[value] = after(map(self._atom, value.atoms()))
        return result

    def _atom(self, atom: Atom) -> Operand:
        if isinstance(atom, Symbol):
            return self.symbols.get(atom, CONSTANT)
        if known := self._recall(atom):
            return known
        result = self._levels[-1].known[atom] = after(map(self.index, (atom.left, atom.right)))
        home, turns, _ = self._hoisted(result.loops)
        home.work.indexing += turns * index_cost(atom)
        self._irregular |= result.loops
        return result

    # Memory

    def load(self, access: Access) -> Operand:
        contents = self.cells[access.array].value
        if known := self._recall(key := (contents, access.path, access.offset)):
            return known
        operands = self.index(access.offset), contents
        home = self._move(access, operands[0], operands[0].loops | contents.loops, is_store=False)
        result = home.result(operands, self._machine.rates.latency) if home else after(operands)
        self._levels[-1].known[key] = result
        return result

    def store(self, access: Access, value: Operand) -> None:
        self._move(access, self.index(access.offset), self.open_loops, is_store=True)
        self.cells[access.array].assign(value)

    def _move(self, access: Access, address: Operand, loops: int, is_store: bool) -> Level | None:
        """Count a load or a store. Gives the loop that makes it, unless it is in a register."""
        machine, width, cell = self._machine, byte_size(access.term.type), self.cells[access.array]
        moving = [level for level in self._levels if address.loops & level.bit]
        own_bytes = math.inf if cell.is_outside else width * math.prod(access.shape)
        # A small array whose indices are all constants in the code is kept in registers.
        is_small = own_bytes <= machine.registers * machine.vector_bytes
        if not self.runs or (is_small and not any(level.is_rolled for level in moving)):
            return None
        home, turns, runs = self._hoisted(loops)
        self.bytes += runs * width
        data = access.slopes.keys() - (level.index for level in self._levels)
        jumps = after(self.symbols.get(symbol, CONSTANT) for symbol in data).loops
        strides = {x: math.inf if x.bit & jumps else access.slopes.get(x.index, 0) for x in moving}
        turns *= 1 if is_store else _distinct(strides, home)
        if not machine.gpu:
            whole, lanes = self._on_cpu(home, turns, access, strides, is_store)
        elif cell.is_local or own_bytes <= _PRIVATE_BYTES:
            whole, lanes = 1, 0
        else:
            # A warp needs a transaction for each cache line that it touches.
            items = [abs(strides.get(x, 0)) for x in self._levels if x.kind in _WORK_ITEMS]
            apart = min(items[-1], machine.gpu.warp) if items else 0
            whole, lanes = (1, 0) if apart <= 1 else (0, apart)
            if not is_store:
                home.work.vector_loads, whole = home.work.vector_loads + turns * whole, 0
        if is_store:
            home.work.stores += turns * whole
            home.work.scatters += turns * lanes
        else:
            home.work.loads += turns * whole
            home.work.gathers += turns * lanes
        if not cell.is_local:
            spans = (abs(k) * x.interval[1] for x, k in access.slopes.items() if k and x in data)
            self._fetch(home, access, strides, sum(spans) * width)
        return home

    def _on_cpu(
        self, home: Level, turns: float, access: Access, strides: _Strides, is_store: bool
    ) -> tuple[float, float]:
        """The whole loads or stores, and the single lanes. It counts their arithmetic itself."""
        vector, width = self._vector, byte_size(access.term.type)
        home.widest = max(home.widest, width)
        self._irregular |= self.cells[access.array].loops
        self._irregular |= self.open_loops * (access.offset.stride(home.index) is None)
        for level, stride in strides.items():
            is_plain = stride == 1 or (level is home and _is_shuffled(stride, level.trips))
            self._irregular |= 0 if is_plain else level.bit
        if vector is None or vector not in strides:
            return 1, 0
        lanes, stride = vector.trips, strides[vector]
        fixed = frozenset(level.index for level in strides if not level.is_rolled)
        fixed = fixed if access.shape[-1] >= lanes else frozenset()
        broken, finding = _breaks(access.offset, vector.index, lanes, fixed)
        # A lane's items are shuffled together, unless it takes a loop to store them.
        are_items = 1 < stride <= MOST_INTERLEAVED and stride == min(strides.values())
        if stride != 1 and not (are_items if is_store else _is_shuffled(stride, lanes)):
            home.work.indexing += turns * lanes * finding
            return 0, lanes
        whole = self._vectors(lanes, width) * (1 if is_store else abs(stride)) * (1 - broken)
        home.work.shuffle(turns * self._vectors(lanes, width) * (stride != 1), stride)
        home.work.indexing += turns * broken * lanes * _LONE
        return whole, broken * lanes

    def _fetch(self, home: Level, access: Access, strides: _Strides, spread: float) -> None:
        """Count the cache lines that an access brings in. Its indices from data span `spread`."""
        machine, cell, width = self._machine, self.cells[access.array], byte_size(access.term.type)
        # All the lanes of a vector move at once, even if it has a fold inside it.
        around = [x for x in self._levels if x.is_rolled and x.bit < home.bit][-1:]
        is_inside = around and home.kind is not p.GENERATE and self._may_vectorise(around[0])
        vector = around[0] if is_inside else self._vector
        levels = sorted(self._levels, key=lambda level: level is vector)
        loops = [(abs(strides.get(level, 0)) * width, max(level.trips, 1)) for level in levels]
        # It may find its lines where an earlier access in the same trip of a loop has left them.
        # So the reads of a stencil, which differ by constants, share theirs.
        part: Hashable = (access.array, access.path, access.all_indices[0].constant)
        shared, elements = 0, math.prod(trips for stride, trips in loops if stride)
        for depth, level in enumerate(levels):
            part = (part, loops[depth][0])
            elements /= loops[depth][1] if loops[depth][0] else 1
            earlier = level.touched.get(part, 0)
            shared = depth + 1 if 2 * earlier > elements else shared
            level.touched[part] = max(earlier, elements)
        whole = width * math.prod(access.shape)
        since = None if shared else self._working_set if cell.loops == 1 else whole
        work = traffic(machine, tuple(loops), shared, width, whole, since, min(spread, whole))
        busy = math.prod(x.trips / x.own_turns for x in levels if x.kind in _PARALLEL)
        # While some cores are idle, the others get part of their share of the memory's bandwidth.
        shares = math.sqrt(busy * machine.cores * _items_at_once(machine))
        cycles = Work(l2_bytes=work.l2_bytes, l3_bytes=work.l3_bytes).cycles(machine) / busy
        cycles += work.memory_bytes / machine.rates.memory_bandwidth / shares
        cycles *= math.prod(min(level.trips, 1) for level in levels)
        # A CPU prefetches the lines that are read in order. For any others, the code waits.
        if not machine.gpu and _gap(strides) * width <= PREFETCHED_BYTES:
            home.fetching += cycles
        else:
            home.stalls += cycles


def _distinct(strides: _Strides, home: Level) -> float:
    """The part of a load's unrolled copies that differ. Those of a stencil's rows overlap."""
    alike: dict[float, list[float]] = defaultdict(list)
    for level, stride in strides.items():
        if level.bit > home.bit and level.kind in _UNROLLED and level.trips and stride < math.inf:
            alike[abs(stride)].append(level.trips)
    return math.prod((sum(each) - len(each) + 1) / math.prod(each) for each in alike.values())


def _gap(strides: _Strides) -> float:
    """The elements that the innermost loop of the code skips, beyond those that a trip covers."""
    gap = 0.0
    for level, stride in strides.items():
        if level.is_rolled:
            gap = abs(stride)
        elif abs(stride) < gap:
            gap -= abs(stride) * (level.trips - 1)
    return gap


def _is_shuffled(stride: float, lanes: float) -> bool:
    return stride != 0 and stride % 1 == 0 and is_shuffled(int(stride), int(lanes))


@lru_cache(maxsize=1024)
def _breaks(
    offset: Size, lane: Symbol, lanes: float, fixed: frozenset[Symbol]
) -> tuple[float, float]:
    """The part of the vectors that meet a clamp or a row's end, and so go lane by lane; and what
    it then takes to find each lane. Where the indices are `fixed` in the code, a shuffle does."""
    broken = finding = 0.0
    for op in offset.operations():
        if lane in op.symbols and not op.symbols <= fixed:
            low, high = (op.left - op.right).interval
            broken += lanes / max(op.right.interval[1] if op.operator in "/%" else high - low, 1)
            finding += index_cost(op)
    return min(broken, 1), finding
