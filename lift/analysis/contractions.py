"""A nest's contractions: its sums of products, by how their two factors use the loops around them.

    a loop that ... uses                 in a matrix product    in a convolution
    both factors                         batch                  groups
    only the left factor                 rows                   images, and the windows' positions
    only the right factor                columns                filters
    the sum                              steps                  channels, and the windows' taps

A *window* is a row and a step that the left factor only uses added up. A factor is any expression,
so padding, casts and layouts need no cases of their own.

Tiling needs less than that: any fold will do, whatever it computes, and its operands are the arrays
that it reads. `Roles` sorts the loops by any number of operands.
"""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lift.analysis.accesses import SHORT_FOLD, points, reads
from lift.analysis.digits import Axis, Digit, digits_of, sizes_in
from lift.analysis.sums import Sum, Summand, guarded, is_in_range, operands, product_of
from lift.ir import patterns as p
from lift.ir.nests import Nest, loop_of
from lift.ir.primitives import IF, TUPLE, is_call
from lift.ir.scalars import MUL
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Call, Lam, Let, Term, Var, transform
from lift.ir.types import Scalar

Operands = Sequence[Collection[Symbol]]
"""For each operand of a fold, the indices that it changes with."""


@dataclass(frozen=True)
class Roles:
    """A nest's loops, by the operands that change along them. No operand changes along the rest."""

    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    columns: tuple[Var, ...]

    @staticmethod
    def of(loops: Sequence[Var], operands: Operands) -> Roles:
        """The columns are the last loop that reuses an operand, with its partners. The rows are the
        largest group of partners along which the columns' operands stay the same."""
        changes = {loop: _changes(loop, operands) for loop in loops}
        used = [loop for loop in loops if changes[loop]]
        reusing = [loop for loop in used if len(changes[loop]) < len(operands)]
        if not reusing:
            return Roles(tuple(used), (), ())
        columns = partners(reusing[-1], used, operands)
        others = [loop for loop in used if changes[loop].isdisjoint(changes[columns[0]])]
        rows = max((partners(v, others, operands) for v in others), key=points, default=())
        return Roles(tuple(loop for loop in used if loop not in rows + columns), rows, columns)

    @staticmethod
    def around(fold: Term, loops: Sequence[Var]) -> Roles:
        """Where the operands are what a fold's steps read."""
        return Roles.of(loops, [read.offset.symbols for read in reads(fold.children[-1])])


def partners(loop: Var, loops: Sequence[Var], operands: Operands) -> tuple[Var, ...]:
    """The loops along which the same operands change as along this one, which is among them."""
    return tuple(other for other in loops if _changes(other, operands) == _changes(loop, operands))


def _changes(loop: Var, operands: Operands) -> set[int]:
    return {k for k, indices in enumerate(operands) if loop in indices}


def reuses(body: Term, *indices: Var) -> bool:
    """Whether a long fold reads the same elements of an outer array for each value of an index."""
    return any(
        read.trips > SHORT_FOLD
        and read.array in body.free
        and any(is_call(loop, p.FOLD) for loop in read.loops)
        and len(read.offset.symbols) > 1
        and not all(map(read.varies, indices))
        for read in reads(body)
    )


def is_product(nest: Nest) -> bool:
    """Whether a nest of several loops has a long fold whose operands serve many elements."""
    return len(nest.loops) > 1 and reuses(nest.body, *(loop.index for loop in nest.loops))


@dataclass(frozen=True)
class Window:
    """The left factor depends on these two only through `stride * position + dilation * tap`."""

    position: Digit
    tap: Digit
    stride: int
    dilation: int
    """Negative where the kernel is flipped."""


@dataclass(frozen=True)
class Contraction:
    """One summand of a fold, as the sum of `left * right` over its steps, for each of its loops."""

    root: Call
    """Its outermost loop. What it reads is known before this."""
    fold: Call
    sum: Sum
    side: int | None
    """Which operand of the sum's product is the left factor. None if the sum adds more than this
    product, or groups its factors in another way. Those that no step changes are then left out."""
    left: Term
    right: Term
    """Both factors are over the digits below. The left one is 0 where a guard doesn't hold."""
    guards: tuple[Term, ...]
    batch: Axis
    rows: Axis
    columns: Axis
    steps: Axis
    windows: tuple[Window, ...]

    @property
    def type(self) -> Scalar:
        assert isinstance(self.fold.type, Scalar)
        return self.fold.type

    @property
    def images(self) -> Axis:
        """The rows along which no window slides."""
        return self.rows.without([window.position for window in self.windows])

    @property
    def channels(self) -> Axis:
        """The steps that lie in no window."""
        return self.steps.without([window.tap for window in self.windows])

    def with_left(self, factor: Term) -> Term:
        """The sum, in its own order and over its own loops, with another left factor."""
        assert self.side is not None
        old = self.sum.summands[0].term
        new = MUL(*(factor if k == self.side else own for k, own in enumerate(old.children)))
        return transform(self.sum.whole, {old: new}.get)


def contractions_in(
    stage: Term, stages: Mapping[Var, Term], wanted: Callable[[Contraction], bool] = bool
) -> list[Contraction]:
    """Those of a stage in index form. Windows may be hidden in the other `stages` that it reads."""
    return list(_Finder(stages, wanted).find(stage, _Scope((), ChainMap(), {})))


def convolutions_in(stage: Term, stages: Mapping[Var, Term]) -> list[Contraction]:
    """The sums that are one product with windows, whose factors take no loop to compute."""

    def is_convolution(c: Contraction) -> bool:
        is_simple = not (c.left.names or c.right.names) and c.side is not None
        return bool(c.windows) and is_simple and (not c.guards or is_in_range(c.right))

    return contractions_in(stage, stages, is_convolution)


@dataclass(frozen=True)
class _Scope:
    loops: tuple[Call, ...]
    """The `Generate`s that always run the term, outermost first."""
    definitions: ChainMap[Var, Term]
    depths: Mapping[Var, int]
    """For what is bound inside those loops, how many of them enclose it."""


class _Finder:
    def __init__(self, stages: Mapping[Var, Term], wanted: Callable[[Contraction], bool]) -> None:
        self._stages, self._wanted = stages, wanted
        self._absorbed: set[Var] = set()

    def find(self, term: Term, scope: _Scope) -> Iterator[Contraction]:
        if not term.names:
            return
        if isinstance(term, Let):
            depths = {var: len(scope.loops) for var, _ in term.bindings if scope.loops}
            definitions = scope.definitions.new_child(dict(term.bindings))
            inner = _Scope(scope.loops, definitions, {**scope.depths, **depths})
            # Readers go first, since a whole sum takes in the arrays of its parts.
            yield from self.find(term.body, inner)
            for var, value in reversed(term.bindings):
                yield from () if var in self._absorbed else self.find(value, inner)
        elif is_call(term, p.GENERATE):
            yield from self.find(loop_of(term)[1], replace(scope, loops=(*scope.loops, term)))
        elif is_call(term, p.FOLD) and (found := self._match(term, scope)):
            self._absorbed.update(found[0].sum.absorbed)
            yield from found
        else:
            for k, child in enumerate(term.children):
                is_apart = isinstance(child, Lam) or (is_call(term, IF) and k > 0)
                yield from self.find(
                    child, _Scope((), scope.definitions, {}) if is_apart else scope
                )

    def _match(self, fold: Call, scope: _Scope) -> list[Contraction]:
        """An array from outside the loops stays stored, unless the windows are hidden in it."""
        local = {var: scope.definitions[var] for var in scope.depths}
        plain: list[Contraction] = []
        for definitions in (local, {**self._stages, **scope.definitions}):
            if (total := Sum.of(fold, definitions, local)) is None:
                break
            each = (self._best(_readings(fold, total, part, scope)) for part in total.summands)
            found = list(filter(None, each))
            if any(contraction.windows for contraction in found):
                return found
            plain = plain or found
            if not any(var in self._stages or var in scope.definitions for var in total.whole.free):
                break
        return plain

    def _best(self, readings: Iterator[Contraction]) -> Contraction | None:
        """The first that has windows, or else the one that is most like a matrix product."""
        plain = []
        for reading in filter(self._wanted, readings):
            if reading.windows:
                return reading
            plain.append(reading)
        return min(plain, key=_unlikeness, default=None)


def _unlikeness(c: Contraction) -> tuple[int, int]:
    """In a matrix product both factors change at each step, and few loops change both."""
    steps = [digit.index for digit in c.steps.digits]
    return sum(factor.free.isdisjoint(steps) for factor in (c.left, c.right)), len(c.batch.digits)


def _readings(fold: Call, total: Sum, summand: Summand, scope: _Scope) -> Iterator[Contraction]:
    """With either factor on the left: as the product is written, and then regrouped."""
    if not (is_call(summand.term, MUL) and summand.is_rectangular):
        return
    pairs = [summand.term.args]
    if len(operands(summand.term, MUL)) > 2:
        pairs.append(tuple(map(product_of, summand.sides()[:2])))
    for pair in pairs:
        parts: Term = TUPLE(*pair, *summand.guards)
        depth = max((depth for var, depth in scope.depths.items() if var in parts.free), default=0)
        loops = scope.loops[depth:]
        outer, parts = digits_of([loop_of(loop)[0].index for loop in loops], parts)
        steps, parts = digits_of(summand.steps, parts)
        guards, indices = parts.children[2:], {digit.index for digit in (*outer, *steps)}
        for side in (0, 1):
            left, right = guarded(guards, parts.children[side]), parts.children[1 - side]
            batch, rows, columns = (
                Axis(
                    tuple(d for d in outer if (d.index in left.free, d.index in right.free) == uses)
                )
                for uses in ((True, True), (True, False), (False, True))
            )
            yield Contraction(
                loops[0] if loops else fold,
                fold,
                total,
                side if total.only and pair is pairs[0] else None,
                left,
                right,
                guards,
                batch,
                rows,
                columns,
                Axis(tuple(steps)),
                _windows(left, rows.digits, steps, indices),
            )


def _windows(
    left: Term, outer: Sequence[Digit], steps: Sequence[Digit], loops: set[Var]
) -> tuple[Window, ...]:
    """In a flat index any two loops seem to slide, so the plainest pairs go first."""
    sizes = set(sizes_in(left))
    pairs = (_window(*pair, sizes, loops) for pair in itertools.product(outer, steps))
    found: list[Window] = []
    for window in sorted(filter(None, pairs), key=lambda w: w.stride * abs(w.dilation)):
        if all(window.position is not w.position and window.tap is not w.tap for w in found):
            found.append(window)
    return tuple(sorted(found, key=lambda window: outer.index(window.position)))


def _window(position: Digit, tap: Digit, sizes: set[Size], loops: set[Var]) -> Window | None:
    """The window of two digits, if all the `sizes` that use either add them up in one ratio.

    Some size must use no other of the `loops`, or else neighbouring windows must overlap.
    """
    ratios, is_alone = set(), False
    pair: set[Symbol] = {position.index, tap.index}
    for each in sizes:
        # What lies inside a division or a minimum is among the sizes itself.
        linear = Size(tuple(term for term in each.terms if pair.intersection(term[0])))
        if not linear.terms:
            continue
        along, within = linear.stride(position.index), linear.stride(tap.index)
        if not (along and within and along.terms and within.terms):
            return None
        stride, dilation = along.terms[0][1], within.terms[0][1]
        if along * dilation != within * stride or (along.symbols | within.symbols) & loops:
            return None
        common = math.gcd(stride, dilation) * (1 if stride > 0 else -1)
        ratios.add((stride // common, dilation // common))
        is_alone |= each.symbols & loops == pair
    if len(ratios) != 1:
        return None
    ((stride, dilation),) = ratios
    overlaps = abs(dilation) == 1 and (tap.extent - size(stride)).interval[1] > 0
    return Window(position, tap, stride, dilation) if is_alone or overlaps else None
