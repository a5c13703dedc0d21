"""Lowering the loops that carry a state from one step to the next.

A state is updated in place where each element reads only its own old value. Otherwise it has two
sides, and each step reads one and writes the other, though some parts of it may need only one
buffer for both. Under a vector, a loop whose length differs among the lanes goes on until all have
finished, and a lane that has finished keeps its state.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lift.codegen import loops as ir
from lift.codegen.emitter import any_of
from lift.codegen.environment import Environment, Value
from lift.codegen.in_place import (
    alternates,
    earlier_fold,
    first_state,
    goes_on_from,
    is_in_place,
    is_parallel,
    named_parts,
    overwritten_parts,
    own_part,
)
from lift.codegen.loops import Expr, Variable
from lift.codegen.views import View
from lift.ir import patterns as p
from lift.ir.nests import loop_of, wrap
from lift.ir.primitives import INDEX, TUPLE, is_call, literal_value
from lift.ir.sizes import Size, Symbol, size
from lift.ir.terms import Call, Lam, Term, Var, size_of, unlet, walk
from lift.ir.types import BOOL, INT64, Array, Tuple, flatten, has_array, map_leaves


@dataclass(frozen=True)
class _State:
    places: Value
    side: Variable | None = None
    """If `places` is an array of two states: which of them is the latest."""


class States(Environment):
    def _room(self, name: str, term: Call, function: Term, init: Term) -> _State:
        if not alternates(function):
            return _State(self._allocate(name, init.type, self._lanes_of(term), True, init))
        parts: dict[int, Value] = {}
        types = init.type.items if isinstance(init.type, Tuple) else (init.type,)
        overwritten = overwritten_parts(function)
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
        if goes_on_from(body, var):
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
        elif is_in_place(body, var):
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
        named = named_parts(step) if is_plain else {}
        with self._on_host(is_parallel(step)):
            for var, value in bindings:
                if var in named:
                    self.write(value, places[named[var]])
                    self.values[var] = places[named[var]]
                else:
                    self._bind(var, value)
            self.write(result, destination)

    def _update(self, step: Term, state: Var, places: Value) -> None:
        """Write a step that `is_in_place` over its state."""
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
                part, own = own_part(whole, state, k)
                self.values[own] = places[k]
                self._update(part, own, places[k])
        elif isinstance(step, Call) and goes_on_from(step, state):
            self._run_fold(step, _State(places))
        elif step is not state:
            self.write(step, places)

    def _fold(self, term: Call, name: str) -> Value:
        state = self._state(name if name != "t" else "acc", term, term.args[2], first_state(term))
        self._run_fold(term, state)
        return self._latest(state)

    def _run_fold(self, term: Call, state: _State) -> None:
        if earlier := earlier_fold(term):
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
        with self.loop("k", p.length_of(source)) as k, self._on_host(is_parallel(function)):
            self._step(function, state, element(k))
            if steps is not None and is_call(init, p.GENERATE_VEC):
                # A vector is read whole, as it is set, so that it can stay in a register.
                self.values[latest := Var("acc", init.type)] = self._latest(state)
                lanes = loop_of(init)[0]
                self.write(wrap([lanes], INDEX(latest, lanes.index.use)), self._at(steps, k))
            elif steps is not None:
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
