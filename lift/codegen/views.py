"""Views: where each element of an array lies in a buffer, and the code that reads or writes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lift.analysis.locality import is_shuffled
from lift.codegen import loops as ir
from lift.codegen.emitter import Lanes, lane_of, vector, widen
from lift.codegen.loops import Buffer, Expr, Variable
from lift.ir import patterns as p
from lift.ir.nests import Layout
from lift.ir.prover import Comparison, compare, decide
from lift.ir.sizes import OPERATORS, Atom, Size, Symbol, maximum, minimum, recombine, size
from lift.ir.terms import Var
from lift.ir.types import Scalar, Type, array_of, shape_of
from lift.ir.varying import Length, plain, product

_ANY_LANE = Symbol("lane")
"""Stands for the lane in keys, so that one load serves the vector loops of an unrolled tile."""
_INSERTED_LANES = 16
"""A broken vector with more lanes is put together in memory. That takes less code, but its load
waits until all the work before it has finished."""


@dataclass(frozen=True, eq=False)
class View:
    buffer: Buffer
    scalar: Scalar
    """The type of the elements; the buffer's own is the one that they are stored as."""
    axes: tuple[Symbol, ...]
    offset: Size
    guards: tuple[Comparison, ...] = ()
    """A write is dropped unless these hold: the element was cut off by a `Take`."""
    changes: bool = False
    """Whether it is a loop's state, so that two reads of one element may differ."""

    @staticmethod
    def dense(buffer: Buffer, scalar: Scalar, shape: Sequence[Length]) -> View:
        axes = _axes(shape)
        terms = (size(axis) * product(shape[k + 1 :]) for k, axis in enumerate(axes))
        return View(buffer, scalar, axes, sum(terms, size(0)))

    @property
    def shape(self) -> tuple[Length, ...]:
        return tuple(plain(axis.extent or 0) for axis in self.axes)

    def at(self, *indices: Size) -> View:
        return self._moved(0, (), indices)

    def remap(
        self, depth: int, shape: Sequence[Length], old: Callable[..., Sequence[Size]]
    ) -> View:
        """Replace some dimensions, `depth` in, by new ones; `old` maps new indices to old."""
        axes = _axes(shape)
        return self._moved(depth, axes, old(*map(size, axes)))

    def _moved(self, depth: int, axes: tuple[Symbol, ...], indices: Sequence[Size]) -> View:
        values = dict(zip(self.axes[depth:], indices, strict=False))
        guards = [replace(guard, left=guard.left.substitute(values)) for guard in self.guards]
        return replace(
            self,
            axes=self.axes[:depth] + axes + self.axes[depth + len(indices) :],
            offset=recombine(self.offset.substitute(values), [a.extent for a in self.axes]),
            guards=tuple(guard for guard in guards if not decide(guard)),
        )

    def before(self, layout: Layout, source: Type) -> View:
        """Where to write an array of type `source`, so that the layout of it ends up here."""
        assert layout.op.inverse is not None
        depth, (rank, index_map) = layout.depth, layout.op.inverse
        lengths, element = shape_of(source)
        args = (*layout.sizes, Var("source", array_of(lengths[depth:], element)))
        moved = self.remap(depth, lengths[depth : depth + rank], lambda *at: index_map(args, at))
        if layout.op is not p.TAKE:
            return moved
        kept = compare(size(moved.axes[depth]), "<", self.shape[depth])
        return replace(moved, guards=(*moved.guards, kept))


def _axes(shape: Sequence[Length]) -> tuple[Symbol, ...]:
    return tuple(Symbol("axis", extent=size(length)) for length in shape)


class Access(Lanes):
    """Reading and writing one element of a view: a scalar, or one for each lane of a vector loop.

    Neighbouring elements move as one vector. Where a clamp, a wrap or a guard could break that,
    the code tests for the common case as it runs, and otherwise goes lane by lane.
    """

    def load(self, view: View) -> Expr:
        offset = view.offset
        if self.mask is not None:
            offset = maximum(minimum(offset, size(view.buffer.length - 1)), size(0))

        def read() -> Expr:
            bits = self._read(view.buffer, offset)
            if view.scalar == view.scalar.computed:
                return self.cast(bits, view.scalar)
            return self.decoded(bits, view.scalar)

        if view.changes:
            return read()
        key = (view.buffer, self._in_lane(offset, size(_ANY_LANE)), self.width)
        return self.once(key, view.buffer.name, read)

    def _read(self, buffer: Buffer, offset: Size) -> Expr:
        def load(at: Size, lanes: int = 1) -> Expr:
            return ir.Load(buffer, self.hoist(at), buffer.scalar, lanes)

        if not self.varies(offset):
            return load(offset)

        def gathered() -> Expr:
            return vector([load(self._in_lane(offset, k)) for k in range(self.width)])

        def whole() -> Expr:
            if stride == 1:
                return load(self._in_lane(straight, 0), self.width)
            return self._shuffled(lambda at: load(at, self.width), straight, stride)

        straight, stride, conditions = self._straightened(offset)
        if not (stride == 1 or (stride and is_shuffled(stride, self.width))):
            return self._at_border(buffer, offset) or gathered()
        if not conditions:
            return whole()
        result = Variable(buffer.name, buffer.scalar, self.width)
        self.emit(ir.Declare(result))
        test = self.test(conditions)
        with self.block() as together:
            self.emit(ir.Assign(result, whole()))
        with self.block(is_rare=True) as apart:
            if stride == 1 and self.width > _INSERTED_LANES:
                spill = self._spill(buffer.scalar)
                with self.loop("lane", size(self.width)) as k:
                    self.emit(ir.Store(spill, k, load(self._in_lane(offset, k))))
                self.emit(ir.Assign(result, ir.Load(spill, size(0), buffer.scalar, self.width)))
            else:
                self.emit(ir.Assign(result, gathered()))
        self.emit(ir.If(test, tuple(together), tuple(apart)))
        return result

    def _at_border(self, buffer: Buffer, offset: Size) -> Expr | None:
        """Lanes that a clamp or a reflection folds back still lie within one whole vector."""
        width, first = self.width, self._in_lane(offset, 0)
        places = []
        for k in range(width):
            if (place := (self._in_lane(offset, k) - first).constant) is None:
                return None
            places.append(place)
        least, most = min(places), max(places)
        for start in (least, most + 1 - width) if 1 < most - least < width else ():
            ends = (
                compare(first + start, ">=", 0),
                compare(first + start + width, "<=", buffer.length),
            )
            if all(map(decide, ends)):
                run = self.bind(
                    ir.Load(buffer, self.hoist(first + start), buffer.scalar, width), "run"
                )
                return self._picked([(run, place - start) for place in places])
        return None

    def _shuffled(self, load: Callable[[Size], Expr], offset: Size, stride: int) -> Expr:
        """Lanes a few elements apart, picked from the whole vectors that cover them."""
        width, span = self.width, abs(stride) * (self.width - 1) + 1
        lowest = self._in_lane(offset, 0 if stride > 0 else width - 1)
        starts = [min(start, span - width) for start in range(0, span, width)]
        runs = [self.bind(load(lowest + start), "run") for start in starts]
        places = range(0, span, abs(stride))[:: 1 if stride > 0 else -1]
        return self._picked([(runs[k // width], k - starts[k // width]) for k in places])

    def _picked(self, lanes: Sequence[tuple[Expr, int]]) -> Expr:
        """Lanes of several vectors. GCC finds a shuffle of two, but takes more lane by lane."""
        pair = list(dict.fromkeys(source for source, _ in lanes))[:2]
        picked = vector([lane_of(s, k) if s in pair else lane_of(pair[0], 0) for s, k in lanes])
        if all(source in pair for source, _ in lanes):
            return picked
        picked = self.bind(picked, "picked")
        return self._picked(
            [(picked, n) if s in pair else (s, k) for n, (s, k) in enumerate(lanes)]
        )

    def store_items(self, views: Sequence[View], values: Sequence[Expr]) -> None:
        """Store a few items in each lane. If they lie side by side, they go in whole vectors."""
        first, count, width = views[0], len(views), self.width
        pairs = list(zip(views, values, strict=True))
        is_run = self._stride(first.offset) == size(count) and all(
            view.offset == first.offset + k and view.guards == first.guards
            for k, view in enumerate(views)
        )
        if not is_run or any(self._stride(guard.left) is None for guard in first.guards):
            for view, value in pairs:
                self.store(view, value)
            return
        items = [self.bind(self._bits(view, value), "item") for view, value in pairs]
        with self.block() as together:
            for start in range(0, count * width, width):
                lanes = [(items[k % count], k // count) for k in range(start, start + width)]
                at = self.hoist(self._in_lane(first.offset, 0) + start)
                self.emit(ir.Store(first.buffer, at, self._picked(lanes)))
        conditions = [test for guard in first.guards for test in self._at_both_ends(guard)]
        if not conditions:
            self.statements.extend(together)
            return
        with self.block() as apart:
            for view, item in zip(views, items, strict=True):
                self.store(replace(view, scalar=view.buffer.scalar), item)
        self.emit(ir.If(self.test(conditions), tuple(together), tuple(apart)))

    def _bits(self, view: View, value: Expr) -> Expr:
        """A value as a view's buffer holds it, in every lane."""
        if view.scalar != view.scalar.computed:
            value = self.encoded(value, view.scalar)
        return widen(self.cast(value, view.buffer.scalar), self.width)

    def store(self, view: View, value: Expr) -> None:
        uniform = [guard for guard in view.guards if self.lane not in guard.left.symbols]
        if not uniform:
            self._store(view, value)
            return
        with self.block() as guarded:
            others = tuple(guard for guard in view.guards if guard not in uniform)
            self._store(replace(view, guards=others), value)
        self.emit(ir.If(self.test(uniform), tuple(guarded)))

    def _store(self, view: View, value: Expr) -> None:
        buffer, guards, value = view.buffer, list(view.guards), self._bits(view, value)
        if self.lane is None:
            self._write(view, value)
            return
        straight, stride, conditions = self._straightened(view.offset)
        start = self._in_lane(straight, 0) if stride == 1 else None
        for guard in guards:
            if guard.left.stride(self.lane) is None:
                start = None
            conditions += self._at_both_ends(guard)
        if start is not None and not conditions:
            self.emit(ir.Store(buffer, self.hoist(start), value))
            return
        value = self.bind(value, "value")
        with self.block() as apart:
            spill = self._spill(buffer.scalar)
            self.emit(ir.Store(spill, size(0), value))
            with self.loop("lane", size(self.width)) as k:
                own = tuple(replace(guard, left=self._in_lane(guard.left, k)) for guard in guards)
                one = replace(view, offset=self._in_lane(view.offset, k), guards=own)
                self._write(one, ir.Load(spill, k, buffer.scalar))
        if start is None:
            self.statements.extend(apart)
        else:
            together = ir.Store(buffer, self.hoist(start), value)
            self.emit(ir.If(self.test(conditions), (together,), tuple(apart)))

    def _write(self, view: View, value: Expr) -> None:
        write = ir.Store(view.buffer, self.hoist(view.offset), value)
        self.emit(ir.If(self.test(view.guards), (write,)) if view.guards else write)

    def _at_both_ends(self, condition: Comparison) -> list[Comparison]:
        """For a condition that is linear in the lane: what makes it hold in all of them."""
        assert self.lane is not None
        stride = (condition.left - condition.right).stride(self.lane)
        ends = [0, self.width - 1]
        if stride is not None and stride.constant is not None:
            ends = [ends[(stride.constant > 0) == (condition.relation in ("<", "<="))]]
        tests = [
            compare(
                self._in_lane(condition.left, k),
                condition.relation,
                self._in_lane(condition.right, k),
            )
            for k in ends
        ]
        return [test for test in tests if not decide(test)]

    def _straightened(self, offset: Size) -> tuple[Size, int, list[Comparison]]:
        """An offset without clamps or wraps, its stride (0 if uneven), and when it is right."""
        lane = self.lane
        assert lane is not None
        if self._is_gathered(offset):
            return offset, 0, []
        conditions: list[Comparison] = []

        def linear(atom: Atom) -> Size:
            if isinstance(atom, Symbol) or lane not in atom.symbols:
                return size(atom)
            left, right = atom.left.map_atoms(linear), atom.right.map_atoms(linear)
            if left.stride(lane) is None or right.stride(lane) is None:
                return OPERATORS[atom.operator](left, right)
            if atom.operator in ("Min", "Max"):
                chosen, other = (right, left) if right.stride(lane) == size(1) else (left, right)
                relation = "<=" if atom.operator == "Min" else ">="
                conditions.extend(self._at_both_ends(compare(chosen, relation, other)))
                return chosen
            if left.stride(lane) != size(1) or (right.constant or 0) < self.width:
                return OPERATORS[atom.operator](left, right)
            first = self._in_lane(left, 0)
            conditions.extend(self._at_both_ends(compare(first % right + size(lane), "<", right)))
            return first // right if atom.operator == "/" else first % right + size(lane)

        straight = offset.map_atoms(linear)
        if (stride := straight.stride(lane)) is None or any(decide(c) is False for c in conditions):
            return offset, 0, []
        return straight, stride.constant or 0, list(dict.fromkeys(conditions))
