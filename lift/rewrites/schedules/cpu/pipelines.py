"""Pipelines of stages: separable stencils, horizontal fusion, and overlapped tiling in strips.

A stage too large for the cache is written to memory and read back. Computed for each strip of its
readers instead, it stays in the cache, at the price of computing the strips' overlap twice.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace

from lift.analysis.accesses import longest, reads, trip_count
from lift.analysis.contractions import reuses
from lift.analysis.cost import Work, arithmetic, fits_cache, overlapped, round_trip
from lift.analysis.locality import transposed_loop
from lift.ir.errors import RewriteError
from lift.ir.memo import cached_property
from lift.ir.nests import Loop, Nest, loop_of
from lift.ir.patterns import FOLD, GENERATE, SCAN, UNZIP, length_of, tabulate
from lift.ir.primitives import indexed, is_call
from lift.ir.regions import window
from lift.ir.sizes import Symbol, size
from lift.ir.terms import Call, Idx, Term, Var, instantiate, unlet, walk
from lift.ir.types import byte_size
from lift.rewrites.decisions import around, either
from lift.rewrites.derivation import Derivation
from lift.rewrites.rules.folds import nested_folds
from lift.rewrites.rules.loops import has_tail
from lift.rewrites.rules.separable import stencil_of
from lift.rewrites.rules.stages import rows_read
from lift.rewrites.rules.symmetry import symmetric_folds
from lift.rewrites.schedules.cpu.restructuring import delinearise
from lift.rewrites.schedules.cpu.tiles import Costs
from lift.rewrites.schedules.cpu.unroll_and_jam import ROWS, sharing_loop
from lift.rewrites.schedules.cursor import Cursor, label, readers_of
from lift.rewrites.schedules.fusion import MAX_STORED_BYTES
from lift.rewrites.schedules.storage import go_by_pixels, is_large, merge, result_groups
from lift.rewrites.schedules.tables import table_in_blocks
from lift.rewrites.schedules.typical_sizes import for_all_sizes
from lift.rewrites.strategy import Strategy

_MAX_GROUP = 8
_BLOCK = 16
"""Memory is idle while a second result reads its row from the cache, but not for so few pixels."""
_LIGHT = 16
"""An element with more operations than this doesn't wait for memory."""
_STRIPS_PER_CORE = 4
_RUNS_PER_CORE = 2
_MIN_OVERLAP = 1.15
"""Strips that compute this many rows for each that they need keep their overlap instead."""
_ROWS_PER_OVERLAP = 8
_JAMMING = 1 / 16
"""What a stencil is taken to lose in strips, whose clamps may keep its rows from being jammed."""
_MIN_SEPARATED = 16
"""A stencil with fewer points than this is as quick in one pass."""


@Strategy
def plan_pipelines(derivation: Derivation) -> Derivation:
    cursor = Cursor(derivation)
    for stage, _ in cursor.stages():
        cursor.stage = stage.name
        delinearise(cursor)
        _follow_rows(cursor)
        _separate(cursor)
    _merge_results(cursor)
    cursor.tries(lambda cursor: _Strips(cursor).run())
    return cursor.derivation


def _follow_rows(cursor: Cursor) -> None:
    """Folds that make one total run in the order in which their operands have come to lie."""
    folds = nested_folds(cursor.term) if is_call(cursor.term, FOLD) else []
    found = list(reads(cursor.term)) if len(folds) > 1 else []

    def distance(fold: Call) -> int:
        index = loop_of(fold)[0].index
        return sum(abs(read.stride(index)) for read in found if read.varies(index))

    order = sorted(folds, key=distance, reverse=True)
    if order != folds and all(map(distance, folds)):
        reason, names = "its steps then read neighbours", list(map(label, order))
        cursor.do("interchange-folds", label(folds[0]), reason, optional=True, order=names)


def _separate(cursor: Cursor) -> None:
    stencil = stencil_of(Nest.of(cursor.term, [GENERATE]))
    if stencil and not cursor.exact and is_call(cursor.term, GENERATE):
        down, across = (int(k.interval[1]) + 1 for k in (stencil.down, stencil.across))
        # Where windows lie apart, the first pass makes several rows for each of the result's.
        rows = longest(length_of(indexed(stencil.read)[0], stencil.axis))
        steps = down + across * max(1, rows // max(1, stencil.loop.extent))
        pays = down * across >= max(_MIN_SEPARATED, 2 * steps)
        if cursor.decide(label(cursor.term), "separate", pays, either):
            reason = f"{down} + {across} steps in place of {down} × {across}"
            cursor.do("separate", label(cursor.term), reason, optional=True)


def _rows_loop(stage: Term, depth: int = 0) -> Call | None:
    """The loop over a stage's rows, which in a batch lies inside `depth` others."""
    loop = stage.args[0] if is_call(stage, UNZIP) and not depth else stage
    for _ in range(depth):
        if not is_call(loop, GENERATE):
            return None
        loop = loop_of(loop)[1]
    return loop if is_call(loop, GENERATE) and trip_count(loop) > 0 else None


def _is_product(loop: Term) -> bool:
    nest = Nest.of(loop)
    return reuses(nest.body, *(each.index for each in nest.loops)) and not table_in_blocks(loop)


def _goes_by_rows(stage: Term) -> bool:
    """A product and a transposition have tiles of their own."""
    is_tiled = _is_product(stage) or transposed_loop(Nest.of(stage, [GENERATE]))
    return _rows_loop(stage) is stage and not is_tiled


def _merge_results(cursor: Cursor) -> None:
    """Results that read the same large array, row for row, share one pass over it."""
    for members in result_groups(cursor, _goes_by_rows):
        names, stages = list(members), list(members.values())
        if not cursor.derivation.decide(f"merge {', '.join(names)}", True, either):
            continue
        is_light = all(arithmetic(Nest.of(stage).body) <= _LIGHT for stage in stages)
        if go_by_pixels(stages, _BLOCK) and cursor.derivation.decide(
            f"interleave {', '.join(names)}", is_light, either
        ):
            merge(cursor, names, block=_BLOCK)
        else:
            merge(cursor, names)


@dataclass(frozen=True)
class _Member:
    """A stage in a group: a strip of `h` rows needs `scale * (h - 1) + first` to `last` of its."""

    cursor: Cursor
    array: Var
    batch: tuple[Loop, ...]
    loop: Call
    scale: int = 1
    first: int = 0
    last: int = 0

    def rows(self, height: int) -> int:
        return abs(self.scale) * (height - 1) + self.last - self.first + 1

    @property
    def images(self) -> int:
        return math.prod(loop.extent for loop in self.batch)

    @property
    def row_bytes(self) -> float:
        return byte_size(self.array.type) / self.images / trip_count(self.loop)

    @cached_property
    def is_product(self) -> bool:
        return _is_product(self.loop)

    @cached_property
    def shares_reads(self) -> bool:
        return sharing_loop(nest := Nest.of(self.loop)) is nest.loops[0]

    @cached_property
    def row_cycles(self) -> float:
        machine, loop = self.cursor.machine, self.loop
        if self.is_product:
            return self._tiled(loop) / trip_count(loop)
        work = Work(arithmetic(loop), vector_loads=sum(read.trips for read in reads(loop)))
        return work.cycles(machine) / machine.lanes / trip_count(loop)

    @property
    def row_traffic(self) -> float:
        """The cycles that a row takes to go to memory and back, if the whole stage is stored."""
        stored, machine = byte_size(self.array.type), self.cursor.machine
        # Memory is a cost too: the larger an array, the more work it is worth not to store it.
        scarcity = max(1, stored / MAX_STORED_BYTES)
        cycles = scarcity * round_trip(stored, machine).cycles(machine) * self.row_bytes / stored
        # The shared cache's traffic overlaps its own work, and about as much of its reader's.
        busy = 2 * self.row_cycles if _stays_cached(self.cursor) else 0
        return overlapped(busy, cycles) - busy

    def waste(self, height: int) -> float:
        """The cycles that each strip repeats: its overlap, and the packing of a product."""
        rows, needed = self.rows(height), abs(self.scale) * height
        if not self.is_product:
            return (rows - needed) * self.row_cycles if rows != needed else 0
        own = tabulate(label(self.loop), rows, lambda r: instantiate(self.loop.args[1], Idx(r)))
        # Stored whole, a symmetric product would compute only one triangle.
        whole = needed * self.row_cycles / (2 if any(symmetric_folds(Nest.of(self.loop))) else 1)
        return max(0, self._tiled(own) - whole)

    def _tiled(self, loop: Call) -> float:
        nest = Nest.of(loop)
        return min(tile.cycles for tile in Costs(self.cursor, nest.loops, nest.body).candidates())


def _stays_cached(cursor: Cursor) -> bool:
    """Whether the shared cache holds all of a program's arrays, in every call."""
    arrays = *cursor.derivation.function.params, *(var for var, _ in cursor.stages())
    fits = sum(byte_size(array.type) for array in arrays) <= cursor.machine.l3_bytes
    return fits and not for_all_sizes(cursor.derivation).function.varying


Group = dict[Var, _Member]
"""The root first, and then the stages that its strips compute."""


class _Strips:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._machine = cursor, cursor.machine
        stages, result = unlet(cursor.derivation.function.body)
        self._stages, self._results = dict(stages), result.free
        self._notes: dict[Var, str] = {}
        self._order = {var: k for k, var in enumerate(self._stages)}
        self._readers = readers_of(stages)

    def run(self) -> None:
        moved: set[Var] = set()
        for root in reversed(self._stages):
            if root not in moved and (member := self._member(root, self._depth(root))):
                group = self._grow({root: member})
                moved.update(group)
                if len(group) > 1:
                    self._carry_out(root, group)
        notes = [(v.name, self._notes.get(v) or self._why_stored(v)) for v in self._stages]
        self._cursor.derivation = self._cursor.derivation.noting(notes)

    def _why_stored(self, stage: Var) -> str:
        value = self._stages[stage]
        reasons = {
            "it holds results that share one pass over their input": is_call(value, UNZIP),
            "it is a result": stage in self._results,
            "it is known before any call": self._cursor.is_constant(value),
            "it fits the cache": not is_large(stage, self._machine),
            "it has no loop over rows": _rows_loop(value) is None,
            "its readers don't take it a few rows at a time, together": True,
        }
        return f"stored, since {next(reason for reason, holds in reasons.items() if holds)}"

    def _depth(self, root: Var) -> int:
        """How many of its loops are a batch of images, each too large for the cache."""
        loops, depth = Nest.of(self._stages[root], [GENERATE]).loops, 0
        read = [v for v in self._stages[root].free if isinstance(v, Var) and v in self._stages]
        image = max((byte_size(v.type) for v in read), default=0.0)
        is_plain = not (_is_product(stage := self._stages[root]) or table_in_blocks(stage))
        while is_plain and depth + 2 < len(loops):
            if fits_cache(image := image / max(1, loops[depth].extent), self._machine):
                break
            depth += 1
        return depth

    def _member(self, var: Var, depth: int) -> _Member | None:
        loop, batch = _rows_loop(self._stages[var], depth), Nest.of(self._stages[var]).loops[:depth]
        return _Member(self._cursor, var, batch, loop) if loop and byte_size(var.type) else None

    def _grow(self, group: Group) -> Group:
        """Take in producers, latest first, as long as each saves more than it costs."""
        declined: set[Symbol] = set()
        while len(group) < _MAX_GROUP:
            used = {var for member in group.values() for var in member.loop.free} - declined
            options = [
                v for v in used if isinstance(v, Var) and v in self._stages and v not in group
            ]
            if not options:
                break
            producer = max(options, key=self._order.__getitem__)
            member = self._placed(producer, group)
            if member and self._takes(group, producer, member):
                group[producer] = member
            else:
                declined.add(producer)
                if member:
                    self._notes[producer] = "stored, since strips would repeat too much work"
        return group

    def _takes(self, group: Group, producer: Var, member: _Member) -> bool:
        gain = self._best({**group, producer: member})[0]
        name, pays = f"{producer.name}: in strips", gain > self._best(group)[0]
        return gain > -math.inf and self._cursor.derivation.decide(name, pays, either)

    def _placed(self, producer: Var, group: Group) -> _Member | None:
        """The rows of a producer that the group's strips need, if only the group reads it."""
        value, readers = self._stages[producer], self._readers[producer]
        is_private = producer not in self._results and all(reader in group for reader in readers)
        is_free = is_private and is_call(value, GENERATE) and not self._cursor.is_constant(value)
        root = next(iter(group.values()))
        member = self._member(producer, len(root.batch)) if is_free else None
        if not member or not is_large(producer, self._machine) or trip_count(root.loop) < 2:
            return None
        # A reader that pads or cuts the batch would have strips of images that it doesn't read.
        if member.images != root.images:
            return None
        # A few rows of a transposition would use only a part of each line that they read.
        if transposed_loop(Nest.of(member.loop)):
            return None
        # A product hides the traffic of the shared cache behind its arithmetic.
        is_cached = byte_size(producer.type) <= self._machine.l3_bytes
        if is_cached and any(each.is_product for each in (member, *group.values())):
            return None
        needs = []
        for reader in map(group.__getitem__, readers):
            own, body = loop_of(reader.loop)
            rows = rows_read(body, producer, [size(loop.index) for loop in reader.batch])
            if not rows or not (region := window(rows, own.index)):
                return None
            ends = sorted(region.step * row + region.start for row in (reader.first, reader.last))
            needs.append((reader.scale * region.step, ends[0], ends[1] + region.length - 1))
        scales, firsts, lasts = zip(*needs, strict=True)
        if len(set(scales)) > 1 or scales[0] == 0:
            return None
        return replace(member, scale=scales[0], first=min(firsts), last=max(lasts))

    def _best(self, group: Group) -> tuple[float, int]:
        """The most that strips gain, and their height. They fit a core's own cache, or its part of
        the shared one, or else take no more memory than an array may."""
        if len(group) == 1:
            return 0, 0
        machine = self._machine
        rooms = machine.l2_bytes / 2, machine.l3_bytes / machine.cores, MAX_STORED_BYTES
        heights = dict.fromkeys(self._height(group, room) for room in rooms)
        gains = ((self._gain(group, height), height) for height in heights if height)
        return max(gains, key=lambda each: each[0], default=(-math.inf, 0))

    def _height(self, group: Group, room: float) -> int:
        """Enough rows that the overlap is small, as far as the room and the cores allow."""
        root, *producers = group.values()
        fixed = sum(member.rows(1) * member.row_bytes for member in producers)
        each = sum(abs(member.scale) * member.row_bytes for member in producers)
        count = int(trip_count(root.loop))
        fitting = int((room - fixed) // each) + 1
        overlap = max(member.rows(1) / abs(member.scale) - 1 for member in producers)
        enough = math.ceil(max(overlap * _ROWS_PER_OVERLAP, self._machine.l1_bytes / 4 / each))
        enough = math.ceil(enough / self._unit(group)) * self._unit(group)
        enough = count if any(member.is_product for member in group.values()) else enough
        shared = count * root.images // (_STRIPS_PER_CORE * self._machine.cores)
        most = min(fitting, enough, max(1, shared))
        return math.ceil(count / math.ceil(count / most)) if most > 0 else 0

    def _unit(self, group: Group) -> int:
        """How many rows may later go side by side: in the lanes, if they scan, or else jammed."""
        if any(is_call(node, SCAN) for member in group.values() for node in walk(member.loop)):
            return self._machine.lanes
        return ROWS if any(member.shares_reads for member in group.values()) else 1

    def _gain(self, group: Group, height: int) -> float:
        """The cycles that strips save for each row of the root: traffic, less repeated work."""
        machine, producers = self._machine, list(group.values())[1:]
        saved = sum(abs(m.scale) * m.row_traffic for m in producers)
        held = sum(m.rows(height) * m.row_bytes for m in producers)
        spilt = round_trip(held * machine.cores, machine).cycles(machine) / machine.cores
        lost = 0 if fits_cache(held, machine) else spilt
        if saved <= lost / height:
            return saved - lost / height
        lost += sum(member.waste(height) for member in group.values())
        lost += sum(_JAMMING * m.rows(height) * m.row_cycles for m in producers if m.shares_reads)
        return saved - lost / height

    def _strip(self, loop: str, group: Group) -> tuple[int, list[Var]]:
        """Its height, and the producers that keep their overlap."""
        root, height = next(iter(group.values())), self._best(group)[1]
        sliding, count = self._worth_sliding(group, height), int(trip_count(root.loop))
        # A run of strips has a fixed length, most of which a small image would waste.
        sliding = [] if loop in self._cursor.varying_loops else sliding
        unit, runs = self._unit(group), _RUNS_PER_CORE * self._machine.cores
        unit = unit if height >= unit else 1
        heights = range(height // unit * unit, height // 2, -unit)
        even = [h for h in heights if math.ceil(count / h) % runs == 0]
        usual, sliding = (even[0], sliding) if even and sliding else (heights[0], [])
        height = self._cursor.decide(loop, "strip", usual, lambda: around(usual, count / runs))
        if _can_slide(group) and self._cursor.decide(loop, "slide", bool(sliding), either):
            return height, sliding or _can_slide(group)
        return height, []

    def _carry_out(self, root: Var, group: Group) -> None:
        cursor, loop = self._cursor, label(group[root].loop)
        cursor.stage = root.name
        height, sliding = self._strip(loop, group)
        strip = cursor.split(
            loop, height, "strip", f"what a strip of {height} rows needs fits the cache"
        )
        parts = {}
        for producer, member in list(group.items())[1:]:
            kept = f"{member.rows(height) * member.row_bytes / 1024:,.0f} KiB stay in the cache"
            whole = f"{byte_size(producer.type) / 1024:,.0f} KiB"
            again = max(0, member.rows(height) / height / abs(member.scale) - 1)
            reason = f"{kept}, in place of {whole} in memory, for {again:.0%} more work"
            self._notes[producer] = f"computed for each strip of {root.name}: {reason}"
            parts[producer] = cursor.fresh(f"{producer.name}_part")
            inner = {"dimension": len(member.batch)} if member.batch else {}
            cursor.do("compute-at", strip, reason, False, array=producer.name, **inner)
        if ragged := next(filter(has_tail, walk(cursor.term)), None):
            with suppress(RewriteError):
                cursor.at("unclamp", ragged, "a strip's own arrays have rows for all of it")
        runs = _RUNS_PER_CORE * self._machine.cores
        if sliding and (length := int(trip_count(cursor.loop(strip))) // runs) > 1:
            cursor.split(strip, length, "run", "each core takes strips in order")
            reason = "the overlap costs more to compute again than to keep"
            arrays = [parts[producer] for producer in sliding]
            cursor.do("slide-window", strip, reason, optional=True, arrays=arrays)

    def _worth_sliding(self, group: Group, height: int) -> list[Var]:
        """The producers whose overlap is dearer than two copies of it."""
        machine = self._machine
        copy_cycles = Work(vector_loads=1, stores=1).cycles(machine) / machine.vector_bytes
        return [
            var
            for var in _can_slide(group)
            if (member := group[var]).rows(height) > _MIN_OVERLAP * member.scale * height
            and member.row_cycles > 2 * copy_cycles * member.row_bytes
        ]


def _can_slide(group: Group) -> list[Var]:
    """The producers that read no other, and whose strips overlap."""
    return [
        var
        for var, member in list(group.items())[1:]
        if member.loop.free.isdisjoint(group) and member.rows(1) > member.scale > 0
    ]
