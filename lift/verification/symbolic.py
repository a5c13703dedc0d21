"""Evaluating a term to a symbolic value. Views go by their primitives' own index maps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import z3

from lift.ir import patterns as p
from lift.ir.primitives import ARRAY, FIELD, IF, IN_RANGE, INDEX, TUPLE, Primitive, is_call
from lift.ir.sizes import Size, Symbol, maximum, size
from lift.ir.terms import Call, Idx, Lam, Let, Lit, Term, Var, size_of
from lift.ir.types import Array, Scalar, Tuple, Type
from lift.rewrites.rules.folds import is_elementwise_fold
from lift.verification.arithmetic import wrapped
from lift.verification.limits import seconds_left
from lift.verification.operations import constant, is_integer, operate
from lift.verification.schemas import PARAMETER
from lift.verification.universe import Elements, Loop, Universe, UnprovableError, Value


@dataclass(frozen=True)
class Frame:
    universe: Universe
    side: str
    unknowns: Collection[object]
    """The keys of the functions that could be any."""
    types: Mapping[Type, Type]
    """Unknown types that are taken to be known ones."""
    values: Mapping[Term, Value]
    indices: Mapping[Symbol, Size] = field(default_factory=dict)

    def bound(self, var: Var, value: Value) -> Frame:
        if var.extent is None:
            return replace(self, values={**self.values, var: value})
        return replace(self, indices={**self.indices, var: value})

    def inside(self, function: Term, *args: Value) -> tuple[Frame, Term]:
        assert isinstance(function, Lam)
        frame = self
        for param, arg in zip(function.params, args, strict=True):
            frame = frame.bound(param, arg)
        return frame, function.body

    def apply(self, function: Term, *args: Value) -> Value:
        frame, body = self.inside(function, *args)
        return frame.evaluate(body)

    def after(self, var: Var, value: Term) -> Frame:
        return self.bound(var, self.position(value) if var.extent else self.evaluate(value))

    def type_of(self, term: Term) -> Type:
        return self.types.get(term.type, term.type)

    def position(self, term: Term) -> Size:
        """An integer, as an index or a count."""
        if isinstance(term, Idx):
            return term.size.substitute(self.indices)
        if isinstance(term, Lit):
            return size(int(term.value))
        if is_call(term, IN_RANGE):
            return self.position(term.args[1])
        value, type = self.evaluate(term), self.type_of(term)
        if isinstance(type, Scalar) and type.is_integer:
            return self.universe.numbers.as_size(wrapped(value, type))
        return self.universe.numbers.as_size(self.universe.unknown(("position", type), value))

    def evaluate(self, term: Term) -> Value:
        if isinstance(term, Var):
            return self.values[term]
        if isinstance(term, Idx) or is_call(term, IN_RANGE):
            return self.universe.numbers.size(self.position(term))
        if isinstance(term, Lit):
            return constant(self.universe, term, self.type_of(term))
        if isinstance(term, Let):
            frame = self
            for var, value in term.bindings:
                frame = frame.after(var, value)
            return frame.evaluate(term.body)
        assert isinstance(term, Call)
        return self._call(term)

    def is_unknown(self, op: Primitive) -> bool:
        return op in self.unknowns or op.key in self.unknowns

    def _call(self, term: Call) -> Value:
        op = term.op
        if not seconds_left():
            raise UnprovableError("the prover ran out of time")
        if op in _MEANINGS:
            return _MEANINGS[op](self, term)
        if view := p.view_of(term):
            source, (rank, index_map) = self.evaluate(term.args[-1]), view
            return _view(rank, lambda *at: _element(source, *index_map(term.args, at)))
        if op is p.PAD:
            return _filled(self, term)
        if not (self.is_unknown(op) or op.definition or op.meaning):
            raise UnprovableError(f"the prover doesn't follow {op.name}")
        args = [self.evaluate(arg) for arg in term.args]
        if self.is_unknown(op):
            pairs = zip(args, term.args, strict=True)
            codes = [c for value, a in pairs for c in self.universe.codes(value, a.type, self.side)]
            key = (op.key, *(arg.type for arg in term.args)) if op.unit else op
            return self.universe.decoded(self.universe.unknown(key, *codes), term.type)
        if op.definition:
            return self.apply(op.definition, *args)
        types = list(map(self.type_of, term.args))
        return operate(self.universe, op, args, types, self.type_of(term))

    def loop(self, term: Call) -> Loop:
        """The steps of a fold, a scan or an `Iterate`."""
        if term.op in p.FOLDS:
            count, start, function = term.args
            steps = maximum(self.position(count), size(0))
            return Loop(steps, self.evaluate(start), lambda a, k: self.apply(function, a, k))
        if term.op is p.ITERATE:
            count, function, start = term.args
            steps = maximum(self.position(count), size(0))
            return Loop(steps, self.evaluate(start), lambda a, _: self.apply(function, a))
        function, start, source = term.args
        xs = self.evaluate(source)
        return Loop(
            p.length_of(source),
            self.evaluate(start),
            lambda a, k: self.apply(function, a, xs.at(k)),
        )

    def step_of(self, term: Call, state: Value, k: Size) -> tuple[Frame, Term]:
        """The body of one of those steps."""
        if term.op in p.FOLDS:
            return self.inside(term.args[2], state, k)
        if term.op is p.ITERATE:
            return self.inside(term.args[1], state)
        return self.inside(term.args[0], state, self.evaluate(term.args[2]).at(k))


def _element(array: Value, *indices: Size) -> Value:
    for index in indices:
        array = array.at(index)
    return array


def _view(rank: int, element: Callable[..., Value], *outer: Size) -> Value:
    if len(outer) == rank:
        return element(*outer)
    return Elements(lambda i: _view(rank, element, *outer, i))


def _filled(frame: Frame, term: Call) -> Value:
    left, _, fill, source = term.args
    xs, number = frame.evaluate(source), frame.universe.numbers.size
    assert isinstance(term.type, Array)
    outside, type = frame.evaluate(fill), term.type.element
    while isinstance(type, Array):
        outside, type = Elements(lambda _, inner=outside: inner), type.element  # type: ignore[misc]

    def at(i: Size) -> Value:
        own = i - size_of(left)
        inside = z3.And(number(own) >= 0, number(own) < number(p.length_of(source)))
        return frame.universe.choose(inside, xs.at(own), outside)

    return Elements(at)


def _map(frame: Frame, term: Call) -> Value:
    xs = frame.evaluate(term.args[1])
    return Elements(lambda i: frame.apply(term.args[0], xs.at(i)))


def _zip(frame: Frame, term: Call) -> Value:
    arrays = [frame.evaluate(arg) for arg in term.args]
    return Elements(lambda i: tuple(xs.at(i) for xs in arrays))


def _unzip(frame: Frame, term: Call) -> Value:
    xs = frame.evaluate(term.args[0])
    assert isinstance(term.type, Tuple)

    def part(k: int) -> Value:
        return Elements(lambda i: xs.at(i)[k])

    return tuple(map(part, range(len(term.type.items))))


def _concat(frame: Frame, term: Call) -> Value:
    xs, ys = map(frame.evaluate, term.args)
    n, number = p.length_of(term.args[0]), frame.universe.numbers.size
    return Elements(lambda i: frame.universe.choose(number(i - n) < 0, xs.at(i), ys.at(i - n)))


def _listed(frame: Frame, term: Call) -> Value:
    *items, last = map(frame.evaluate, term.args)

    def at(i: Size) -> Value:
        value = last
        for k, item in enumerate(items):
            value = frame.universe.choose(frame.universe.numbers.size(i) == k, item, value)
        return value

    return Elements(at)


def _fold(frame: Frame, term: Call) -> Value:
    loop = frame.loop(term)
    if is_elementwise_fold(term) and isinstance(term.type, Array):
        element = term.type.element
        return Elements(lambda i: frame.universe.folded(_of_element(loop, i), element, frame.side))
    if term.op in p.FOLDS and is_call(first := term.args[1], *p.FOLDS):
        loop = frame.universe.chained(frame.loop(first), loop)
    result = frame.universe.folded(loop, term.type, frame.side)
    if not _continues(term) or is_call(term.args[1], *p.FOLDS):
        return result

    def inner(state: Value, k: Size) -> Loop:
        within, body = frame.step_of(term, state, k)
        assert isinstance(body, Call)
        return within.loop(body)

    return frame.universe.flattened(loop, inner, result, term.type, frame.side)


def _of_element(loop: Loop, i: Size) -> Loop:
    """What a fold does to one element of its state, if that step reads no other element."""
    return Loop(
        loop.count, loop.start.at(i), lambda a, k: loop.step(Elements(lambda _: a), k).at(i)
    )


def _continues(term: Call) -> bool:
    """Whether each step is a fold that starts from the state, and uses it for nothing else."""
    function = next(arg for arg in term.args if isinstance(arg, Lam))
    state, body = function.params[0], function.body
    if not is_call(body, p.REDUCE, *p.FOLDS):
        return False
    return body.args[1] is state and state not in body.args[0].free | body.args[2].free


def _scan(frame: Frame, term: Call) -> Value:
    loop, type = frame.loop(term), term.args[1].type
    return Elements(lambda i: frame.universe.folded(replace(loop, count=i + 1), type, frame.side))


def _parameter(frame: Frame, term: Call) -> Any:
    value, type = frame.evaluate(term.args[0]), frame.type_of(term)
    return value if is_integer(type) else frame.universe.unknown((PARAMETER, type), value)


def _if(frame: Frame, term: Call) -> Value:
    test, yes, no = map(frame.evaluate, term.args)
    return frame.universe.choose(test != 0, yes, no)


_MEANINGS: dict[Primitive, Callable[[Frame, Call], Value]] = {
    TUPLE: lambda frame, term: tuple(map(frame.evaluate, term.args)),
    FIELD: lambda frame, term: frame.evaluate(term.args[1])[int(size_of(term.args[0]))],
    INDEX: lambda frame, term: frame.evaluate(term.args[0]).at(frame.position(term.args[1])),
    ARRAY: _listed,
    IF: _if,
    PARAMETER: _parameter,
    p.MAP: _map,
    p.ZIP: _zip,
    p.UNZIP: _unzip,
    p.CONCAT: _concat,
    p.SCAN: _scan,
    **dict.fromkeys((p.REDUCE, p.ITERATE, *p.FOLDS), _fold),
    **dict.fromkeys(p.GENERATES, lambda f, term: Elements(lambda i: f.apply(term.args[1], i))),
    **dict.fromkeys(p.STORES, lambda frame, term: frame.evaluate(term.args[-1])),
}
