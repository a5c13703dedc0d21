"""The reference meaning of terms, in NumPy. It shares no code with the lowering.

A value is an array, or nested tuples of arrays: an array of tuples is held as a tuple of arrays.
Each enclosing `Map` or `Generate` adds a leading batch axis, of length 1 where the value doesn't
vary along it, and runs over as many elements at a time as keeps the batch's memory bounded.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lift.ir import patterns as p
from lift.ir.errors import InputError
from lift.ir.laws import accumulation
from lift.ir.primitives import ARRAY, FIELD, IF, IN_RANGE, INDEX, TUPLE, Primitive
from lift.ir.scalars import ADD, MUL, Values, convert
from lift.ir.sizes import Atom, Size, Symbol
from lift.ir.terms import Call, Function, Idx, Lam, Let, Lit, Term, Var, Word, size_of, walk
from lift.ir.types import Scalar, Type, assemble, flatten, leaves, map_leaves, shape_of

_BATCH_ELEMENTS = 1 << 21
_PAD_MODES: dict[str, Any] = {
    "Clamp": "edge",
    "Mirror": "symmetric",
    "Reflect": "reflect",
    "Wrap": "wrap",
}
_INDEX_OPERATORS = {"/": np.floor_divide, "%": np.remainder, "Min": np.minimum, "Max": np.maximum}

Value = Any
Picks = Sequence[Values]
"""The positions to compute along each leading dimension of a result."""


def interpret(
    function: Function, inputs: Sequence[Value], exact: bool = False, picks: Picks = ()
) -> Value:
    """Run a function of fixed sizes. Unless `exact`, float sums are added up in Float64."""
    frame = _Frame(ChainMap(), (), np.array(True), exact)
    for param, value in zip(function.params, inputs, strict=True):
        types = assemble(param.type, [scalar.computed for _, scalar in leaves(param.type)])
        frame.bind(param, map_leaves(lambda a, t: np.asarray(a, t.dtype), value, types))
    with np.errstate(all="ignore"):
        results = flatten(frame.evaluate(function.body, picks))
        scalars = [scalar for _, scalar in leaves(function.body.type)]
        arrays = [np.array(convert(a, t), order="C") for a, t in zip(results, scalars, strict=True)]
    return assemble(function.body.type, [array if array.ndim else array[()] for array in arrays])


@dataclass(frozen=True)
class _Frame:
    """The variables in scope, over a batch of iterations of which only the `active` ones count."""

    values: ChainMap[Symbol, tuple[int, Value]]
    batch: tuple[int, ...]
    active: Values
    exact: bool

    @property
    def axis(self) -> int:
        """The axis of an array value's outer dimension."""
        return len(self.batch)

    def bind(self, var: Var, value: Value) -> None:
        self.values[var] = self.axis, value

    def lookup(self, var: Symbol) -> Value:
        depth, value = self.values[var]
        added = (slice(None),) * depth + (None,) * (self.axis - depth) + (...,)
        return map_leaves(lambda a: a[added], value)

    def constant(self, value: Any, dtype: Any) -> Values:
        return np.full((1,) * self.axis, value, dtype)

    def nested(self, count: int) -> _Frame:
        return replace(self, batch=(*self.batch, count), active=self.active[..., None])

    def only(self, where: Values) -> _Frame:
        return replace(self, active=self.active & where)

    def apply(self, function: Term, *args: Value, picks: Picks = ()) -> Value:
        assert isinstance(function, Lam)
        inner = replace(self, values=self.values.new_child())
        for param, arg in zip(function.params, args, strict=True):
            inner.bind(param, arg)
        return inner.evaluate(function.body, picks)

    def evaluate(self, term: Term, picks: Picks = ()) -> Value:
        if isinstance(term, Let):
            inner = replace(self, values=self.values.new_child())
            for var, value in term.bindings:
                inner.bind(var, inner.index(value) if var.extent else inner.evaluate(value))
            return inner.evaluate(term.body, picks)
        if isinstance(term, Call):
            if term.op.definition:
                args = map(self.evaluate, term.args)
                return self.apply(term.op.definition, *args, picks=picks)
            if term.op is p.MAP or term.op in p.GENERATES:
                return self._tabulate(term, picks)
            if term.op is TUPLE:
                return tuple(self.evaluate(arg, picks) for arg in term.args)
            if term.op in p.STORES:
                return self.evaluate(term.args[-1], picks)
        return pick(self._whole(term), term.type, picks, self.axis)

    def _whole(self, term: Term) -> Value:
        if isinstance(term, Var):
            return self.lookup(term)
        if isinstance(term, Lit):
            assert isinstance(term.type, Scalar)
            return self.constant(term.value, term.type.computed.dtype)
        if isinstance(term, Idx) or (isinstance(term, Call) and term.op is IN_RANGE):
            return self.index(term).astype(np.int32)
        assert isinstance(term, Call)
        if term.op.meaning:
            return np.asarray(term.op.meaning(*map(self.evaluate, term.args)))
        if term.op in _VIEWS:
            sizes = [int(arg.size) for arg in term.args if isinstance(arg, Idx)]
            view = _VIEWS[term.op]
            return map_leaves(lambda a: view(a, self.axis, *sizes), self.evaluate(term.args[-1]))
        return _MEANINGS[term.op](self, term)

    def index(self, term: Term) -> Values:
        """An integer term as an index, which doesn't wrap."""
        if isinstance(term, Idx):
            return self._size(term.size)
        if isinstance(term, Call) and term.op is IN_RANGE:
            return self.checked(term.args[1], int(size_of(term.args[0])), term)
        return np.asarray(self.evaluate(term))

    def checked(self, index: Term, length: int, site: Call) -> Values:
        positions = self.index(index)
        valid = (positions >= 0) & (positions < length)
        if (wrong := self.active & ~valid).any():
            position = np.broadcast_to(positions, wrong.shape)[wrong][0]
            raise InputError(f"index {position} is out of range for length {length}", site.span)
        return np.where(valid, positions, 0).astype(np.int64)

    def _size(self, size: Size) -> Values:
        def atom(atom: Atom) -> Any:
            if isinstance(atom, Symbol):
                return self.lookup(atom)
            return _INDEX_OPERATORS[atom.operator](self._size(atom.left), self._size(atom.right))

        total = self.constant(0, np.int64)
        for monomial, factor in size.terms:
            wrapped = np.int64((factor + 2**63) % 2**64 - 2**63)
            total = total + math.prod(map(atom, monomial), start=wrapped)
        return np.asarray(total)

    def chunks(self, count: int, body: Term) -> Iterator[tuple[_Frame, slice]]:
        """Frames that run `body` for `count` iterations in all, with the ones that each covers."""
        step = max(1, _BATCH_ELEMENTS // (math.prod(self.batch) * _footprint(body)))
        for start in range(0, count, step):
            stop = min(start + step, count)
            yield self.nested(stop - start), slice(start, stop)

    def positions(self, indices: Values) -> Values:
        return indices.reshape((1,) * self.axis + (-1,))

    def along(self, value: Value, key: Any) -> Value:
        """Index the outer dimension of an array value."""
        return map_leaves(lambda a: a[(slice(None),) * self.axis + (key, ...)], value)

    def zeros(self, type: Type) -> Value:
        lead = (1,) * self.axis
        return assemble(type, [np.zeros(lead + s, t.computed.dtype) for s, t in leaves(type)])

    def concatenate(self, values: Sequence[Value]) -> Value:
        def join(*arrays: Values) -> Values:
            lead = np.broadcast_shapes(*{a.shape[: self.axis] for a in arrays})
            full = [np.broadcast_to(a, lead + a.shape[self.axis :]) for a in arrays]
            return full[0] if len(full) == 1 else np.concatenate(full, self.axis)

        return map_leaves(join, *values)

    def stack(self, values: Sequence[Value]) -> Value:
        return self.concatenate([self.along(value, None) for value in values])

    def select(self, test: Values, yes: Value, no: Value) -> Value:
        return map_leaves(lambda a, b: np.where(_align(test, a), a, b), yes, no)

    def filled(self, value: Value) -> Value:
        """A value with its innermost batch axis at full length."""
        k = self.axis - 1
        return map_leaves(
            lambda a: np.broadcast_to(a, (*a.shape[:k], self.batch[k], *a.shape[k + 1 :])), value
        )

    def _tabulate(self, term: Call, picks: Picks) -> Value:
        count = len(picks[0]) if picks else int(p.length_of(term))
        if count == 0:
            return pick(self.zeros(term.type), term.type, picks, self.axis)
        function = term.args[0] if term.op is p.MAP else term.args[1]
        source = self.evaluate(term.args[1], picks[:1]) if term.op is p.MAP else None
        parts = []
        for inner, chunk in self.chunks(count, function):
            if source is not None:
                argument = self.along(source, chunk)
            else:
                indices = picks[0][chunk] if picks else np.arange(chunk.start, chunk.stop)
                argument = self.positions(indices)
            parts.append(inner.filled(inner.apply(function, argument, picks=picks[1:])))
        return self.concatenate(parts)


def pick(value: Value, type: Type, picks: Picks, first_axis: int = 0) -> Value:
    """The picked positions of each array in a value."""
    if not picks:
        return value
    arrays = []
    for whole in flatten(value):
        array = whole
        for axis, positions in zip(range(first_axis, array.ndim), picks, strict=False):
            array = np.take(array, positions, axis)
        arrays.append(array)
    return assemble(type, arrays)


def _align(lead: Values, array: Values) -> Values:
    return lead.reshape(lead.shape + (1,) * (array.ndim - lead.ndim))


def _footprint(term: Term) -> int:
    """The most elements that one iteration over `term` holds in an array of its own."""
    made = (n for n in walk(term) if isinstance(n, Call) and n.op not in (FIELD, p.ZIP, TUPLE))
    return max([1, *(math.prod(shape) for node in made for shape, _ in leaves(node.type))])


def _array(frame: _Frame, term: Call) -> Value:
    return frame.stack([frame.evaluate(arg) for arg in term.args])


def _choose(frame: _Frame, term: Call) -> Value:
    test = frame.evaluate(term.args[0])
    yes, no = frame.only(test), frame.only(~test)
    if not (yes.active.any() and no.active.any()):
        return frame.evaluate(term.args[1 if yes.active.any() else 2])
    return frame.select(test, yes.evaluate(term.args[1]), no.evaluate(term.args[2]))


def _element(frame: _Frame, term: Call) -> Value:
    """All of `xs[i][j]...` at once, so that the rows `xs[i]` are never copied."""
    sites: list[Call] = []
    base: Term = term
    while isinstance(base, Call) and base.op is INDEX:
        sites.insert(0, base)
        base = base.args[0]
    arrays = frame.evaluate(base)
    lengths = [int(length) for length in shape_of(base.type)[0]]
    indices = [frame.checked(s.args[1], n, s) for s, n in zip(sites, lengths, strict=False)]
    if 0 in lengths[: len(sites)]:
        return frame.zeros(term.type)

    def gather(array: Values) -> Values:
        return np.asarray(array[*np.indices(array.shape[: frame.axis], sparse=True), *indices])

    return map_leaves(gather, arrays)


def _accumulate(frame: _Frame, op: Primitive, init: Values, batches: Iterator[Values]) -> Values:
    """Fold batches of scalars with a built-in operator."""
    ufunc: Any = op.meaning
    floats = init.dtype.kind == "f"
    total = init.astype(np.float64) if floats and op is ADD and not frame.exact else init
    for batch in batches:
        if floats and (op is MUL or frame.exact):
            steps = frame.concatenate([total[..., None], batch])
            total = ufunc.accumulate(steps, axis=-1)[..., -1]
        else:
            total = np.asarray(ufunc(total, ufunc.reduce(batch, axis=-1, dtype=total.dtype)))
    return total.astype(init.dtype)


def _fold(frame: _Frame, term: Call) -> Value:
    """`Reduce` over an array's elements, or `Fold` over indices."""
    function = term.args[0] if term.op is p.REDUCE else term.args[2]
    assert isinstance(function, Lam)
    state = frame.evaluate(term.args[1])
    if term.op is p.REDUCE:
        counts, source = frame.constant(int(p.length_of(term.args[2])), np.int64), term.args[2]
        elements = frame.evaluate(source)
    else:
        counts, elements = frame.index(term.args[0]), None
    most = int(np.where(frame.active, counts, 0).max())
    step = accumulation(function.params[0], function.body) if counts.size == 1 else None
    if step is None or (frame.exact and step.regrouped):
        for k in range(most):
            item = frame.constant(k, np.int64) if elements is None else frame.along(elements, k)
            state = _advance(frame, k < counts, function, state, item)
        return state
    operand = Lam(function.params[1:], step.operand)

    def batches() -> Iterator[Values]:
        for inner, chunk in frame.chunks(most, operand):
            indices = frame.positions(np.arange(chunk.start, chunk.stop))
            items = indices if elements is None else frame.along(elements, chunk)
            yield inner.filled(inner.apply(operand, items))

    return _accumulate(frame, step.op, state, batches())


def _advance(frame: _Frame, going: Values, function: Term, state: Value, *args: Value) -> Value:
    """One step of a loop, for the iterations of the batch that haven't finished."""
    if going.all():
        return frame.apply(function, state, *args)
    return frame.select(going, frame.only(going).apply(function, state, *args), state)


def _scan(frame: _Frame, term: Call) -> Value:
    function, init, source = term.args
    assert isinstance(function, Lam)
    count = int(p.length_of(source))
    state, elements = frame.evaluate(init), frame.evaluate(source)
    step = accumulation(function.params[0], function.body)
    if count and step and not step.regrouped:
        inner, ufunc = frame.nested(count), step.op.meaning
        operands = inner.filled(inner.apply(Lam(function.params[1:], step.operand), elements))
        wide = np.float64 if state.dtype.kind == "f" and not frame.exact else state.dtype
        joined = frame.concatenate([state[..., None], operands])
        steps = ufunc.accumulate(joined, axis=-1, dtype=wide)  # type: ignore[union-attr]
        return steps[..., 1:].astype(state.dtype)
    states = []
    for k in range(count):
        state = frame.apply(function, state, frame.along(elements, k))
        states.append(state)
    return frame.stack(states) if states else frame.zeros(term.type)


def _iterate(frame: _Frame, term: Call) -> Value:
    counts, state = frame.index(term.args[0]), frame.evaluate(term.args[2])
    for k in range(int(np.where(frame.active, counts, 0).max())):
        state = _advance(frame, np.asarray(k < counts), term.args[1], state)
    return state


def _while(frame: _Frame, term: Call) -> Value:
    state, going = frame.evaluate(term.args[2]), frame.active
    while (going := going & frame.only(going).apply(term.args[0], state)).any():
        state = _advance(frame, np.asarray(going), term.args[1], state)
    return state


def _reduce_by_index(frame: _Frame, term: Call) -> Value:
    count, (function, init, pairs) = int(size_of(term.args[0])), term.args[1:]
    assert isinstance(function, Lam)
    start, (indices, values) = frame.evaluate(init), frame.evaluate(pairs)
    lead = tuple(np.indices(frame.batch, sparse=True))
    bins = map_leaves(
        lambda a: np.array(np.broadcast_to(a, (*frame.batch, count, *a.shape[frame.axis + 1 :]))),
        frame.along(start, None),
    )
    valid = (indices >= 0) & (indices < count) & frame.active[..., None]
    step = accumulation(function.params[0], function.body)
    if step and not step.regrouped and valid.any():
        inner = frame.nested(indices.shape[-1]).only(valid)
        valid = np.broadcast_to(valid, inner.batch)
        operands = inner.apply(Lam(function.params[1:], step.operand), values)
        keys = (*(position[..., None] for position in lead), indices)
        totals = bins.astype(np.float64) if bins.dtype.kind == "f" and not frame.exact else bins
        step.op.meaning.at(  # type: ignore[union-attr]
            totals,
            tuple(np.broadcast_to(key, valid.shape)[valid].astype(np.int64) for key in keys),
            np.broadcast_to(operands, valid.shape)[valid].astype(totals.dtype),
        )
        return totals.astype(bins.dtype)
    for k in range(indices.shape[-1]):
        if (going := valid[..., k]).any():
            key = (*lead, np.where(going, indices[..., k], 0).astype(np.int64))
            old = map_leaves(lambda a, key=key: np.array(a[key]), bins)
            new = _advance(frame, going, function, old, frame.along(values, k))
            map_leaves(lambda a, b, key=key: a.__setitem__(key, b), bins, new)
    return bins


def _pad(frame: _Frame, term: Call) -> Value:
    left, right, mode, source = term.args
    value = frame.evaluate(source)
    widths = int(size_of(left)), int(size_of(right))
    if isinstance(mode, Word):
        positions = np.pad(np.arange(int(p.length_of(source))), widths, _PAD_MODES[mode.text])
        return frame.along(value, positions)

    def margin(fill: Values, array: Values, width: int) -> Values:
        own, rest = fill.shape[frame.axis :], array.shape[frame.axis + 1 :]
        lead = fill.shape[: frame.axis]
        spread = fill.reshape(lead + (1,) * (1 + len(rest) - len(own)) + own)
        return np.broadcast_to(spread, (*lead, width, *rest))

    fill = frame.evaluate(mode)
    before, after = (map_leaves(lambda f, a, w=w: margin(f, a, w), fill, value) for w in widths)
    return frame.concatenate([before, value, after])


def _reshape(array: Values, axis: int, replaced: int, *lengths: int) -> Values:
    return array.reshape(array.shape[:axis] + lengths + array.shape[axis + replaced :])


def _slice(array: Values, axis: int, key: slice) -> Values:
    return array[(slice(None),) * axis + (key,)]


def _slide(array: Values, axis: int, window: int, step: int) -> Values:
    windows = np.moveaxis(sliding_window_view(array, window, axis), -1, axis + 1)
    return _slice(windows, axis, slice(None, None, step))


_VIEWS: dict[Primitive, Callable[..., Values]] = {
    p.SPLIT: lambda a, axis, n: _reshape(a, axis, 1, a.shape[axis] // n, n),
    p.JOIN: lambda a, axis: _reshape(a, axis, 2, a.shape[axis] * a.shape[axis + 1]),
    p.SLIDE: _slide,
    p.TRANSPOSE: lambda a, axis: a.swapaxes(axis, axis + 1),
    p.REVERSE: np.flip,
    p.TAKE: lambda a, axis, n: _slice(a, axis, slice(n)),
    p.DROP: lambda a, axis, n: _slice(a, axis, slice(n, None)),
    p.SIZED: lambda a, axis, n: a,
    p.UNZIP: lambda a, axis: a,
}

_MEANINGS: dict[Primitive, Callable[[_Frame, Call], Value]] = {
    ARRAY: _array,
    IF: _choose,
    INDEX: _element,
    FIELD: lambda frame, term: frame.evaluate(term.args[1])[int(size_of(term.args[0]))],
    p.ZIP: lambda frame, term: tuple(map(frame.evaluate, term.args)),
    p.CONCAT: lambda frame, term: frame.concatenate([frame.evaluate(xs) for xs in term.args]),
    p.PAD: _pad,
    p.REDUCE: _fold,
    p.FOLD: _fold,
    p.FOLD_UNROLL: _fold,
    p.SCAN: _scan,
    p.ITERATE: _iterate,
    p.WHILE: _while,
    p.REDUCE_BY_INDEX: _reduce_by_index,
}
