"""Appending statements to nested blocks, with index hoisting and common subexpressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce

from lift.codegen import loops as ir
from lift.codegen.loops import Buffer, Expr, Op, Statement, Variable
from lift.ir.errors import Span
from lift.ir.prover import Comparison
from lift.ir.sizes import Atom, Operation, Size, Symbol, recombine, size
from lift.ir.types import BOOL, INT, INT64, SCALARS, FloatFormat, Scalar, wrapped_int
from lift.ir.varying import Length

MAX_DEPTH = 12
"""Deeper expressions are cut, for the reader's sake and the C compiler's."""


@dataclass
class _Scope:
    statements: list[Statement] = field(default_factory=list)
    known: dict[Hashable, Expr] = field(default_factory=dict)
    indices: dict[Operation, Symbol] = field(default_factory=dict)
    is_rare: bool = False
    """Whether it seldom runs, so that nothing is computed for it ahead."""


class Emitter:
    def __init__(self) -> None:
        self._scopes = [_Scope()]
        self._levels: dict[Symbol, int] = {}
        self.grids: list[ir.GridKind] = []
        """The kinds of those that are open."""

    @property
    def statements(self) -> list[Statement]:
        return self._scopes[-1].statements

    def emit(self, statement: Statement) -> None:
        self.statements.append(statement)

    @contextmanager
    def block(self, is_rare: bool = False) -> Iterator[list[Statement]]:
        self._scopes.append(_Scope(is_rare=is_rare))
        yield self.statements
        self._scopes.pop()

    @contextmanager
    def loop(self, name: str, count: Size, parallel: bool = False) -> Iterator[Size]:
        if count.constant == 1 and not parallel:
            yield size(0)
            return
        with self.counted(Symbol(name, extent=count), self.index(count), parallel) as index:
            yield index

    @contextmanager
    def counted(self, symbol: Symbol, stop: Expr, parallel: bool = False) -> Iterator[Size]:
        with self.block() as body:
            self._levels[symbol] = len(self._scopes) - 1
            yield size(symbol)
        self.emit(ir.For(symbol, stop, tuple(body), parallel))

    @contextmanager
    def grid(self, kind: ir.GridKind, axes: tuple[Symbol, ...]) -> Iterator[None]:
        self.grids.append(kind)
        with self.block() as body:
            self._levels |= dict.fromkeys(axes, len(self._scopes) - 1)
            yield
        self.emit(ir.Grid(self.grids.pop(), axes, tuple(body)))

    @contextmanager
    def within(self, index: Expr, length: Size) -> Iterator[Size]:
        """A block that runs if an integer is an index below a length."""
        key = self.bind(self.cast(index, INT64), "key")
        with self.block() as body:
            yield self.define_index(Symbol("bin", extent=length), key)
        self.emit(ir.If(self.is_index(key, length), tuple(body)))

    def is_index(self, value: Expr, length: Size) -> Expr:
        low = self.op(">=", [value, self.index(size(0))], BOOL)
        return self.op("and", [low, self.op("<", [value, self.index(length)], BOOL)], BOOL)

    def define_index(self, symbol: Symbol, value: Expr) -> Size:
        self._levels[symbol] = len(self._scopes) - 1
        self.emit(ir.DefineIndex(symbol, value))
        return size(symbol)

    def hoist(self, value: Size, name: str = "at") -> Size:
        """Name each division, minimum and so on, in the outermost block where it is known."""

        def named(atom: Atom) -> Size:
            if isinstance(atom, Symbol):
                return size(atom)
            level = max((self._levels[symbol] for symbol in atom.symbols), default=0)
            if atom not in self._scopes[level].indices:
                level = max([level, *(k for k, each in enumerate(self._scopes) if each.is_rare)])
            scope = self._scopes[level]
            if atom not in scope.indices:
                inner = Operation(atom.operator, self.hoist(atom.left), self.hoist(atom.right))
                scope.indices[atom] = symbol = Symbol(name, atom.interval)
                scope.statements.append(ir.DefineIndex(symbol, ir.Index(size(inner))))
                self._levels[symbol] = level
            return size(scope.indices[atom])

        value = recombine(value)
        return value.map_atoms(named) if any(value.operations()) else value

    def index(self, value: Size) -> Expr:
        return ir.Index(self.hoist(value))

    def test(self, conditions: Sequence[Comparison]) -> Expr:
        tests = [
            Op(c.relation, (self.index(c.left), self.index(c.right)), BOOL) for c in conditions
        ]
        return reduce(lambda a, b: Op("and", (a, b), BOOL), tests)

    def bind(self, value: Expr, name: str) -> Expr:
        """An expression's value as it is now, under a name."""
        return value if isinstance(value, ir.Constant) else self.variable(name, value)

    def variable(self, name: str, value: Expr) -> Variable:
        variable = Variable(name, value.type, value.lanes)
        self.emit(ir.Declare(variable, value))
        return variable

    def once(self, key: Hashable, name: str, compute: Callable[[], Expr]) -> Expr:
        """A value that can't change, computed where it is first needed."""
        for scope in reversed(self._scopes[1:] or self._scopes):
            if key in scope.known:
                return scope.known[key]
        value = compute()
        named = value if isinstance(value, Variable) else self.bind(value, name)
        return self._scopes[-1].known.setdefault(key, named)

    def op(
        self, name: str, args: Sequence[Expr], type: Scalar, format: FloatFormat | None = None
    ) -> Expr:
        lanes = max(arg.lanes for arg in args)
        result = Op(name, tuple(widen(arg, lanes) for arg in args), type, lanes, format)
        return self.bind(result, "t") if result.depth > MAX_DEPTH else result

    def arithmetic(self, name: str, args: Sequence[Expr], type: Scalar) -> Expr:
        """An operation of the language. On vectors, a constant operand saves tests."""
        a, b = args[0], args[-1]
        if name in ("Min", "Max") and type.is_float and a.lanes != b.lanes:
            # A bound needs no test for NaN. Of two zeros the second is chosen, so 0 stays second.
            bound, value = (a, b) if a.lanes == 1 else (b, a)
            is_number = isinstance(bound, ir.Constant) and not math.isnan(bound.value)
            if isinstance(bound, ir.Constant) and is_number and (bound is a or bound.value):
                return self.op("lesser" if name == "Min" else "greater", [bound, value], type)
        if not type.is_integer or a.lanes == b.lanes == 1:
            return self.op(name, args, type)
        if not isinstance(b, ir.Constant):
            is_division = name in ("Div", "remainder") and type == INT
            return self.op(name + "_in_floats" * is_division, args, type)
        by, unsigned = int(b.value), SCALARS[f"UInt{type.bits}"]

        def unsigned_op(operator: str, value: Expr) -> Expr:
            operands = [self.cast(value, unsigned), ir.Constant(by, unsigned)]
            return self.cast(self.op(operator, operands, unsigned), type)

        def shifted(value: Expr, count: int) -> Expr:
            return self.op(">>", [value, ir.Constant(count, type)], type)

        match name:
            case "ShiftRight" if 0 <= by < type.bits:
                return shifted(a, by)
            case "ShiftLeft" if 0 <= by < type.bits:
                return unsigned_op("<<", a)
            case "Div" if by > 0 and by.bit_count() == 1:
                return shifted(a, by.bit_length() - 1)
            case "remainder" if by > 0 and by.bit_count() == 1:
                return self.op("BitAnd", [a, ir.Constant(by - 1, type)], type)
            case "Div" if by > 0 and type == unsigned:
                # C compilers multiply in place of a divisor that they know.
                return unsigned_op("/", a)
            case "Div" if by > 0:
                # Division rounds down, so for a negative number it is ~(~a / b).
                a = self.bind(a, "dividend")
                sign = self.bind(shifted(a, type.bits - 1), "sign")
                quotient = unsigned_op("/", self.op("BitXor", [a, sign], type))
                return self.op("BitXor", [quotient, sign], type)
            case "remainder" if by > 0:
                a = self.bind(a, "dividend")
                whole = self.op("Mul", [self.arithmetic("Div", [a, b], type), b], type)
                return self.op("Sub", [a, whole], type)
        return self.op(name, args, type)

    def cast(self, value: Expr, type: Scalar) -> Expr:
        return value if value.type == type else self.op("cast", [value], type)

    def encoded(self, value: Expr, format: Scalar) -> Expr:
        """A `Float32` as the bits of a narrower float."""
        assert isinstance(format, FloatFormat)
        return self.op("encode", [value], ir.stored_as(format), format)

    def decoded(self, bits: Expr, format: Scalar) -> Expr:
        assert isinstance(format, FloatFormat)
        return self.op("decode", [bits], format.computed, format)


def widen(value: Expr, lanes: int) -> Expr:
    return value if value.lanes == lanes else Op("splat", (value,), value.type, lanes)


def vector(items: Sequence[Expr]) -> Expr:
    """Lanes of one or two vectors become a shuffle, since GCC would often move them one by one."""
    type, width = items[0].type, len(items)
    lanes = [item.args for item in items if isinstance(item, Op) and item.name == "lane"]
    sources = list(dict.fromkeys(source for source, _ in lanes))
    is_whole = len(lanes) == width and all(source.lanes == width for source in sources)
    if not (is_whole and len(sources) <= 2 and type != BOOL):
        return Op("vector", tuple(items), type, width)
    places = [
        ir.Index(at.size + width * sources.index(source))
        for source, at in lanes
        if isinstance(at, ir.Index)
    ]
    return Op("shuffle", (sources[0], sources[-1], *places), type, width)


def lane_of(value: Expr, position: int) -> Expr:
    return Op("lane", (value, ir.Index(size(position))), value.type)


class Lanes(Emitter):
    """The lanes of a vector loop: which are active, and the indices that differ among them."""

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
        stride, atom = self._stride(value), value.atom
        if isinstance(atom, Operation) and atom.operator in ("Min", "Max"):
            sides = atom.left, atom.right
            if all(side.within(*INT.limits) for side in sides):
                return self.op(atom.operator, list(map(self.index_value, sides)), INT)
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
