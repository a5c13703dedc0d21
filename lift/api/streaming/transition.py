"""One step of a stream as a pure function, and the engine that compiles it for each shape."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lift.api.calls import signature
from lift.api.streaming.memory import OWN, DeviceMemory, HostMemory, memory_of
from lift.driver.dimensions import Layout, OpenSizes
from lift.driver.inputs import Value, accept, first_on_device
from lift.driver.options import Options
from lift.driver.pipeline import Compilation, compile_program
from lift.driver.programs import Arguments, GenericProgram, Specialisation
from lift.driver.targets.target import BuiltOnDevice
from lift.driver.varying import with_open_sizes
from lift.ir.errors import InputError
from lift.ir.probes import with_probes
from lift.ir.types import Tuple, Type, assemble, flatten, leaves, map_leaves
from lift.ir.varying import open_leaves
from lift.process.bounded import BoundedCache
from lift.process.waiting import logged
from lift.runtime.arrays import DeviceArray, out_of_reach
from lift.syntax.probing import marked, uses_probe

Fields = Mapping[str, Value]


@dataclass(frozen=True)
class Roles:
    """The type of each part of a function's result, by what the stream does with it.

    With `vary`, the lengths of the outputs and of the probes may be open.
    """

    state: Mapping[str, Type]
    outputs: Sequence[Type]
    probes: Mapping[str, Type]


@dataclass(frozen=True, eq=False)
class Moment:
    """A stream between two steps. Its arrays lie in the stream's memory, and never change."""

    steps: int
    state: Fields
    probes: Fields


def results_of(type: Type) -> tuple[Type, ...]:
    return type.items if isinstance(type, Tuple) else (type,)


def _output_count(specialised: Specialisation, state: Sequence[str]) -> int:
    """How many results follow the next state, once that is checked against the present one."""
    arguments, result = specialised.arguments, specialised.function.body.type
    types = {name: arguments.types[name] for name in state}
    # A tuple may also be the next value of a state that is one.
    is_whole = len(state) == 1 and _is_alike(result, types[state[0]])
    results = (result,) if is_whole else results_of(result)
    check_enough(specialised.function.name, len(results), state)
    for position, (name, found) in enumerate(zip(state, results, strict=False), 1):
        if name in arguments.fixed:
            raise InputError(f"{name} gives a size, so it can't be state")
        if not _is_alike(found, types[name]):
            raise InputError(
                f"the state {name} is {types[name]}, but its next value, "
                f"result {position} of {specialised.function.name}, is {found}",
                hint="The first results are the next state, in the order in which it is named.",
            )
    return len(results) - len(state)


def _probed(plain: Specialisation) -> Specialisation:
    """The program that gives its probes too."""
    arguments = plain.arguments
    function, names = with_probes(marked(plain.definition, arguments.types, arguments.fixed))
    return replace(plain, function=function if names else plain.function, probes=names)


def check_enough(entry: str, results: int, state: Sequence[str]) -> None:
    if results < len(state):
        raise InputError(
            f"{entry} has too few results to give the next {' and '.join(state)}",
            hint="A stream's def returns a tuple: each state's next value, and then the outputs.",
        )


def _is_alike(a: Type, b: Type) -> bool:
    """An array of tuples is held as a tuple of arrays, so either can follow the other."""
    return bool(assemble(a, map(repr, leaves(a))) == assemble(b, map(repr, leaves(b))))


class Transition:
    def __init__(
        self,
        compilation: Compilation,
        roles: Roles,
        layout: Layout,
        memory: HostMemory | DeviceMemory,
    ) -> None:
        start, built = compilation.start, compilation.built
        self.compilation, self.roles, self.memory = compilation, roles, memory
        self._names = [p.name for p in start.function.params if p.name not in start.constants]
        self._sizes, self._leaves = layout
        first = sum(len(leaves(type)) for type in roles.state.values())
        self._outputs = range(first, first + sum(len(open_leaves(type)) for type in roles.outputs))
        self._run = built.run
        if isinstance(memory, DeviceMemory) and isinstance(built, BuiltOnDevice):
            self._run = built.run_on_device

    def __call__(self, before: Moment, inputs: Fields) -> tuple[Moment, tuple[Value, ...]]:
        """The next moment, and the outputs, which have yet to be `delivered`."""
        values = {**before.state, **inputs}
        arrays = flatten(tuple([values[name] for name in self._names]))
        # As from a call, outputs stay on the device if the caller's own arrays are there.
        stays = any(x.name != OWN for x in arrays if isinstance(x, DeviceArray))
        targets = [
            None if stays and k in self._outputs else self.memory.target(leaf)
            for k, leaf in enumerate(self._leaves)
        ]
        parts = iter(self._run(arrays + list(self._sizes), targets))
        state = {name: assemble(type, parts) for name, type in self.roles.state.items()}
        outputs = tuple([assemble(type, parts) for type in self.roles.outputs])
        probes = {name: assemble(type, parts) for name, type in self.roles.probes.items()}
        return Moment(before.steps + 1, state, probes), outputs

    def delivered(self, array: Value) -> Value:
        """One array of the outputs, as the caller gets it."""
        if isinstance(array, DeviceArray):
            assert isinstance(self.memory, DeviceMemory)
            array = self.memory.get(array)
        return array[()] if isinstance(array, np.ndarray) and not array.ndim else array


class _ForMany(NamedTuple):
    """A build whose sizes vary."""

    sizes: OpenSizes
    fixed: Mapping[str, Any]
    """The scalar inputs that give a size, and may not vary."""
    compilation: Compilation
    roles: Roles


class Engine:
    """A stream's target and memory, and its transition for each shape of input.

    It is made at the first step, which shows the device, and the type of an untyped number.
    """

    def __init__(
        self,
        generic: GenericProgram,
        state: Fields,
        first: Fields,
        options: Options,
        near: DeviceArray | None,
    ) -> None:
        arguments = generic.arguments({**state, **first})
        near = near or arguments.near
        self._generic, self._options = generic, options.resolved(near)
        self.state = {name: arguments.values[name] for name in state}
        """As it was given, but converted."""
        self._types = {name: arguments.types[name] for name in state}
        self.memory = memory_of(self._options.find_target(), near is not None)
        self._transitions: BoundedCache[Hashable, Transition] = BoundedCache(64)
        self._for_many: deque[_ForMany] = deque(maxlen=64)
        self._transitions[arguments.key] = self._compile(arguments)

    def prepare(self, given: Fields) -> tuple[Transition, Fields]:
        """The code for a step's inputs, and their converted values."""
        quick = "as given", signature(list(given.values()))
        if known := self._transitions.get(quick):
            return known, given
        arguments = self._generic.arguments({**self.state, **given})
        inputs = {name: arguments.values[name] for name in given}
        if isinstance(self.memory, HostMemory) and (array := first_on_device(inputs.values())):
            raise out_of_reach([array])
        transition = self._transitions.get_or_make(arguments.key, lambda: self._compile(arguments))
        is_unchanged = all(inputs[name] is given[name] for name in given)
        if quick[1] is not None and is_unchanged and not arguments.fixed.keys() & given.keys():
            self._transitions[quick] = transition
        return transition, inputs

    def converted(self, state: Fields) -> Fields:
        return {name: accept(name, value, self._types[name])[0] for name, value in state.items()}

    def put(self, values: Fields) -> Fields:
        return {name: map_leaves(self.memory.put, value) for name, value in values.items()}

    @logged
    def _compile(self, arguments: Arguments) -> Transition:
        if known := self._served(arguments):
            return known
        specialised, options = self._generic.specialise(arguments), self._options
        outputs = _output_count(specialised, [*self.state])
        if options.probes and uses_probe(specialised.definition):
            specialised = _probed(specialised)
        if opened := with_open_sizes(specialised, options):
            sizes, fixed = OpenSizes(opened.function), opened.arguments.fixed
            if layout := sizes.layout(arguments.types, arguments.fixed):
                self._for_many.append(many := _ForMany(sizes, fixed, *self._built(opened, outputs)))
                return Transition(many.compilation, many.roles, layout, self.memory)
        layout = Layout((), leaves(specialised.function.body.type))
        return Transition(*self._built(specialised, outputs), layout, self.memory)

    def _built(self, specialised: Specialisation, outputs: int) -> tuple[Compilation, Roles]:
        results, names = results_of(specialised.function.body.type), specialised.probes or ()
        own = len(results) - len(names)
        roles = Roles(
            self._types, results[own - outputs : own], dict(zip(names, results[own:], strict=True))
        )
        return compile_program(specialised, replace(self._options, vary=False)), roles

    def _served(self, arguments: Arguments) -> Transition | None:
        """By a build that takes these shapes, if it then gives the state its own shape again."""
        state = [leaf for type in self._types.values() for leaf in leaves(type)]
        for sizes, fixed, compilation, roles in self._for_many:
            layout = sizes.layout(arguments.types, arguments.fixed)
            is_alike = fixed.items() <= arguments.fixed.items()
            if is_alike and layout and layout.results[: len(state)] == state:
                return Transition(compilation, roles, layout, self.memory)
        return None
