"""Lowering the loops that carry a state from one step to the next.

A state is updated in place where each element reads only its own old value. Otherwise it has two
sides, and each step reads one and writes the other. Under a vector, a loop whose length differs
among the lanes goes on until all have finished, and a lane that has finished keeps its state.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lift.codegen import loops as ir
from lift.codegen.emitter import any_of
from lift.codegen.environment import Environment, Value
from lift.codegen.loops import Expr, Variable
from lift.codegen.views import View
from lift.ir import patterns as p
from lift.ir.groups import has_local_loop
from lift.ir.nests import continues, loop_of
from lift.ir.primitives import FIELD, INDEX, TUPLE, indexed, is_call, literal_value
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Call, Idx, Lam, Let, Term, Var, size_of, transform, unlet, walk
from lift.ir.types import BOOL, INT64, Array, byte_size, flatten, has_array, map_leaves
from lift.ir.varying import is_fixed

_COPIED_BYTES = 256
"""A state this small may lie in registers, where a copy is free and a choice of side is not."""


@dataclass(frozen=True)
class _State:
    places: Value
    side: Variable | None = None
    """If `places` is an array of two states: which of them is the latest."""


class States(Environment):
    def _room(self, name: str, term: Call, function: Term, init: Term) -> _State:
        if not _alternates(function):
            return _State(self._allocate(name, init.type, self._lanes_of(term), True, init))
        sides = self._allocate(name, Array(size(2), init.type), changes=True, like=init)
        return _State(sides, self.variable("side", self.index(size(0))))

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
            self.write(body, self._at(state.places, new))
        elif not has_array(body.type):
            self.write(self._enter(function, state.places, *args), state.places)
        elif _is_in_place(body, var):
            self._update(self._enter(function, state.places, *args), var, state.places)
        else:
            following = self._allocate("next", body.type)
            self.write(self._enter(function, state.places, *args), following)
            self._copy(following, state.places)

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
            self.write(self._enter(function, source), destination)
            return
        with self.block() as round:
            self.write(self._enter(function, source), destination)
        with self.block() as copy:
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
    return has_array(term.type) and _is_parallel(function) and not any(map(_is_parallel, inner))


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


def _is_parallel(term: Term) -> bool:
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
    return is_large or _is_parallel(step) or has_local_loop(step)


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
    return state not in step.free or not has_array(step.type) or _is_elementwise(step, state, ())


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


def _is_elementwise(step: Term, state: Var, own: tuple[Size, ...]) -> bool:
    if not has_array(step.type):
        return _reads_only(step, state, own)
    if isinstance(step, Let):
        apart = all(state not in value.free for _, value in step.bindings)
        return apart and _is_elementwise(step.body, state, own)
    if is_call(step, *p.GENERATES):
        loop, body = loop_of(step)
        return _is_elementwise(body, state, (*own, size(loop.index)))
    if is_call(step, p.MAP) and isinstance(function := step.args[0], Lam):
        maps_state = not own and step.args[1] is state and state not in function.free
        return maps_state and not has_array(function.type)
    # A fold has a state of its own, so it has read all that it needs before it writes.
    return bool(own) and is_call(step, *p.FOLDS) and _reads_only(step, state, own)


def _reads_only(term: Term, state: Var, own: tuple[Size, ...]) -> bool:
    """Whether a term reads only within the state's element at these indices."""
    if state not in term.free:
        return True
    array, indices = indexed(term)
    if is_call(term, INDEX) and array is state:
        return tuple(i.size for i in indices[: len(own)] if isinstance(i, Idx)) == own
    return term is not state and all(_reads_only(child, state, own) for child in term.children)
