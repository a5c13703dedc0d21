"""Choosing a nest's register tile: which loop fills the vectors, which is unrolled, and how far.

Every tile that fits the registers is a candidate, and the one whose work costs least is taken.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lift.analysis.accesses import SHORT_FOLD, NestReads, Read, trip_count
from lift.analysis.contractions import partners
from lift.analysis.cost import (
    ADDRESSING,
    SLACK,
    Work,
    arithmetic,
    fits_cache,
    packing,
    vector_widths,
)
from lift.analysis.locality import gathers, is_dense, is_shuffled, step_stride
from lift.analysis.masks import unmasked
from lift.ir.memo import cached_property
from lift.ir.nests import Loop, Nest, loop_of, vector_obstacle
from lift.ir.patterns import FOLD
from lift.ir.primitives import is_call, is_read
from lift.ir.terms import Term, Var, binders
from lift.ir.types import byte_size, leaves
from lift.rewrites.decisions import Option, either
from lift.rewrites.rules.folds import liftable_folds, regroupable
from lift.rewrites.schedules.cursor import Cursor

_LINE = 16
"""The floats in a cache line."""
MAX_ROWS = 8
"""More rows than a cache has ways, or than there are registers for their addresses, is slower."""
_MIN_REUSE = {False: 3, True: 24}
"""How often packed elements must be read: those that lay apart, and those that were neighbours."""
_FACETS: dict[str, Callable[[Tile], Option]] = {
    "lanes along": lambda tile: tile.along.name if tile.along else "none",
    "lanes": lambda tile: tile.lanes,
    "rows along": lambda tile: tile.down.name if tile.down else "none",
    "vectors": lambda tile: tile.vectors,
    "rows": lambda tile: tile.rows,
}


@dataclass(frozen=True)
class Tile:
    cycles: float
    along: Var | None = None
    """The index that runs across the lanes: a loop of the nest, or a fold's. None for scalars."""
    lanes: int = 1
    vectors: int = 1
    down: Loop | None = None
    """The loop that is unrolled, `rows` times."""
    rows: int = 1
    packed: tuple[Read, ...] = ()
    """The reads that fill the lanes, and are worth copying into panels first."""
    shared: tuple[Read, ...] = ()
    """The reads that all lanes share, and are worth copying since their steps lie far apart."""


class _Shape(NamedTuple):
    lanes: int
    vectors: int
    down: Loop | None = None
    rows: int = 1


class Costs(NestReads):
    """The tiles that a nest could have, and the cycles of each."""

    def __init__(
        self, cursor: Cursor, loops: Sequence[Loop], body: Term, constants: Container[Var] = ()
    ) -> None:
        """The `constants` are the arrays that can be packed before any call."""
        super().__init__(loops, body := unmasked(body))
        self._cursor, self.machine, self.constants = cursor, cursor.machine, constants
        self.operations = max(1, arithmetic(body))
        self._folds = liftable_folds(Nest((), tuple(loops), body))
        self.has_long_fold = self.depth > SHORT_FOLD and bool(self._folds)
        """Whether there is a fold that is worth a register tile."""
        self._widths = vector_widths(body, self.machine)
        self.lanes = self._widths[-1]
        self._local = set(binders(body))

    @cached_property
    def varying(self) -> set[str]:
        """The loops whose lengths differ from call to call."""
        names = {*self.body.names, *(loop.name for loop in self.loops)}
        return names.intersection(self._cursor.varying_loops)

    @cached_property
    def _row_operations(self) -> dict[Var, float]:
        """What each further row of a tile adds; the C compiler computes the rest once."""
        return {v.index: arithmetic(self.body, frozenset([v.index])) for v in self.loops}

    def candidates(self) -> list[Tile]:
        tiles = list(self._across_fold())
        for loop in self.loops:
            if loop.extent > 1 and self.can_vectorise and not self._runs_down_columns(loop):
                tiles += self.across_loop(loop)
        # A C compiler vectorises a loop of unknown length badly, so that is never left to it.
        varying = {loop.index for loop in self.loops if loop.name in self.varying}
        return tiles if any(tile.along in varying for tile in tiles) else [self.scalar(), *tiles]

    def _runs_down_columns(self, loop: Loop) -> bool:
        """`split-ends` moves a varying loop inside the others, which suits only a row's own."""
        varying = [each for each in self.loops if each.name in self.varying]
        return loop in varying[:-1] and not is_dense(self.reads, loop.index)

    def scalar(self) -> Tile:
        """With no vectors, a core still works on two elements' folds at once, if it sees both."""
        # A scalar's load is part of the instruction that uses it, so it hides behind arithmetic.
        instructions = max(self.operations, sum(read.trips for read in self.reads))
        hidden = min(self.depth / 2, self.machine.rates.window)
        work = Work(instructions, self.depth - hidden, stores=1)
        return Tile(self.elements * work.cycles(self.machine))

    def partners(self, loop: Loop) -> list[Loop]:
        """A loop, and the others along which the same operands of the innermost fold change."""
        indices = [each.index for each in self.loops]
        alike = partners(loop.index, indices, [read.offset.symbols for read in self.hot])
        return [each for each in self.loops if each.index in alike]

    @cached_property
    def can_vectorise(self) -> bool:
        return vector_obstacle(self.body) is None

    def streamed(self, tile: Tile) -> list[Read]:
        """The reads of which a tile would take a sliver from each of many long rows."""
        along, width = tile.along, tile.lanes * tile.vectors
        if tile.packed or not any(v.index is along and v.extent > width for v in self.loops):
            return []
        once = [read for read in self.hot if self.is_read_once(read)]
        return [r for r in once if along and r.varies(along) and self._jumps(r, 4 * width)]

    def _jumps(self, read: Read, distance: int) -> bool:
        """Whether each step of a read goes this far, in an array that the cache can't hold."""
        is_large = not fits_cache(byte_size(read.array.type), self.machine)
        return is_large and step_stride(read) >= distance and not self._is_narrow(read)

    def _is_narrow(self, read: Read) -> bool:
        """Whether a read goes down short rows that all stay in the cache, as a panel would."""
        row = step_stride(read)
        return 0 < row <= 4 * _LINE and fits_cache(
            row * read.trips * byte_size(read.term.type), self.machine
        )

    def can_pack(self, read: Read) -> bool:
        alone = sum(other.array is read.array for other in self.reads) <= 2
        plain = all(is_call(loop, FOLD) for loop in read.loops)
        is_outside = not read.guarded and read.array not in self._local
        return alone and plain and is_outside

    def _shapes(self, along: Var, count: float) -> Iterator[_Shape]:
        """The tiles that fit the registers."""
        shared = [
            loop
            for loop in self.loops
            if self.has_long_fold
            and loop.index is not along
            and not all(r.varies(loop.index) for r in self.hot)
        ]
        operands = sum(read.varies(along) for read in self.hot)
        state = max([len(leaves(fold.type)) for r in self.hot for fold in r.loops], default=1)
        # Compilers load ahead, and spill if an eighth of the registers isn't left for that.
        spare = self.machine.registers * 7 // 8 - 2 * (self.operations > 1.5 * self.depth)
        most = 8 if self.has_long_fold or along in self._local else 1
        widths = [width for width in self._widths[1:] if width < 2 * count]
        if along.name in self.varying:
            # The steps of a fold that fill no tile run in scalars, and they may be all of it.
            most, widths = 1 if along in self._local else most, widths[-1:]
        for lanes in widths:
            for vectors in range(1, min(most, math.ceil(count / lanes)) + 1):
                if vectors * state <= spare or vectors == 1:
                    yield _Shape(lanes, vectors)
                for down in shared:
                    for rows in range(2, min(MAX_ROWS, down.extent) + 1):
                        if (rows * state + min(operands, 1)) * vectors <= spare:
                            yield _Shape(lanes, vectors, down, rows)

    def _work(self, shape: _Shape, along: Var, runs: Mapping[Read, float]) -> Work:
        """Of one tile, but for its stores. The reads that fill lanes have `runs` of neighbours."""
        lanes, vectors, down, rows = shape
        own = self._row_operations[down.index] if down else self.operations
        chain = self.depth * SLACK if self.depth > SHORT_FOLD else 0
        work = Work((self.operations + own * (rows - 1)) * vectors, chain, indexing=ADDRESSING)
        for read in self.reads:
            count = read.loads * (rows if down and read.varies(down.index) else 1)
            stride = read.offset.stride(along) if runs.get(read) == 1 else None
            if stride and stride.constant and is_shuffled(stride.constant, lanes):
                work.vector_loads += count * vectors * abs(stride.constant)
                work.shuffle(count * vectors, stride.constant)
            elif read in runs:
                work.load_vectors(count * vectors, lanes, runs[read])
            else:
                work.loads += count
        return work

    def across_loop(self, loop: Loop) -> Iterator[Tile]:
        index = loop.index
        runs = {r: r.run(index) for r in self.reads if r.varies(index)}
        dense = {r: run == math.inf for r, run in runs.items()}
        packed = tuple(read for read in dense if self._is_worth_packing(read, dense[read]))
        shared = tuple(
            read
            for read in self.hot
            if packed
            and read not in dense
            and (self._jumps(read, _LINE) or read.array in self.constants)
            and self.can_pack(read)
            and self.is_read_once(read)
        )
        machine = self.machine
        copies = sum(
            self.positions(read) * packing(runs.get(read, 0), self.lanes, machine)
            for read in (*packed, *shared)
            if read.array not in self.constants
        )
        before = copies + gathers(self, index) * self.machine.rates.gather
        runs |= dict.fromkeys(packed, math.inf)
        # In a row's last vector, if it isn't whole, each lane is loaded and stored on its own.
        lone = Work(gathers=sum(read.loads for read in dense if read not in packed), scatters=1)
        ragged = self.elements / loop.extent * lone.cycles(machine)
        is_innermost = all(inner.extent == 1 for inner in self.loops[self.loops.index(loop) + 1 :])
        divided = [v for v in self.loops if any(r.offset.stride(v.index) is None for r in self.hot)]
        for shape in self._shapes(index, loop.extent):
            lanes, vectors, down, rows = shape
            work = self._work(shape, index, runs)
            if is_innermost:
                work.stores += vectors * rows
            else:
                work.scatters += vectors * rows * lanes
            work.indexing += rows * ADDRESSING * (down in divided)
            count = (
                self._tiles_along(loop, lanes * vectors)
                * self._tiles_along(down, rows)
                * self.elements
            )
            cycles = count * work.cycles(machine) + ragged * lanes * bool(loop.extent % lanes)
            yield Tile(cycles + before, index, *shape, packed, shared)

    def _is_worth_packing(self, read: Read, dense: bool) -> bool:
        if not (read in self.hot and self.can_pack(read)):
            return False
        if read.array in self.constants and not dense:
            # A copy that packed its source would make another copy, without end.
            return not is_read(self.body)
        is_near = dense and byte_size(read.array.type) <= self.machine.l1_bytes
        if dense and not is_near and self._is_narrow(read):
            # Only a ragged last vector, whose lanes are loaded one by one, gains from a copy.
            dense = is_near = step_stride(read) % self.lanes == 0
        return self.depth > SHORT_FOLD and self.reuse(read) >= _MIN_REUSE[dense] and not is_near

    def _across_fold(self) -> Iterator[Tile]:
        fold = self.innermost_fold()
        if fold is None or (step := regroupable(fold, self._cursor.exact)) is None:
            return
        index = loop_of(fold)[0].index
        if index.name in self._cursor.settled or vector_obstacle(step.operand):
            return
        count, is_outermost = trip_count(fold), fold in self._folds
        gathering = gathers(self, index) * self.machine.rates.gather
        runs = {r: math.inf if r.stride(index) == 1 else 1 for r in self.reads if r.varies(index)}
        machine, rates = self.machine, self.machine.rates
        # The steps that are left over run in scalars, again two folds at once.
        step_cycles = Work(2 * self.operations / self.depth, chain=1 / 2).cycles(machine)
        for shape in self._shapes(index, count):
            lanes, vectors, down, rows = shape
            fewest_turns = 2 if vectors == 1 else 4
            if fewest_turns * lanes * vectors > count or (
                down and not (is_outermost and down is self.loops[-1])
            ):
                continue
            turns, rest = divmod(count, lanes * vectors)
            main = self._work(shape, index, runs).cycles(machine) * turns / count
            # At the end the vectors are added up, and then the lanes one by one.
            adding = Work(chain=vectors / 2).cycles(machine) + lanes * (
                rates.gather + rates.operation
            )
            ends = rows * self.depth / count * (rest * step_cycles + adding)
            cycles = self._tiles_along(down, rows) * self.elements * (main + ends)
            yield Tile(cycles + gathering, index, *shape)

    def _tiles_along(self, loop: Loop | None, by: int) -> float:
        """For each of the loop's iterations.

        Where its length varies, the last tile is half full. A batch, which has its partners inside
        it, may well be of one.
        """
        if loop is None or (loop.name in self.varying and loop is not self.partners(loop)[-1]):
            return 1
        if loop.name in self.varying:
            return (loop.extent + (by - 1) / 2) / by / loop.extent
        return math.ceil(loop.extent / by) / loop.extent


def choose_tile(cursor: Cursor, loop: str, costs: Costs) -> Tile:
    """The quickest by the estimates, unless a search overrules that."""
    tile = cursor.decide_among(loop, costs.candidates(), lambda tile: tile.cycles, _FACETS)
    along = tile.along
    if not (costs.has_long_fold and along and any(each.index is along for each in costs.loops)):
        return tile

    def copied(reads: Sequence[Read], usual: Sequence[Read], what: str) -> tuple[Read, ...]:
        arrays = {read.array for read in usual}
        return tuple(
            read
            for read in reads
            if cursor.decide(loop, f"{what} {read.array.name}", read.array in arrays, either)
        )

    packable = filter(costs.can_pack, costs.hot)
    reused = [read for read in packable if costs.reuse(read) > 1 or read.array in costs.constants]
    return replace(
        tile,
        packed=copied([r for r in reused if r.varies(along)], tile.packed, "pack the lanes of"),
        shared=copied([r for r in reused if not r.varies(along)], tile.shared, "pack the rows of"),
    )
