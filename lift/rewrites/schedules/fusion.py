"""Cutting a program into stages: which arrays to store, and which to compute where they are read.

A `FusionPolicy` fuses arrays, reshapes loops and splits nests until nothing changes. What is worth
doing depends on the target, so each kind has a subclass, such as that of `arranging.py`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from lift.analysis.accesses import (
    SHORT_FOLD,
    Read,
    bytes_read,
    reads,
    trip_count,
)
from lift.analysis.cost import arithmetic
from lift.ir.laws import rounds
from lift.ir.nests import Nest
from lift.ir.patterns import GENERATE
from lift.ir.primitives import ARRAY, Primitive, is_call, is_elementary
from lift.ir.scalars import ADD, MUL, SUB
from lift.ir.sizes import Symbol, size
from lift.ir.terms import Binding, Call, Idx, Lam, Let, Term, Var, fingerprint, unlet, walk
from lift.ir.types import byte_size, has_array
from lift.ir.varying import open_leaves
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.runs import has_state
from lift.rewrites.schedules.cursor import readers_of
from lift.rewrites.schedules.typical_sizes import for_all_sizes

_ROUNDS = 60
MAX_STORED_BYTES = 64 << 20
"""The most to store only so that a loop nest can be tiled."""
_MANY_LOOPS = 3
"""Products with fewer loops may share a nest, as the gates of a recurrent layer do."""
_EXPANSION = 4
"""An array *expands* if it is this many times the size of its inputs."""


@dataclass(frozen=True)
class Producer:
    """A generated array that is only read by index, so that its readers could compute it."""

    var: Var
    value: Term
    uses: Sequence[Read]
    trips: float
    depth: int
    """How often it is computed, and how many loops enclose it."""
    weight: int
    """The size of the term that fusion would put in place of each read."""
    has_fused_input: bool
    expands: bool
    """Whether it is many times the size of its inputs."""
    is_split_off: bool
    """Whether fission has made it, which fusion would undo."""
    may_move: bool
    """Whether epilogue fusion lets it go to its readers."""

    @property
    def nest(self) -> Nest:
        return Nest.of(self.value)

    @property
    def elements(self) -> float:
        return self.trips * math.prod(loop.extent for loop in self.nest.loops)


Criterion = Callable[[Producer], bool]


class FusionPolicy(ABC):
    """The way to cut a program in index form into stages. A target says what is worth doing."""

    fusion_reason: str
    fission_reason: str
    wrappers: Collection[Primitive]
    """Fission looks for a nest in the last argument of these."""

    @abstractmethod
    def criteria(self, derivation: Derivation) -> Sequence[Criterion]:
        """Tests of whether to fuse an array. Each round uses the first that any array passes."""

    @abstractmethod
    def is_product(self, nest: Nest) -> bool:
        """Whether a stage is one that takes in an epilogue."""

    @abstractmethod
    def reshape(self, derivation: Derivation) -> Derivation:
        """One round of rules that turn other kinds of loop into nests."""

    @abstractmethod
    def distributes(self, derivation: Derivation, stage: Binding, nest: Nest, stored: int) -> bool:
        """Whether the values that a stage's nest binds should be stages, of so many bytes."""

    def arrange(self, derivation: Derivation) -> Derivation:
        split_off: set[str] = set()
        seen: dict[object, Derivation] = {}
        for _ in range(_ROUNDS):
            if (fused := self._fuse(derivation, split_off)) is not derivation:
                derivation = fused
                continue
            stages = derivation.stages()
            if (changed := self.reshape(derivation)) is derivation:
                if (changed := self.split(derivation)) is derivation:
                    break
                split_off.update(set(changed.stages()).difference(stages))
            # Where one step undoes another, the steps since the first visit have gained nothing.
            state = fingerprint(derivation.function.body), *(s in split_off for s in stages)
            if seen.setdefault(state, derivation) is not derivation:
                return seen[state]
            derivation = changed.apply("index-form", Site(), {})
        return derivation

    def split(self, derivation: Derivation) -> Derivation:
        """One round of fission."""
        for var, value in unlet(derivation.function.body)[0]:
            nest = Nest.of(value.args[-1] if is_call(value, *self.wrappers) else value, [GENERATE])
            stored = sum(byte_size(v.type) for v, _ in unlet(nest.body)[0] if v.extent is None)
            stored *= math.prod(loop.extent for loop in nest.loops)
            if nest.loops and stored and self.distributes(derivation, (var, value), nest, stored):
                after = derivation
                for loop in reversed(nest.loops):
                    site = Site(var.name, loop.name)
                    after = after.apply("distribute", site, {}, self.fission_reason)
                derivation = after if stays_bounded(derivation, after) else derivation
        return derivation

    def _fuse(self, derivation: Derivation, split_off: set[str]) -> Derivation:
        for criterion in self.criteria(derivation):
            if arrays := _to_fuse(derivation, criterion, _Epilogues(derivation, self), split_off):
                stages = set(derivation.stages())
                note = "computed where it is read, which costs less than storing it"
                derivation = derivation.noting((name, note) for name in arrays if name in stages)
                return derivation.apply("fuse", Site(), {"arrays": arrays}, self.fusion_reason)
        return derivation


def stays_bounded(before: Derivation, after: Derivation) -> bool:
    """Whether no array grows faster with the sizes that vary than one that was there before.

    One that is worth storing at typical sizes might otherwise not fit the memory at others.
    """

    def growths(derivation: Derivation) -> Iterator[Counter[Symbol]]:
        function = for_all_sizes(derivation).function
        for var in *function.params, *(var for var, _ in unlet(function.body)[0]):
            for shape, _ in open_leaves(var.type) if function.varying else ():
                yield Counter(symbol for length in shape for symbol in size(length).symbols)

    old = list(growths(before))
    return all(any(new <= each for each in old) for new in growths(after))


def bindings_in(
    term: Term, trips: float = 1, depth: int = 0
) -> Iterator[tuple[Var, Term, float, int]]:
    """Each binding, inner ones first, with how often it runs and how many loops enclose it."""
    if isinstance(term, Let):
        for var, value in term.bindings:
            yield from bindings_in(value, trips, depth)
            yield var, value, trips, depth
        yield from bindings_in(term.body, trips, depth)
        return
    for child in term.children:
        if isinstance(child, Lam) and isinstance(term, Call):
            yield from bindings_in(child.body, trips * trip_count(term), depth + 1)
        else:
            yield from bindings_in(child, trips, depth)


def _to_fuse(
    derivation: Derivation, criterion: Criterion, epilogues: _Epilogues, split_off: set[str]
) -> list[str]:
    program = derivation.function.body
    uses: dict[Var, list[Read]] = defaultdict(list)
    for read in reads(program):
        uses[read.array].append(read)
    tables: set[Var] = set()
    fused: dict[Var, int] = {}
    """For each array that is to be fused, the weight that it brings to a read."""
    unrepeatable: set[Var] = set()
    """Those of them whose elements, computed twice, might have two values."""
    by_rows: set[Var] = set()
    """Those whose rows share work, which their readers must show before they move in turn."""
    for var, value, trips, depth in bindings_in(program):
        if is_call(value, ARRAY):
            tables.add(var)
        if not is_call(value, GENERATE) or not all(use.indices for use in uses[var]):
            continue
        # An index is copied into each `/`, `%` and clamp that takes it, so weights multiply.
        copies = sum(len(list(n.size.operations())) for n in walk(value) if isinstance(n, Idx))
        has_fused_input = not fused.keys().isdisjoint(value.free)
        may_differ = not unrepeatable.isdisjoint(value.free) or any(
            _depends_on_schedule(node, derivation.exact) for node in walk(value)
        )
        if (copies and has_fused_input) or not by_rows.isdisjoint(value.free):
            continue
        if may_differ and len(uses[var]) > 1:
            continue
        weight = value.weight + sum(fused.get(read.array, 0) for read in reads(value))
        weight += copies * max((i.weight for use in uses[var] for i in use.indices), default=0)
        expands = byte_size(var.type) > _EXPANSION * bytes_read(value, tables)
        limits = var.name in split_off, epilogues.may_move(var, uses[var], expands)
        facts = uses[var], trips, depth, weight, has_fused_input, expands, *limits
        if criterion(Producer(var, value, *facts)):
            fused[var] = weight
            unrepeatable.update([var] * may_differ)
            by_rows.update([var] * has_array(Nest.of(value).body.type))
            epilogues.move(var)
    return [var.name for var in fused]


def _depends_on_schedule(term: Term, exact: bool) -> bool:
    """A sum may be regrouped, and a maths library may round vectors and scalars differently."""
    if is_elementary(term):
        return rounds(ADD, term.type)
    if exact or not has_state(term) or trip_count(term) <= SHORT_FOLD:
        return False
    return any(is_call(node, ADD, SUB, MUL) and rounds(ADD, node.type) for node in walk(term))


class _Epilogues:
    """Epilogue fusion: a bias, an activation or a residual sum is fused with the product before it.

    The result is then stored. It isn't moved under a branch, into a fold or beside another product.
    """

    def __init__(self, derivation: Derivation, policy: FusionPolicy) -> None:
        stages = unlet(derivation.function.body)[0]
        self._constants = derivation.constant_stages()
        self._values = dict(stages)
        self._products = {var for var, value in stages if policy.is_product(Nest.of(value))}
        self._epilogues: set[Var] = set()
        """The stages that will hold a product, once their producers are fused into them."""
        self._readers = readers_of(stages)

    def may_move(self, var: Var, uses: list[Read], expands: bool) -> bool:
        readers = self._readers[var]
        if var in self._constants and not self._constants.issuperset(readers):
            return expands or not arithmetic(Nest.of(self._values[var]).body)
        if not self._has_product(var) or (byte_size(var.type) > MAX_STORED_BYTES and expands):
            return True
        is_alone = not any(map(self._has_product, readers))
        is_whole = var in self._products or (len(uses) == 1 and not is_buried(uses[0]))
        return is_whole and (is_alone or len(Nest.of(self._values[var]).loops) < _MANY_LOOPS)

    def move(self, var: Var) -> None:
        if self._has_product(var):
            self._epilogues.update(self._readers[var])

    def _has_product(self, var: Var) -> bool:
        return var in self._products or var in self._epilogues


def is_buried(use: Read) -> bool:
    """Whether a read lies in a fold or under a branch."""
    return use.guarded or not all(is_call(loop, GENERATE) for loop in use.loops)
