"""The lanes of a vector loop: which of them are active, and the indices that differ among them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lift.codegen import loops as ir
from lift.codegen.emitter import Emitter, lane_of, vector, widen
from lift.codegen.loops import Buffer, Expr
from lift.ir.errors import Span
from lift.ir.sizes import Size, Symbol, size
from lift.ir.types import BOOL, INT, INT64, Scalar, wrapped_int
from lift.ir.varying import Length


class Lanes(Emitter):
    def __init__(self) -> None:
        super().__init__()
        self.lane: Symbol | None = None
        self.width = 1
        self.mask: Expr | None = None
        """The lanes that scalar code would run here, unless all would. The others compute
        nonsense, which must not read out of range, fail a check or keep a loop going."""
        self._gathered: dict[Symbol, list[Size]] = {}
        """The indices that were read from data, with their value in each lane."""

    @contextmanager
    def lanes(self, name: str, width: int) -> Iterator[Size]:
        self.lane, self.width = Symbol(name, extent=size(width)), width
        yield size(self.lane)
        self.lane, self.width = None, 1

    @contextmanager
    def only(self, mask: Expr) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def active(self, test: Expr) -> Expr:
        """The active lanes in which a test holds."""
        test = widen(test, self.width)
        return test if self.mask is None else self.op("Min", [self.mask, test], BOOL)

    def varies(self, value: Size) -> bool:
        return self.lane in value.symbols or self._is_gathered(value)

    def _is_gathered(self, value: Size) -> bool:
        return any(symbol in self._gathered for symbol in value.symbols)

    def _stride(self, value: Size) -> Size | None:
        """How much an index grows from each lane to the next, if that is always the same."""
        return None if self.lane is None or self._is_gathered(value) else value.stride(self.lane)

    def _in_lane(self, value: Size, position: Size | int) -> Size:
        """An index in one lane. Gathered ones are known only in a lane that is a constant."""
        values = {self.lane: size(position)} if self.lane else {}
        if isinstance(position, int):
            values |= {s: self._gathered[s][position] for s in value.symbols if s in self._gathered}
        return value.substitute(values)

    def index_value(self, value: Size) -> Expr:
        """Index arithmetic as an `Int`."""
        if value.constant is not None:
            return ir.Constant(wrapped_int(value.constant), INT)
        if not self.varies(value):
            return self.cast(self.index(value), INT)
        stride = self._stride(value)
        if stride is None or stride.constant is None:
            return vector([self.index_value(self._in_lane(value, k)) for k in range(self.width)])
        steps = vector([self.index_value(stride * k) for k in range(self.width)])
        return self.op("Add", [self.index_value(self._in_lane(value, 0)), steps], INT)

    def exact_value(self, value: Size) -> Expr:
        """Index arithmetic in a type that is wide enough for it."""
        if not self.varies(value):
            return self.index(value)
        if value.within(*INT.limits):
            return self.index_value(value)
        return vector([self.index(self._in_lane(value, k)) for k in range(self.width)])

    def checked(self, name: str, index: Expr, length: Length, span: Span | None) -> Size:
        """An integer as an index below `length`. The program stops if it is none."""
        symbol = Symbol(name, extent=size(length))
        if index.lanes == 1:
            position = self.bind(self.cast(index, INT64), "index")
            self.emit(ir.Check(position, length, span, self.index(size(length))))
            if "group" in self.grids:
                # The group needs this work-item at its barriers, so it goes on, at a safe index.
                choices = [self.is_index(position, size(length)), position, self.index(size(0))]
                position = self.op("select", choices, INT64)
            return self.define_index(symbol, position)
        fits = index.type.limits[1] <= INT.limits[1] and size(length).within(*INT.limits)
        index = self.bind(self.cast(index, INT if fits else INT64), "index")
        self._check_lanes(index, length, span)
        if self.mask is not None:
            safe = self.op("select", [self.mask, index, ir.Constant(0, index.type)], index.type)
            index = self.bind(safe, "index")
        self._gathered[symbol] = [
            self.define_index(Symbol(name, extent=size(length)), lane_of(index, k))
            for k in range(self.width)
        ]
        return size(symbol)

    def _check_lanes(self, index: Expr, length: Length, span: Span | None) -> None:
        """One test covers all lanes. If it fails, the first lane that is at fault reports."""
        below = self.op("<", [index, ir.Constant(0, index.type)], BOOL)
        limit = self.index(size(length))
        end = ir.Constant(length, index.type) if isinstance(length, int) else limit
        beyond = self.op(">=", [index, self.cast(end, index.type)], BOOL)
        wrong = self.bind(self.active(self.op("Max", [below, beyond], BOOL)), "wrong")
        with self.block() as report:
            flags, indices = self._spill(INT), self._spill(index.type)
            self.emit(ir.Store(flags, size(0), self.cast(wrong, INT)))
            self.emit(ir.Store(indices, size(0), index))
            with self.loop("lane", size(self.width)) as k:
                check = ir.Check(ir.Load(indices, k, index.type), length, span, limit)
                self.emit(ir.If(ir.Load(flags, k, INT), (check,)))
        self.emit(ir.If(any_of(wrong), tuple(report)))

    def _spill(self, scalar: Scalar) -> Buffer:
        buffer = Buffer("lanes", scalar, self.width)
        self.emit(ir.Allocate(buffer))
        return buffer


def any_of(mask: Expr) -> Expr:
    return ir.Op("any", (mask,), BOOL)
