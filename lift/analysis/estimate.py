"""A quick estimate of what a program costs, if it is lowered just as it is written.

It goes through the term as the lowering does, and keeps a ledger in place of code: what is stored
costs traffic, and a view costs only its index arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lift.analysis.accesses import LINE_BYTES, UNKNOWN_TRIPS, Access, has_fallback, longest
from lift.analysis.constants import constant_stages
from lift.analysis.ledger import Cell, Ledger
from lift.analysis.levels import CONSTANT, Operand
from lift.ir import patterns as p
from lift.ir.machine import Machine
from lift.ir.nests import peel
from lift.ir.primitives import (
    ARRAY,
    FIELD,
    IF,
    IN_RANGE,
    INDEX,
    TUPLE,
    field,
    index_variable,
    is_call,
    is_elementary,
    literal_value,
)
from lift.ir.scalars import ADD, COMPARISONS, MUL, NOT, SUB
from lift.ir.sizes import Size, Symbol, minimum, size
from lift.ir.terms import Call, Function, Idx, Lam, Let, Lit, Term, Var, size_of, unlet
from lift.ir.types import INT, Array, Scalar, Tuple, Type, byte_size, has_array, map_type
from lift.ir.varying import open_leaves

_OPEN_LENGTH = 64
_SAMPLES = np.arange(128) + 1 / 2
_STEPS = [math.sqrt(prime) for prime in (2, 3, 5, 7, 11, 13)]
"""Multiples of these, modulo 1, spread evenly over a nest's iterations."""
_LIBRARY = 2
"""What a call of the maths library costs, beside the polynomial that could replace it."""
_ADDING = 3 / 4
"""How long a sum or a comparison of floats takes, beside a multiply-add."""
_WITH_STATE = (p.REDUCE, p.ITERATE, p.WHILE, *p.FOLDS)

Value = Any
"""Where a value lies. It is a term that reads part of a stored array; a function from an index to
a value, for a view; a tuple of values; an `Operand`; or a `Cell`, for a scalar variable."""


@dataclass(frozen=True, slots=True)
class Estimate:
    cycles: float
    operations: float
    """Scalar operations on the program's data."""
    bytes: float
    """Loaded and stored, from any memory other than registers."""


def estimate(
    function: Function, machine: Machine, constants: Collection[str] = (), is_final: bool = False
) -> Estimate:
    """For pattern form, index form or a scheduled program. A size that is open counts as 64.

    Stages that depend only on the inputs named in `constants` run before any call, and are free.
    A strategy can count on polynomials to replace the elementary functions, but not on every C
    compiler to vectorise its loops. Only if the program `is_final` is it the other way round.
    """
    ledger = _Walk(function, machine, is_final).program(constants)
    return Estimate(ledger.cycles, ledger.operations, ledger.bytes)


class _Walk:
    """As in the lowering, `value` gives a term's value, and `write` puts it at a destination."""

    def __init__(self, function: Function, machine: Machine, is_final: bool) -> None:
        self._function, self._machine = function, machine
        self._calls_library = is_final and not machine.gpu
        typical, body = dict(function.varying), function.body
        lengths = (size(n) for v in function.params for s, _ in open_leaves(v.type) for n in s)
        data = (param for param in function.params if param.type != INT)
        symbols = body.free.difference(data).union(*(length.symbols for length in lengths))
        self._open = {symbol: size(typical.get(symbol, _OPEN_LENGTH)) for symbol in symbols}
        """Numbers for the sizes that are open, or that vary from call to call; and for named sizes,
        what they stand for."""
        self._values: dict[Term, Value] = {}
        self._literals: dict[object, Operand] = {}
        stages = [var for var, _ in unlet(body)[0] if var is not unlet(body)[1]]
        arrays = [self._typical(each.type) for each in (*function.params, *stages, body)]
        self._ledger = Ledger(machine, sum(map(byte_size, arrays)), self._calls_library)

    def program(self, constants: Collection[str]) -> Ledger:
        """Go through the stages. One that is part of the result is written straight to it."""
        known = constant_stages(self._function, constants)
        for var in (*self._function.params, *known):
            self._name(var, self._allocate(var.type, is_outside=True))
        stages, result = unlet(self._function.body)
        parts = result.args if is_call(result, TUPLE) else (result,)
        outputs = {part: self._allocate(part.type, is_outside=True) for part in parts}
        for var, value in stages:
            if var in known:
                continue
            if var in outputs and has_array(var.type):
                self.write(value, outputs[var])
                self._name(var, outputs.pop(var))
            else:
                self._bind(var, value)
        for part, output in outputs.items():
            self.write(part, output)
        return self._ledger

    def _closed(self, value: Size) -> Size:
        return value.substitute(self._open) if self._open else value

    def _trips(self, length: Size) -> int:
        return longest(self._closed(length))

    def _typical(self, type: Type) -> Type:
        return map_type(type, lambda length: size(self._trips(length)))

    def _sampled(self, value: Size, points: dict[Symbol, Any]) -> Any:
        """Its values at some iterations of the open loops; None if it depends on anything else."""
        value = self._closed(value)
        for index in sorted(value.symbols - points.keys(), key=lambda symbol: symbol.order):
            if index.extent is None or (extent := self._sampled(index.extent, points)) is None:
                return None
            step = _STEPS[len(points) % len(_STEPS)]
            points.setdefault(index, (_SAMPLES * step % 1 * extent).astype(np.int64))
        return value.evaluate(points.__getitem__)

    def _mean_trips(self, length: Size) -> float:
        """A loop over a triangle makes half of its most trips."""
        lengths = self._sampled(length, {}) if length.constant is None else None
        return self._trips(length) if lengths is None else float(np.mean(np.maximum(lengths, 0)))

    def _holds(self, test: Term, points: dict[Symbol, Any]) -> Any:
        """Likewise for a test of the indices."""
        if isinstance(test, Lit):
            return np.array(test.value)
        if isinstance(test, Idx):
            return self._sampled(test.size, points)
        if not is_call(test, IF, NOT, *COMPARISONS.values()):
            return None
        args = [self._holds(arg, points) for arg in test.args]
        return None if any(arg is None for arg in args) else (test.op.meaning or np.where)(*args)

    def _allocate(self, type: Type, is_outside: bool = False, is_local: bool = False) -> Value:
        """New storage for a value."""
        if isinstance(type, Tuple):
            return tuple([self._allocate(item, is_outside, is_local) for item in type.items])
        cell = Cell(self._ledger.open_loops, is_outside, is_local, Operand())
        if not isinstance(type, Array):
            return cell
        self._ledger.cells[array := Var("array", self._typical(type))] = cell
        return array

    def _cells(self, state: Value) -> Iterator[Cell]:
        if isinstance(state, tuple):
            for part in state:
                yield from self._cells(part)
        elif isinstance(state, Cell):
            yield state
        elif access := Access.of(state):
            yield self._ledger.cells[access.array]

    def _name(self, var: Var, value: Value) -> None:
        """A scalar is loaded once, however often it is used."""
        self._values[var] = value = self._loaded(value)
        if isinstance(value, Operand):
            self._ledger.symbols[var] = value

    def _bind(self, var: Var, term: Term) -> None:
        if isinstance(term, Idx):
            self._open[var] = self._closed(term.size)
        self._name(var, self.value(term))

    def _enter(self, function: Term, *args: Value) -> Term:
        assert isinstance(function, Lam)
        for param, arg in zip(function.params, args, strict=False):
            self._name(param, arg)
        return function.body

    def _at(self, array: Value, *indices: Size) -> Value:
        for index in indices:
            if isinstance(array, Term):
                array = INDEX(array, Idx(self._closed(index)))
            elif callable(array):
                array = array(index)
        return array

    def _loaded(self, value: Value) -> Value:
        """The value once its scalars are in registers."""
        if isinstance(value, tuple):
            return tuple([self._loaded(part) for part in value])
        if isinstance(value, Cell):
            return value.value
        if not isinstance(value, Term) or isinstance(value.type, Array):
            return value
        if isinstance(value.type, Tuple):
            return tuple([self._loaded(field(value, k)) for k in range(len(value.type.items))])
        return self._ledger.load(access) if (access := Access.of(value)) else CONSTANT

    def _from_data(self, array: Term, position: Operand) -> Size:
        """An index into an array that stands for one which the program computes from its data."""
        index = index_variable("data", self._trips(p.length_of(array)))
        self._ledger.symbols[index] = self._checked(position)
        return size(index)

    def _checked(self, index: Operand) -> Operand:
        """A core takes a bounds check to pass, so nothing waits for it."""
        return self._ledger.compute(IN_RANGE, [index], 1 / 2, 0, 0)

    def value(self, term: Term) -> Value:
        if isinstance(term, Let):
            for var, bound in term.bindings:
                self._bind(var, bound)
            return self.value(term.body)
        if isinstance(term, Idx):
            return self._ledger.index(self._closed(term.size))
        if isinstance(term, Lit):
            return self._literals.setdefault(term.value, Operand())
        if not isinstance(term, Call):
            return self._values.get(term, CONSTANT)
        op, args = term.op, term.args
        if op.meaning:
            return self._operation(term)
        if op is IN_RANGE:
            return self._checked(self.value(args[1]))
        if op is INDEX:
            array, position = self.value(args[0]), args[1]
            if isinstance(position, Idx):
                return self._loaded(self._at(array, position.size))
            return self._loaded(self._at(array, self._from_data(args[0], self.value(position))))
        if op is IF and not has_array(term.type):
            return self._choice(term)
        if op.definition:
            return self.value(self._enter(op.definition, *map(self.value, args)))
        if op in _WITH_STATE:
            return self._loaded(self._fold(term))
        if op in (TUPLE, FIELD, p.ZIP, p.UNZIP):
            return self._regrouped(term, [self.value(arg) for arg in args])
        if (view := p.view_of(term)) and not is_call(peel(term)[1], *p.GENERATES):
            (rank, source), array = view, self.value(args[-1])
            return _curried(rank, lambda *indices: self._at(array, *source(args, indices)))
        stored = self._allocate(term.type, is_local=op in (p.TO_LOCAL, p.TO_LOCAL_PADDED))
        if op is not ARRAY or any(literal_value(item) is None for item in args):
            self._write_call(term, stored)
        return self._loaded(stored)

    def _operation(self, term: Call) -> Operand:
        op, args, ledger = term.op, term.args, self._ledger
        types = [each.type.computed for each in (term, *args) if isinstance(each.type, Scalar)]
        cost, width = float(op.cost), max(type.bits // 8 for type in types)
        side, delay = None, cost
        if any(type.is_float for type in types):
            # A product is fused with the sum that takes it.
            side = next((k for k in (1, 0) if op in (ADD, SUB) and is_call(args[k], MUL)), None)
            is_simple = cost == 1 and op is not MUL and side is None
            delay = self._machine.rates.latency * (_ADDING if is_simple else (cost + 1) / 2)
        if side is not None:
            args = (*args[side].children, args[1 - side])
        if op.is_elementary and self._calls_library:
            cost, width = cost * _LIBRARY, 0
        ledger.operations += ledger.runs * (1 if side is None else 2)
        operands = [self.value(arg) for arg in args]
        if side is not None or op in (ADD, MUL):
            operands[:2] = sorted(operands[:2], key=id)
        return ledger.compute((op, side), operands, cost, delay, width)

    def _branches(self, term: Call, test: Operand) -> Iterator[Term]:
        """Each branch of an `if`, with the ledger set to how often it runs."""
        share = _usual_branch(term)
        if share is None and self._ledger.lanes(test) > 1:
            # A vector takes both.
            yield from term.args[1:]
            return
        if share is None:
            holds = self._holds(term.args[0], {})
            share = 1 / 2 if holds is None else float(np.mean(holds))
        for branch, often in zip(term.args[1:], (share, 1 - share), strict=True):
            with self._ledger.loop(IF, often):
                yield branch

    def _choice(self, term: Call) -> Value:
        test = self.value(term.args[0])
        yes, no = map(self.value, self._branches(term, test))
        self._ledger.operations += self._ledger.runs
        # Scalar code jumps, and a core that foresees where doesn't wait for the test.
        is_jump = self._ledger.lanes(test) == 1
        test, delay = (
            (Operand(test.loops), 0) if is_jump else (test, self._machine.rates.latency / 2)
        )

        def select(type: Type, a: Value, b: Value) -> Value:
            if isinstance(type, Tuple):
                return tuple(map(select, type.items, a, b))
            return self._ledger.compute(IF, [test, a, b], IF.cost, delay, byte_size(type))

        return select(term.type, yes, no)

    def _regrouped(self, term: Call, values: list[Value]) -> Value:
        """The value of a call that only makes or opens tuples, which costs nothing."""
        if term.op is FIELD:
            return _field(values[1], int(size_of(term.args[0])))
        if term.op is p.ZIP:
            return lambda i: tuple([self._at(array, i) for array in values])
        if term.op is p.UNZIP and isinstance(term.type, Tuple):
            positions = range(len(term.type.items))
            return tuple([lambda i, k=k: _field(self._at(values[0], i), k) for k in positions])
        return tuple(values)

    def _elements(self, array: Term) -> Value:
        """Those that a loop takes in order. A plain `Generate` makes each in its turn."""
        if not (is_call(array, p.GENERATE) and isinstance(make := array.args[1], Lam)):
            return self.value(array)

        def element(k: Size) -> Value:
            self._open[make.params[0]] = k
            return self.value(make.body)

        return element

    def _changes_along(self, term: Term) -> int:
        """The loops along which a term may change, as an `Operand` has them."""
        ledger, loops = self._ledger, 0
        for var in term.free:
            if not (isinstance(var, Var) and has_array(var.type)):
                is_scalar = var in ledger.symbols or var in self._open
                loops |= (
                    ledger.index(self._closed(size(var))).loops if is_scalar else ledger.open_loops
                )
            elif isinstance(array := self._values[var], Var):
                loops |= ledger.cells[array].value.loops
            else:
                loops = ledger.open_loops
        return loops

    def _fold(self, term: Call, results: Value = None) -> Value:
        """Any loop with a state. A Scan or a Sweep also has `results`."""
        op, args, elements = term.op, term.args, None
        if op in (p.REDUCE, p.SCAN):
            step, init, elements = args[0], args[1], self._elements(args[2])
            trips = self._mean_trips(p.length_of(args[2]))
        else:
            step, init = (args[1], args[2]) if op in (p.ITERATE, p.WHILE) else (args[2], args[1])
            trips = self._mean_trips(args[0].size) if isinstance(args[0], Idx) else UNKNOWN_TRIPS
        assert isinstance(step, Lam)
        # An inner fold that goes on from a state updates it where it lies.
        state = self._values.get(init) if op in p.FOLDS else None
        place = Access.of(state) if isinstance(state, Term) else None
        if place is None or self._ledger.cells[place.array].is_outside:
            state = self._allocate(init.type)
            if op is p.FOLD_UNROLL and isinstance(state, Cell):
                state.loops = self._changes_along(term)
            self.write(init, state)
        index = step.params[-1] if step.params[-1].extent else None
        with self._ledger.loop(op, trips, index, list(self._cells(state))) as k:
            if op is p.WHILE:
                self.value(self._enter(args[0], state))
            body = self._enter(step, state, *([] if index else [self._at(elements, k)]))
            self.write(body, (state, self._at(results, k)) if op is p.SWEEP else state)
            if op is p.SCAN:
                self._copy(init.type, state, self._at(results, k), is_call(init, p.GENERATE_VEC))
        return state

    def write(self, term: Term, destination: Value) -> None:
        bindings, term = unlet(term)
        for var, bound in bindings:
            self._bind(var, bound)
        if isinstance(term, Call) and has_array(term.type):
            self._write_call(term, destination)
        else:
            self._copy(term.type, self.value(term), destination)

    def _write_call(self, term: Call, destination: Value) -> None:
        op, args, ledger = term.op, term.args, self._ledger
        if op.definition:
            self.write(self._enter(op.definition, *map(self.value, args)), destination)
        elif (source := peel(term)[1]) is not term:
            self.write(source, self._before(term, source, destination))
        elif op in p.GENERATES and isinstance(body := args[1], Lam):
            with ledger.loop(op, self._mean_trips(p.length_of(term)), body.params[0]) as i:
                self.write(body.body, self._at(destination, i))
        elif op is p.MAP:
            elements = self.value(args[1])
            with ledger.loop(p.GENERATE, self._trips(p.length_of(term))) as i:
                self.write(self._enter(args[0], self._at(elements, i)), self._at(destination, i))
        elif op is IF:
            for branch in self._branches(term, self.value(args[0])):
                self.write(branch, destination)
        elif op in (p.SCAN, p.SWEEP):
            self._fold(term, destination)
        elif op is p.REDUCE_BY_INDEX:
            self._write_bins(term, destination)
        elif parts := self._parts(term, destination):
            for part, place in parts:
                self.write(part, place)
        else:
            self._copy(term.type, self.value(term), destination, is_state=op in p.FOLDS)

    def _parts(self, term: Call, to: Value) -> list[tuple[Term, Value]]:
        """The arguments of a call that only puts them together, each with its destination."""
        op, args = term.op, term.args
        if op is TUPLE:
            return [(arg, _field(to, k)) for k, arg in enumerate(args)]
        if op is ARRAY:
            return [(arg, self._at(to, size(k))) for k, arg in enumerate(args)]
        if op is p.ZIP:
            return [(x, lambda i, k=k: _field(self._at(to, i), k)) for k, x in enumerate(args)]
        if op is p.UNZIP and isinstance(term.type, Tuple):
            arrays = [_field(to, k) for k in range(len(term.type.items))]
            return [(args[0], lambda i: tuple([self._at(array, i) for array in arrays]))]
        if op is p.CONCAT:
            return [(arg, to) for arg in args]
        return [(args[-1], to)] if op in p.STORES or (op is p.PAD and not p.view_of(term)) else []

    def _before(self, term: Term, source: Term, to: Value) -> Value:
        """Where to write `source`, so that `term`, which only lays it out, ends up at `to`."""
        if term is source or not isinstance(term, Call):
            return to
        first, xs = term.args[0], term.args[-1]

        def each(*at: Size) -> Value:
            if isinstance(first, Lam):
                return self._before(first.body, first.params[0], self._at(to, *at))
            if term.op is p.JOIN:
                return self._at(to, at[0] * self._trips(p.length_of(xs, 1)) + at[1])
            if term.op is p.SPLIT:
                return self._at(to, at[0] // size_of(first), at[0] % size_of(first))
            if term.op is p.TAKE:
                # The test that drops an element costs what a clamp does.
                return self._at(to, minimum(at[0], size(self._trips(p.length_of(term)) - 1)))
            return self._at(to, *reversed(at))

        return self._before(xs, source, _curried(1 + (term.op in (p.JOIN, p.TRANSPOSE)), each))

    def _write_bins(self, term: Call, bins: Value) -> None:
        _, step, init, source = term.args
        start, count = self.value(init), self._trips(p.length_of(term))
        with self._ledger.loop(p.GENERATE, count) as i:
            self._copy(init.type, start, self._at(bins, i))
        pairs = self._elements(source)
        with self._ledger.loop(p.FOLD, self._trips(p.length_of(source))) as k:
            pair = self._loaded(self._at(pairs, k))
            own, operand = self._at(bins, self._from_data(term, pair[0])), pair[1]
            self.write(self._enter(step, own, operand), own)

    def _copy(self, type: Type, source: Value, target: Value, is_state: bool = False) -> None:
        """A fold's state is read by the loops that set it, which are taken to be the best ones."""
        if source is target:
            return
        if isinstance(type, Array):
            trips, kind = self._trips(type.length), p.GENERATE
            if is_state and trips <= LINE_BYTES:
                kind = p.GENERATE_UNROLL if has_array(type.element) else p.GENERATE_VEC
            with self._ledger.loop(kind, trips) as i:
                self._copy(type.element, self._at(source, i), self._at(target, i), is_state)
        elif isinstance(type, Tuple):
            for k, item in enumerate(type.items):
                self._copy(item, _field(source, k), _field(target, k), is_state)
        elif isinstance(target, Cell):
            target.assign(self._loaded(source))
        elif access := Access.of(target):
            self._ledger.store(access, self._loaded(source))


def _usual_branch(choice: Call) -> float | None:
    """1 or 0 if nearly every run of an `if` takes its first branch or its second.

    The other is a fallback. That of a polynomial is the library's function, for unusual operands.
    """
    _, yes, no = choice.args
    for share, usual, rare in ((1, yes, no), (0, no, yes)):
        if isinstance(usual, Var) and is_elementary(rare):
            return share
    return 1 if has_fallback(choice) else None


def _field(value: Value, position: int) -> Value:
    return field(value, position) if isinstance(value, Term) else value[position]


def _curried(rank: int, each: Callable[..., Value], *given: Size) -> Value:
    """A view of `rank` dimensions, from a function of all its indices."""
    return each(*given) if len(given) == rank else lambda i: _curried(rank, each, *given, i)
