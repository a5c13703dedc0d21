"""What a term reads: which elements, how often, and with what strides.

A loop counts with the most trips that it can make, and both branches of an `if` count as taken.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import TypeGuard

from lift.ir import patterns as p
from lift.ir.bounds import check_indices, is_total
from lift.ir.memo import cached_property
from lift.ir.nests import Loop, loop_of
from lift.ir.primitives import FIELD, IF, INDEX, TUPLE, element, is_call, is_read, literal_value
from lift.ir.scalars import CASTS, COMPARISONS
from lift.ir.sizes import Size, Symbol, recombine, size
from lift.ir.terms import Call, Idx, Lam, Let, Term, Var, size_of, walk
from lift.ir.types import INT, Scalar, byte_size, has_array, leaves, shape_of
from lift.ir.varying import open_leaves

SHORT_FOLD = 9
"""Folds of up to this many steps in all are unrolled rather than tiled."""
LINE_BYTES, PAGE_BYTES = 64, 4096
UNKNOWN_TRIPS = 100
"""What is assumed of a loop whose length depends on data."""

_CASTS = tuple(CASTS.values())
_TAKE_DATA = {*_CASTS, TUPLE}
_FIRST_STEPS = 8
_RARELY = 1e-3
"""How often a fallback runs."""
_REMEMBERED = 1024
"""How many offsets are kept. The programs that a search compares share most of their accesses."""


def is_loop(term: Term) -> TypeGuard[Call]:
    """Whether a term is a loop with an index."""
    return is_call(term, *p.GENERATES, *p.FOLDS)


def has_loop(term: Term) -> bool:
    return any(isinstance(node, Lam) for node in walk(term))


def has_fold(term: Term) -> bool:
    return any(is_call(node, *p.FOLDS) for node in walk(term))


def longest(length: Size) -> int:
    """A length, or the most that it can be."""
    most = length.interval[1]
    return UNKNOWN_TRIPS if most == math.inf else max(0, int(most))


def points(indices: Iterable[Symbol]) -> float:
    """The most iterations that some nested loops have together."""
    return math.prod(index.extent.interval[1] for index in indices if index.extent is not None)


def is_long_fold(term: Term) -> TypeGuard[Call]:
    return is_call(term, p.FOLD) and trip_count(term) > SHORT_FOLD


def trip_count(call: Call) -> float:
    """How often a call runs its function."""
    if call.op in (p.SCAN, p.REDUCE_BY_INDEX, p.REDUCE, p.MAP):
        return longest(p.length_of(call.args[-1]))
    count = call.args[0]
    return max(0, count.size.interval[1]) if isinstance(count, Idx) else UNKNOWN_TRIPS


def nested_steps(loop: Term) -> float:
    """The trips of a loop, multiplied by those of all the loops inside it."""
    return math.prod(map(trip_count, filter(is_loop, walk(loop))))


def has_fallback(term: Term) -> bool:
    """Whether an `if` keeps an array that it has found finite, and otherwise computes it again.

    Estimates take that to be rare.
    """
    if not (is_call(term, IF) and has_array(term.type) and is_read(term.args[1])):
        return False
    return any(literal_value(node) == math.inf for node in walk(term.args[0]))


def frequency(term: Term, child: Term) -> float:
    """How often a child of a term runs, for each run of the term."""
    if isinstance(child, Lam) and isinstance(term, Call):
        return trip_count(term)
    return _RARELY if is_call(term, IF) and child is term.args[2] and has_fallback(term) else 1


@dataclass(frozen=True, eq=False)
class Access:
    """A part of a variable: a term that is a chain of indices and fields, such as `xs[i].0[j]`.

    Where its offset is linear in an index, `slopes`, `stride` and `spacing` all give the factor.
    They differ at divisions and clamps, as do the needs of caches, of vectors and of warps.
    """

    array: Var
    term: Term

    @staticmethod
    def of(term: Term) -> Access | None:
        """None for any other term, and for one with an index from data that is yet unchecked."""
        root = term
        while is_call(root, INDEX, FIELD) and isinstance(root.args[root.op is INDEX], Idx):
            root = root.args[root.op is FIELD]
        return Access(root, term) if isinstance(root, Var) else None

    @cached_property
    def _chain(self) -> tuple[Call, ...]:
        """From the variable outwards."""
        chain: list[Call] = []
        node = self.term
        while is_call(node, INDEX, FIELD):
            chain.append(node)
            node = node.args[node.op is FIELD]
        return tuple(chain[::-1])

    @cached_property
    def indices(self) -> tuple[Size, ...]:
        """Those into the variable's own dimensions, before any field."""
        leading = takewhile(lambda link: link.op is INDEX, self._chain)
        return tuple(size_of(link.args[1]) for link in leading)

    @property
    def item(self) -> Term:
        """The part of the term that has those indices, and no field."""
        return self._chain[len(self.indices) - 1] if self.indices else self.array

    @property
    def all_indices(self) -> tuple[Size, ...]:
        """With those into the arrays in its fields."""
        return tuple(size_of(link.args[1]) for link in self._chain if link.op is INDEX)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The lengths that `all_indices` run over."""
        return tuple(longest(p.length_of(link.args[0])) for link in self._chain if link.op is INDEX)

    @property
    def path(self) -> tuple[int, ...]:
        """The fields that it takes. An array of tuples is stored as one array for each path."""
        return tuple(int(size_of(link.args[0])) for link in self._chain if link.op is FIELD)

    def at(self, all_indices: Iterable[Size]) -> Term:
        """Another element of the same array."""
        term: Term = self.array
        remaining = iter(all_indices)
        for link in self._chain:
            term = element(term, next(remaining)) if link.op is INDEX else FIELD(link.args[0], term)
        return term

    @cached_property
    def offset(self) -> Size:
        """Its position, in elements."""
        scale = 1
        if has_array(self.term.type):
            shapes = (map(size, shape) for shape, _ in open_leaves(self.term.type))
            scale = max(math.prod(map(longest, shape)) for shape in shapes)
        return _offset(self.all_indices, self.shape, scale)

    @property
    def slopes(self) -> Mapping[Symbol, float]:
        """How far it moves for a step of each index, on average over the whole of that loop."""
        return _slopes(self.offset)

    def varies(self, index: Symbol) -> bool:
        return index in self.offset.symbols

    def stride(self, index: Symbol) -> int:
        """How far it moves for a step of a loop, away from any border.

        One that moves only at some steps counts as moving by 2, since it has no plain vectors.
        """
        if (exact := self.offset.stride(index)) is not None and exact.constant is not None:
            return exact.constant
        middle = {
            s: size(int(s.interval[1]) // 2 | 1) for s in self.offset.symbols if s is not index
        }
        line, centre = self.offset.substitute(middle), int(index.interval[1]) // 2
        points = [int(line.substitute({index: size(centre + k)})) for k in range(3)]
        return min(points[1] - points[0], points[2] - points[1], key=abs) or 2

    def run(self, index: Symbol) -> float:
        """How many steps of a loop at a time read neighbours: 1, a row's length, or all."""
        if self.stride(index) != 1:
            return 1
        digits = (op for op in self.offset.operations() if op.operator in "/%")
        rows = (op.right.constant or 1 for op in digits if index in op.symbols)
        return min((row for row in rows if row <= index.interval[1]), default=math.inf)

    def spacing(self, index: Symbol) -> float:
        """How far it moves for each of the first steps of a loop, on average."""
        steps = int(min(index.interval[1], _FIRST_STEPS))
        line = self.offset.substitute({s: size(0) for s in self.offset.symbols if s is not index})
        first, last = (int(line.substitute({index: size(k)})) for k in (0, steps))
        return abs(last - first) / max(steps, 1)


@lru_cache(maxsize=_REMEMBERED)
def _offset(indices: tuple[Size, ...], shape: tuple[int, ...], scale: int) -> Size:
    offset = size(0)
    for index, length in zip(indices[::-1], shape[::-1], strict=True):
        offset += index * scale
        scale *= length
    return recombine(offset)


@lru_cache(maxsize=_REMEMBERED)
def _slopes(value: Size) -> Mapping[Symbol, float]:
    """A remainder or a clamp moves as its operand does."""
    slopes: dict[Symbol, float] = defaultdict(float)
    for monomial, factor in value.terms:
        for atom in monomial:
            if isinstance(atom, Symbol):
                slopes[atom] += factor
                continue
            divisor = max(longest(atom.right), 1) if atom.operator == "/" else 1
            operand = atom.left if atom.operator in "/%" else atom.left + atom.right
            for symbol, slope in _slopes(operand).items():
                slopes[symbol] += slope * factor / divisor
    return dict(slopes)


@dataclass(frozen=True, eq=False)
class Read(Access):
    """An access to an array, with what surrounds it in the term where it was found."""

    trips: float
    """How often it runs, for one run of that term."""
    loops: tuple[Term, ...]
    """The loops around it, outermost first."""
    guarded: bool
    """Whether it lies in a branch of an `if`."""

    @cached_property
    def loads(self) -> float:
        """How often it is loaded, once it has moved out of the folds that it doesn't depend on."""
        count, is_inside = 1.0, False
        for loop in reversed(self.loops):
            assert isinstance(loop, Call)
            moves = not is_loop(loop) or self.varies(loop_of(loop)[0].index)
            count *= trip_count(loop) if moves or is_inside else 1
            is_inside |= moves and trip_count(loop) > SHORT_FOLD
        return count


def reads(
    term: Term, trips: float = 1, loops: tuple[Term, ...] = (), guarded: bool = False
) -> Iterator[Read]:
    """Each access to an array in a term. The other arguments say what surrounds the term."""
    if access := Access.of(term):
        if has_array(access.array.type):
            yield Read(access.array, term, trips, loops, guarded)
        return
    for k, child in enumerate(term.children):
        times = trips * frequency(term, child)
        if isinstance(child, Lam):
            yield from reads(child.body, times, (*loops, term), guarded)
        else:
            yield from reads(child, times, loops, guarded or (is_call(term, IF) and k > 0))


def plain_reads(term: Term, name: str) -> Iterator[tuple[Term, tuple[Var, ...]]]:
    """The reads of an array's scalars that could be made earlier, with the indices around each.

    They need no branch's test to stay in range, and no check as the program runs.
    """
    for read in reads(term):
        is_scalar = read.array.name == name and not has_array(read.item.type)
        is_sure = is_scalar and all(map(is_loop, read.loops))
        is_sure = is_sure and (not read.guarded or is_total(read.item))
        if is_sure and not isinstance(check_indices(read.item), Let):
            yield read.item, tuple(loop_of(loop)[0].index for loop in read.loops)


class NestReads:
    """What each element of a nest reads, and which of that it shares with other elements."""

    def __init__(self, loops: Sequence[Loop], body: Term) -> None:
        self.loops, self.body = loops, body
        self.elements = math.prod(loop.extent for loop in loops)
        distinct = {(r.array, r.offset): r for r in reads(body) if not has_array(r.term.type)}
        self.reads = list(distinct.values())
        self.depth = max((read.trips for read in self.reads), default=1)
        """The steps of the folds that each element goes through."""
        self.hot = [read for read in self.reads if read.trips * 2 > self.depth]
        """The reads of the innermost loop."""

    def reuse(self, read: Read) -> float:
        """How many times each element is read."""
        folds = [(loop_of(c)[0].index, trip_count(c)) for c in read.loops if is_call(c, p.FOLD)]
        counts = [*((loop.index, loop.extent) for loop in self.loops), *folds]
        return math.prod(count for index, count in counts if not read.varies(index))

    def positions(self, read: Read) -> float:
        """The values that its indices take together, which is the size of a packed copy."""
        return self.elements * read.trips / self.reuse(read)

    def is_read_once(self, read: Read) -> bool:
        """Whether its indices reach each element in about one way, unlike a stencil's."""
        return self.positions(read) <= 2 * math.prod(leaves(read.array.type)[0][0])

    def innermost_fold(self) -> Call | None:
        """The fold around the reads that run most often: the innermost that isn't short."""
        around = max((read.loops for read in self.hot), key=len, default=())
        folds = list(filter(is_long_fold, around))
        return folds[-1] if folds else None


def bytes_read(term: Term, ignored: set[Var]) -> int:
    """The whole size of the outer arrays that a term reads, but for some."""
    arrays = {read.array for read in reads(term) if read.array in term.free} - ignored
    return sum(byte_size(array.type) for array in arrays)


def data_indices(term: Term) -> Iterator[Size]:
    """The index arithmetic that is used as data, and not to read an array."""
    if isinstance(term, Idx):
        yield term.size
    elif not is_read(term):
        for child in term.children:
            yield from data_indices(child)


def tests_on(index: Symbol, term: Term) -> int:
    """How often an index goes through a clamp, a wrap or a division, or decides a branch."""
    count = 0
    for node in walk(term):
        if isinstance(node, Idx):
            count += sum(index in op.symbols for op in node.size.operations())
        elif is_call(node, *COMPARISONS.values()) and index in node.free:
            count += all(isinstance(arg, Idx) for arg in node.args)
    return count


def widest_bytes(term: Term) -> int:
    """The size of the widest scalar that a term's lanes would hold. A Bool takes any size.

    Positions, counts and tests of indices aren't in the lanes, nor is a weight before its cast.
    """
    widest, pending = 1, [term]

    def is_shared(value: Term) -> bool:
        """Whether it is a name, or depends only on outer values and on short loops."""
        is_short = all(s.extent is None or s.interval[1] < SHORT_FOLD for s in value.free)
        names = (symbol for symbol in value.free if symbol.extent is None)
        is_outer = all(name in term.free for name in names) and not has_loop(value)
        return is_short and (is_read(value) or is_outer)

    while pending:
        node = pending.pop()
        if isinstance(scalar := shape_of(node.type)[1], Scalar):
            widest = max(widest, scalar.computed.bits // 8)
        if is_read(node) or (is_call(node, *_CASTS) and is_shared(node.args[0])):
            continue
        is_data = node.type == INT or not isinstance(node, Call) or node.op in _TAKE_DATA
        pending += (child for child in node.children if is_data or not isinstance(child, Idx))
    return widest
