"""Lowering the loops that carry a state from one step to the next.

A state is updated in place where each element reads only its own old value. Otherwise it has two
sides, and each step reads one and writes the other, though some parts of it may need only one
buffer for both. Under a vector, a loop whose length differs among the lanes goes on until all have
finished, and a lane that has finished keeps its state.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from lift.codegen import loops as ir
from lift.codegen.emitter import any_of
from lift.codegen.environment import Environment, Value, before, is_same, part_of
from lift.codegen.loops import Buffer, Expr, Variable
from lift.codegen.views import View
from lift.ir import patterns as p
from lift.ir.groups import has_local_loop
from lift.ir.nests import continues, loop_of, peel
from lift.ir.primitives import FIELD, IN_RANGE, INDEX, TUPLE, indexed, is_call, literal_value
from lift.ir.prover import compare, prove
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Call, Idx, Lam, Let, Term, Var, size_of, transform, unlet, walk
from lift.ir.types import (
    BOOL,
    INT64,
    Array,
    Tuple,
    byte_size,
    flatten,
    has_array,
    map_leaves,
    shape_of,
)
from lift.ir.varying import is_fixed, plain

_COPIED_BYTES = 256
"""A state this small may lie in registers, where a copy is free and a choice of side is not."""
_MAKERS = (*p.GENERATES, p.CONCAT, p.ITERATE, p.WHILE, *p.FOLDS)
"""The patterns whose value is a new array, and never a view of another."""


@dataclass(frozen=True)
class _State:
    places: Value
    side: Variable | None = None
    """If `places` is an array of two states: which of them is the latest."""


class States(Environment):
    def _room(self, name: str, term: Call, function: Term, init: Term) -> _State:
        if not _alternates(function):
            return _State(self._allocate(name, init.type, self._lanes_of(term), True, init))
        parts: dict[int, Value] = {}
        types = init.type.items if isinstance(init.type, Tuple) else (init.type,)
        overwritten = _overwritten(function)
        for k, type in enumerate(types):
            if overwritten.get(k) == k:
                one = self._allocate(name, type, changes=True, like=init)
                parts[k] = map_leaves(lambda view: view.remap(0, [2], lambda _: []), one)
            elif k not in overwritten.values():
                parts[k] = self._allocate(name, Array(size(2), type), changes=True, like=init)
        for k, j in overwritten.items():
            if j != k:
                parts[j] = map_leaves(lambda v: v.remap(0, [2], lambda s: [-s + 1]), parts[k])
        sides = tuple(parts[k] for k in range(len(types)))
        side = self.variable("side", self.index(size(0)))
        return _State(sides if isinstance(init.type, Tuple) else sides[0], side)

    def _first(self, state: _State) -> Value:
        return self._at(state.places, size(0)) if state.side else state.places

    def _state(self, name: str, term: Call, function: Term, init: Term) -> _State:
        state = self._room(name, term, function, init)
        self.write(init, self._first(state))
        return state

    def _side(self, side: Variable) -> Size:
        return self.define_index(Symbol("latest", extent=size(2)), side)

    def _latest(self, state: _State) -> Value:
        if state.side is None:
            return state.places
        return self._loaded(self._at(state.places, self._side(state.side)))

    def _step(self, function: Term, state: _State, *args: Value) -> None:
        assert isinstance(function, Lam)
        var, body = function.params[0], function.body
        if _continues(body, var):
            assert isinstance(body, Call)
            self._enter(function, self._latest(state), *args)
            self._run_fold(body, state)
        elif state.side:
            other = self.op("Sub", [self.index(size(1)), state.side], INT64)
            self.emit(ir.Assign(state.side, other))
            new = self._side(state.side)
            self._enter(function, self._at(state.places, size(1) - new), *args)
            self._write_step(body, self._at(state.places, new))
        elif not has_array(body.type):
            self.write(self._enter(function, state.places, *args), state.places)
        elif _is_in_place(body, var):
            self._update(self._enter(function, state.places, *args), var, state.places)
        else:
            following = self._allocate("next", body.type)
            self.write(self._enter(function, state.places, *args), following)
            self._copy(following, state.places)

    def _write_step(self, step: Term, destination: Value) -> None:
        """An array that a step names, and then gives as its result, is made where it is wanted."""
        bindings, result = unlet(step)
        places = destination if is_call(result, TUPLE) else [destination]
        is_plain = all(
            isinstance(view, View) and not view.guards and view.scalar == view.scalar.computed
            for view in flatten(destination)
        )
        named = _named_parts(step) if is_plain else {}
        with self._on_host(is_parallel(step)):
            for var, value in bindings:
                if var in named:
                    self.write(value, places[named[var]])
                    self.values[var] = places[named[var]]
                else:
                    self._bind(var, value)
            self.write(result, destination)

    def _update(self, step: Term, state: Var, places: Value) -> None:
        """Write a step that `_is_in_place` over its state."""
        bindings, step = unlet(step)
        for var, value in bindings:
            self._bind(var, value)
            if not has_array(var.type) and state in value.free and var.extent is None:
                self.values[var] = map_leaves(
                    lambda x, v=var: self.bind(x, v.name), self.values[var]
                )
        if is_call(step, *p.STORES):
            self._update(step.args[-1], state, places)
        elif is_call(step, TUPLE):
            for k, whole in enumerate(step.args):
                part, own = _own_part(whole, state, k)
                self.values[own] = places[k]
                self._update(part, own, places[k])
        elif isinstance(step, Call) and _continues(step, state):
            self._run_fold(step, _State(places))
        elif step is not state:
            self.write(step, places)

    def _fold(self, term: Call, name: str) -> Value:
        state = self._state(name if name != "t" else "acc", term, term.args[2], _start(term))
        self._run_fold(term, state)
        return self._latest(state)

    def _run_fold(self, term: Call, state: _State) -> None:
        if earlier := _earlier(term):
            self._run_fold(earlier, state)
        count, function = self._size(term.args[0]), term.args[2]
        if self.varies(count):
            index = Symbol(loop_of(term)[0].name, (0, max(count.interval[1] - 1, 0)))
            self._count_lanes(function, state, self.bind(self.exact_value(count), "steps"), index)
            return
        for step in self._iterations(term):
            self._step(function, state, step)

    def _source(self, array: Term) -> Callable[[Size], Value]:
        """The elements that a loop takes in order. A plain `Generate` makes each in its turn."""
        if is_call(array, p.GENERATE):
            return lambda k: self.value(self._enter(array.children[1], k))
        elements = self.value(array)
        return lambda k: self._loaded(self._at(elements, k))

    def _reduce(self, term: Call, name: str, steps: Value = None) -> Value:
        function, init, source = term.args
        element = self._source(source)
        state = self._state("acc", term, function, init)
        with self.loop("k", p.length_of(source)) as k:
            self._step(function, state, element(k))
            if steps is not None:
                self._copy(self._latest(state), self._at(steps, k))
        return self._latest(state)

    def _write_sweep(self, term: Call, destination: Value) -> None:
        state = self._allocate("kept", term.args[1].type, changes=True)
        self.write(term.args[1], state)
        for index in self._iterations(term):
            bindings, pair = unlet(self._enter(term.args[2], state, index))
            for binding in bindings:
                self._bind(*binding)
            if is_call(pair, TUPLE):
                self.write(pair.args[1], self._at(destination, index))
                following = self.value(pair.args[0])
            else:
                following, element = self.value(pair)
                self._copy(element, self._at(destination, index))
            own = {view.buffer for view in flatten(state) if isinstance(view, View)}
            if any(isinstance(view, View) and view.buffer in own for view in flatten(following)):
                self._copy(following, apart := self._allocate("next", term.args[1].type))
                following = apart
            self._copy(following, state)

    def _iterate(self, term: Call, name: str) -> Value:
        _, function, init = term.args
        if _is_peeled(term):
            return self._stored(term, name)
        count, state = self._rounds(term), self._state("state", term, function, init)
        if count.lanes > 1:
            self._count_lanes(function, state, count)
        else:
            with self.counted(Symbol("round"), count):
                self._step(function, state)
        return self._latest(state)

    def _rounds(self, term: Call) -> Expr:
        count = term.args[0]
        if (fixed := literal_value(count)) is not None:
            return self.index(size(int(fixed)))
        rounds = self._integer(count)
        return self.bind(rounds if rounds.lanes > 1 else self.cast(rounds, INT64), "rounds")

    def _write_iterate(self, term: Call, destination: Value) -> None:
        """The first round reads the start where it lies, and the last writes the destination."""
        if not _is_peeled(term):
            self._copy(self._iterate(term, "state"), destination)
            return
        _, function, init = term.args
        count, start = self._rounds(term), self.value(init)
        state = self._room("state", term, function, init)
        self._round_or_copy(function, count, 1, start, self._first(state))
        if isinstance(count, ir.Index):
            between: Expr = self.index(count.size - 2)
        else:
            two = self.index(size(2))
            between = self.op("Sub", [self.op("Max", [count, two], INT64), two], INT64)
        with self.counted(Symbol("round"), between):
            self._step(function, state)
        self._round_or_copy(function, count, 2, self._latest(state), destination)

    def _round_or_copy(
        self, function: Term, count: Expr, least: int, source: Value, destination: Value
    ) -> None:
        """One round if there are at least so many, and otherwise a copy."""
        if isinstance(count, ir.Index):
            self._write_step(self._enter(function, source), destination)
            return
        with self.block() as round:
            self._write_step(self._enter(function, source), destination)
        with self.block() as copy, self._on_host(True):
            self._copy(source, destination)
        test = self.op(">=", [count, self.index(size(least))], BOOL)
        self.emit(ir.If(test, tuple(round), tuple(copy)))

    def _while(self, term: Call, name: str) -> Value:
        condition, function, init = term.args
        state = self._state("state", term, function, init)

        def goes_on() -> Expr:
            test: Expr = self.value(self._enter(condition, self._latest(state)))
            return test

        if self._lanes_of(term) > 1:
            self._loop_lanes(state, goes_on, lambda: self._enter(function, state.places))
            return state.places
        with self.block() as prepare:
            test = goes_on()
        with self.block() as body:
            self._step(function, state)
        self.emit(ir.While(tuple(prepare), test, tuple(body)))
        return self._latest(state)

    def _count_lanes(self, function: Term, state: _State, counts: Expr, *index: Symbol) -> None:
        """A loop with a count for each lane. A fold's function also takes an `index`."""
        counter = self.variable("counter", self.index(size(0)))

        def step() -> Term:
            args = [self.define_index(symbol, counter) for symbol in index]
            self.emit(ir.Assign(counter, self.op("Add", [counter, self.index(size(1))], INT64)))
            return self._enter(function, state.places, *args)

        test = self.op("<", [self.cast(counter, counts.type), counts], BOOL)
        self._loop_lanes(state, lambda: test, step)

    def _loop_lanes(
        self, state: _State, test: Callable[[], Expr], step: Callable[[], Term]
    ) -> None:
        going = self.variable("going", self.active(ir.Constant(True, BOOL)))
        with self.only(going):
            with self.block() as prepare:
                self.emit(ir.Assign(going, self.active(test())))
            with self.block() as body:
                self._copy(self._select(going, self.value(step()), state.places), state.places)
        self.emit(ir.While(tuple(prepare), any_of(going), tuple(body)))

    def _reduce_by_index(self, term: Call, name: str) -> Value:
        count, function, init, pairs = term.args
        start, pair = self.value(init), self._source(pairs)
        bins, length = self._allocate("bins", term.type, changes=True), size_of(count)
        with self.loop("bin", length) as i:
            self._copy(start, self._at(bins, i))
        with self.loop("k", p.length_of(pairs)) as k:
            index, value = pair(k)
            with self.within(index, length) as position:
                self._step(function, _State(self._at(bins, position)), value)
        return bins


def _is_peeled(term: Call) -> bool:
    """Whether the first and last rounds of an `Iterate` get their own code.

    That spares one core copying what all of them work on. Only an innermost loop is peeled, so
    that nested ones don't multiply the code.
    """
    count, function, _ = term.args
    rounds = literal_value(count)
    if rounds is not None and rounds <= 2:
        return False
    inner = (node for node in walk(function) if is_call(node, p.ITERATE))
    return has_array(term.type) and is_parallel(function) and not any(map(is_parallel, inner))


# Which steps can update their state in place


def _earlier(fold: Call) -> Call | None:
    """The fold from which a fold goes on, if both can update one state in place."""
    start = fold.args[1]
    if not is_call(start, *p.FOLDS):
        return None
    steps = [step for step in (fold.args[2], start.args[2]) if isinstance(step, Lam)]
    is_array = has_array(fold.type)
    return start if is_array and all(_is_in_place(f.body, f.params[0]) for f in steps) else None


def _start(fold: Call) -> Term:
    return _start(earlier) if (earlier := _earlier(fold)) else fold.args[1]


def _continues(step: Term, state: Var) -> bool:
    """Whether a step is one inner fold after another, which start from the state."""
    if is_call(step, *p.FOLDS) and (earlier := _earlier(step)):
        return state not in step.args[2].free and _continues(earlier, state)
    return continues(step, state)


def is_parallel(term: Term) -> bool:
    return any(is_call(node, *p.LAUNCHES) for node in walk(term))


def _alternates(function: Term) -> bool:
    """Whether a loop's steps should write two buffers in turn."""
    assert isinstance(function, Lam)
    state, step = function.params[0], function.body
    if _continues(step, state):
        return _alternates(step.children[2])
    if not has_array(step.type) or _is_in_place(step, state):
        return False
    is_large = not is_fixed(step.type) or byte_size(step.type) > _COPIED_BYTES
    return is_large or is_parallel(step) or has_local_loop(step)


@lru_cache(maxsize=64)
def _is_in_place(step: Term, state: Var) -> bool:
    """Whether a step can overwrite its state as it goes.

    It may first take copies of the state, go on from it in an inner fold, and update the parts
    of a tuple one by one.
    """
    if isinstance(step, Let):
        is_apart = all(state not in x.free or _is_copy(x) for _, x in step.bindings)
        return is_apart and _is_in_place(step.body, state)
    if is_call(step, *p.STORES):
        return _is_in_place(step.args[-1], state)
    if is_call(step, TUPLE):
        parts = [_own_part(part, state, k) for k, part in enumerate(step.args)]
        return all(state not in part.free and _is_in_place(part, own) for part, own in parts)
    if _continues(step, state) and isinstance(function := step.children[2], Lam):
        return _is_in_place(function.body, function.params[0])
    return state not in step.free or not has_array(step.type) or _is_elementwise(step, state)


def _own_part(part: Term, state: Var, position: int) -> tuple[Term, Var]:
    """A part of a step, with a variable in place of the same part of the state."""
    own = Var(state.name, part.type)

    def change(node: Term) -> Term | None:
        is_own = is_call(node, FIELD) and node.args[1] is state
        return own if is_own and literal_value(node.children[0]) == position else None

    return transform(part, change), own


def _is_copy(value: Term) -> bool:
    """Whether a bound value no longer depends on the memory that it was read from."""
    return is_call(value, *p.STORES) or not has_array(value.type)


def _named_parts(step: Term) -> dict[Term, int]:
    """The position, in a step's result, of each array that the step binds to a name first."""
    bindings, result = unlet(step)
    parts = result.args if is_call(result, TUPLE) else (result,)
    return {
        var: parts.index(var)
        for var, value in bindings
        if var in parts and isinstance(var.type, Array) and not is_call(value, *p.STORES)
    }


def _overwritten(function: Term) -> dict[int, int]:
    """For some parts of a state with two sides: the old part over which the new one is written.

    That is the part itself, which then needs one buffer. But where a step keeps the old value of a
    part as another, as leapfrog integration does, it is that other, and the two trade places.
    """
    assert isinstance(function, Lam)
    state, step = function.params[0], function.body
    if continues(step, state):
        return _overwritten(step.children[2])
    bindings, result = unlet(step)
    if isinstance(result.type, Tuple) and not is_call(result, TUPLE):
        return {}
    results = result.args if is_call(result, TUPLE) else (result,)
    named, owns = _named_parts(step), [Var(state.name, part.type) for part in results]

    def change(node: Term) -> Term | None:
        if node is state and results[0] is result:
            return owns[0]
        is_part = is_call(node, FIELD) and node.args[1] is state
        return owns[int(size_of(node.children[0]))] if is_part else None

    # What the step computes, in order, and the old parts that each view that it names still reads.
    parts = [transform(part, change) for part in results]
    writes: list[tuple[int | None, Term]] = []
    views: dict[Symbol, set[Symbol]] = {state: set(owns)}

    def viewed(term: Term) -> set[Symbol]:
        return {own for var in term.free for own in views.get(var, ())}

    for var, value in bindings:
        writes.append((named.get(var), value := transform(value, change)))
        if not (var in named or _is_copy(value) or is_call(peel(value)[1], *_MAKERS)):
            views[var] = viewed(value) | value.free
    writes += [(k, part) for k, part in enumerate(parts) if k not in named.values()]

    overwritten: dict[int, int] = {}
    for position, (k, value) in enumerate(writes):
        if k is None or not isinstance(value.type, Array) or k in overwritten.values():
            continue
        later = [term for _, term in writes[position + 1 :]]
        keepers = [j for j, part in enumerate(parts) if part is owns[k] and j != k]
        if value in owns and value is not owns[k] and not keepers:
            continue
        for j in keepers or [k]:
            own = owns[j]
            is_needed = own in viewed(value) or any(own in t.free | viewed(t) for t in later)
            is_safe = value is own or (not is_needed and _is_elementwise(value, own))
            if is_safe and j not in (*overwritten, *overwritten.values()):
                overwritten[k] = j
                break
    return overwritten


def _is_elementwise(step: Term, state: Var) -> bool:
    """Whether each element of an array reads only the element of the state that it replaces."""
    lengths = [plain(length) for length in shape_of(state.type)[0]]
    whole = View.dense(Buffer(state.name, INT64, 0), INT64, lengths)

    def is_written_at(term: Term, place: View) -> bool:
        if state not in term.free:
            return True
        if not has_array(term.type):
            return reads_only(term, place)
        if isinstance(term, Let):
            apart = all(state not in value.free for _, value in term.bindings)
            return apart and is_written_at(term.body, place)
        if (peeled := peel(term))[0]:
            return is_written_at(peeled[1], before(*peeled, place))
        if is_call(term, *p.GENERATES):
            loop, body = loop_of(term)
            return is_written_at(body, place.at(size(loop.index)))
        if is_call(term, p.CONCAT):
            left, right = map(p.length_of, term.args)
            places = part_of(place, size(0), left), part_of(place, left, right)
            return all(map(is_written_at, term.args, places))
        if is_call(term, p.MAP) and isinstance(function := term.args[0], Lam):
            maps_state = place is whole and term.args[1] is state and state not in function.free
            return maps_state and not has_array(function.type)
        # A fold has a state of its own, so it has read all that it needs before it writes.
        return place is not whole and is_call(term, *p.FOLDS) and reads_only(term, place)

    def reads_only(term: Term, place: View) -> bool:
        if state not in term.free:
            return True
        array, indices = indexed(term)
        if not (is_call(term, INDEX) and array is state):
            return term is not state and all(reads_only(child, place) for child in term.children)
        rank = len(whole.axes) - len(place.axes)
        outer = [index.size for index in indices[: max(rank, 0)] if isinstance(index, Idx)]
        if len(outer) != rank or not all(reads_only(index, place) for index in indices):
            return False
        if is_same(read := whole.at(*outer), place):
            return True
        # The copies in a last tile may read a new value. They are dropped, so that does no harm
        # unless it can fail a check or keep a loop going.
        if not place.guards or place.axes or any(map(_depends_on_data, walk(step))):
            return False
        return prove(compare(read.offset, "==", place.offset), place.guards)

    return is_written_at(step, whole)


def _depends_on_data(term: Term) -> bool:
    """Whether data can decide that a term fails, or how long it takes."""
    return is_call(term, IN_RANGE, p.WHILE, p.ITERATE) or (
        isinstance(term, Call) and term.op.definition is not None
    )
