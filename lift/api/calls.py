"""Calling compiled code: checking a call's inputs and its `out`, and assembling the result."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lift.driver.dimensions import Layout, OpenSizes, equations, form
from lift.driver.inputs import (
    Value,
    accept,
    arrange,
    device_array,
    first_on_device,
    host_copy,
    renamed,
)
from lift.driver.options import Options
from lift.driver.pipeline import compile_program, tuned_plan
from lift.driver.programs import Arguments, GenericProgram, Specialisation
from lift.driver.targets.target import BuiltOnDevice
from lift.driver.varying import ShapesSeen, chosen_sizes
from lift.ir.errors import InputError, LiftError
from lift.ir.types import Leaf, Type, assemble, flatten, leaves
from lift.process.bounded import BoundedCache
from lift.process.guard import guarded
from lift.process.waiting import logged
from lift.runtime.arrays import DeviceArray, out_of_reach


class Caller:
    """A compilation as a Python function, for the shapes of one call or for all that may vary."""

    def __init__(self, specialised: Specialisation, options: Options) -> None:
        example, varying = specialised.arguments, chosen_sizes(specialised, options.vary)
        self._generic = specialised.generic
        self._options = replace(options.resolved(example.near), vary=varying)
        self.compilation = compile_program(specialised, self._options)
        self._built = self.compilation.built
        function = self.compilation.start.function
        self._open = OpenSizes(function) if function.varying else None
        self.types = {p.name: p.type for p in function.params if p.name not in specialised.bound}
        self.result = function.body.type
        self._names = list(self.types)
        self._scalars = [name for name in self._names if name in example.fixed]
        """The inputs whose values give sizes."""
        self._fixed = {k: x for k, x in example.fixed.items() if not (self._open and k in varying)}
        self._own = None if self._open else Layout((), leaves(self.result))
        self._latest: tuple[Hashable, tuple[Any, ...]] | None = None
        """The signature of arguments that can go straight to the code, and their sizes."""
        self._layouts: BoundedCache[Hashable, Layout | Caller] = BoundedCache(128)
        """A call that this build can't serve has a caller of its own."""
        self._quick = BoundedCache[Hashable, tuple[Layout | Caller, dict[int, Value]]](128)
        """For arguments that need no checks: the layout, and the integers as arrays by position."""

    def __call__(self, args: Sequence[Any], named: dict[str, Any]) -> Any:
        if not named and (latest := self._latest) and latest[0] == signature(args):
            return self._finish(self._run((*args, *latest[1])))
        gives_out = "out" not in self._names or self._names.index("out") < len(args)
        out = named.pop("out", None) if gives_out else None
        given = arrange(self._names, args, renamed(named, self._generic.aliases)) if named else args
        if known := (key := _quick_key(given)) and self._quick.get(key):
            layout, numbers = known
            arrays = values = [numbers.get(k, arg) for k, arg in enumerate(given)]
        else:
            layout, values = self._accepted(arrange(self._names, given, {}), key)
            arrays = flatten(tuple(values))
        if isinstance(layout, Caller):
            return layout(values, {"out": out})
        inputs = [*arrays, *layout.sizes]
        if out is not None:
            return self._run_into(inputs, out, layout.results)
        if not known and first_on_device(arrays):
            return assemble(self.result, self._run_on_device(inputs, ()))
        return self._finish(self._run(inputs))

    def serves(self, arguments: Arguments) -> bool:
        """Whether its sizes are open, and this call's are among those that it takes."""
        types = {name: arguments.types[name] for name in self._names}
        if self._open is None or self._difference(types, arguments.fixed):
            return False
        return self._open.layout(types, arguments.fixed) is not None

    def _accepted(
        self, given: Sequence[Any], quick: Hashable
    ) -> tuple[Layout | Caller, list[Value]]:
        values, types = {}, {}
        for (name, declared), arg in zip(self.types.items(), given, strict=True):
            values[name], types[name] = accept(name, arg, declared)
        scalars = {name: host_copy(values[name]).tolist() for name in self._scalars}
        layout: Layout | Caller | None = self._own
        if layout is None or types != self.types or not scalars.items() <= self._fixed.items():
            key = (*types.values(), *map(repr, scalars.values()))
            layout = self._layouts.get_or_make(key, lambda: self._layout(values, types, scalars))
        arrays = list(values.values())
        if quick is not None:
            numbers = {k: arrays[k] for k, arg in enumerate(given) if type(arg) is int}
            is_keyed = all(self._names.index(name) in numbers for name in scalars)
            if is_keyed and all(k in numbers or x is given[k] for k, x in enumerate(arrays)):
                self._quick[quick] = layout, numbers
                if isinstance(layout, Layout) and not numbers:
                    self._latest = quick, layout.sizes
        return layout, arrays

    @guarded
    def _layout(
        self, values: Mapping[str, Value], types: Mapping[str, Type], scalars: Mapping[str, Any]
    ) -> Layout | Caller:
        """For a call that is unlike the first. Compiling for it shows what is wrong with it."""
        difference = self._difference(types, scalars)
        if difference and not self._options.vary:
            hint = "Call the program itself, which compiles again for each shape."
            raise InputError(difference, hint=hint)
        specialise = partial(self._generic.for_call, **values)
        if difference and self._open:
            specialise()  # A requirement that fails is the better explanation.
            raise InputError(difference, hint="Only the sizes that `vary` names may change.")
        if layout := self._open and self._open.layout(types, {**self._fixed, **scalars}):
            return layout
        return Caller(specialise(), replace(self._options, vary=False))

    def _difference(self, types: Mapping[str, Type], scalars: Mapping[str, Any]) -> str | None:
        """How a call differs from the compiled one in what may not vary."""
        for name, own in self.types.items():
            fits = all(n.constant in (None, count) for n, count in equations(own, types[name]))
            if not fits or form(types[name]) != form(own):
                return f"{name} was {own} when compiled, but is {types[name]}"
            if name in self._fixed and scalars[name] != (was := self._fixed[name]):
                return f"{name} gives a size, and was {was} when compiled, but is {scalars[name]}"
        return None

    def _run(self, *arrays: Sequence[Any]) -> list[Any]:
        """Only the first call, in which a driver may still be compiling, comes this way."""
        vars(self)["_run"] = self._built.run
        return logged(self._built.run)(*arrays)

    def _run_on_device(self, inputs: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
        """As with `_run`, later calls go straight to the runtime."""
        if not isinstance(self._built, BuiltOnDevice):
            raise out_of_reach([*inputs, *targets])
        vars(self)["_run_on_device"] = self._built.run_on_device
        return self._built.run_on_device(inputs, targets)

    def _run_into(self, inputs: Sequence[Any], out: Any, results: Sequence[Leaf]) -> Any:
        targets = _checked_targets(out, results)
        run = self._run_on_device if first_on_device([*inputs, *targets]) else self._run
        direct = [target if _is_clean(target, inputs) else None for target in targets]
        for target, array in zip(targets, run(inputs, direct), strict=True):
            if array is not target:
                view = device_array("the result", array)
                target[...] = view.numpy() if view else array
        return out

    def _finish(self, results: list[Any]) -> Any:
        if len(results) == 1:
            return results[0] if results[0].ndim else results[0][()]
        return assemble(self.result, [array if array.ndim else array[()] for array in results])


class Dispatcher:
    """Calls a generic program: it compiles once for each set of shapes, or once for many."""

    def __init__(self, generic: GenericProgram) -> None:
        self._generic = generic
        self.callers: BoundedCache[Hashable, Caller] = BoundedCache(128)
        """By the key of a call's arguments, and also by their `signature` if they have one."""
        self._seen = ShapesSeen()
        self._for_many: Caller | None = None

    def __call__(self, args: Sequence[Any], named: dict[str, Any]) -> Any:
        if not named and (caller := self.callers.get(signature(args))):
            return caller(args, named)
        caller, values, out = self._prepare(args, named)
        return caller(values, {"out": out})

    @guarded
    def _prepare(
        self, args: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Caller, list[Value], Any]:
        out = self._generic.take(args, named, out=None)["out"]
        given = self._generic.by_name(args, named)
        arguments = self._generic.arguments(given)
        values = [arguments.values[name] for name in given]
        near = first_on_device([*values, *_as_targets(out)])
        key = arguments.key, near and near.home
        caller = self.callers.get_or_make(key, lambda: self._compile(arguments, near))
        if not (arguments.fixed or near) and (quick := signature([*given.values()])) is not None:
            self.callers[quick] = caller
        return caller, values, out

    @logged
    def _compile(self, arguments: Arguments, near: DeviceArray | None) -> Caller:
        """A tuned plan for these shapes comes before a build for many."""
        options, specialised = Options().resolved(near), self._generic.specialise(arguments)
        if near or tuned_plan(specialised, options):
            return Caller(specialised, options)
        if self._for_many and self._for_many.serves(arguments):
            return self._for_many
        # Some programs can't have open sizes, and nobody has asked for them.
        with suppress(LiftError):
            if varying := self._seen.worth_varying(specialised, options):
                self._for_many = Caller(specialised, replace(options, vary=varying))
                return self._for_many
        return Caller(specialised, options)


def signature(args: Sequence[Any]) -> tuple[Any, ...] | None:
    """The shapes and dtypes of arguments that are all plain arrays."""
    parts = tuple([(a.shape, a.dtype) for a in args if type(a) is np.ndarray])
    return parts if len(parts) == len(args) else None


def _quick_key(args: Sequence[Any]) -> Hashable:
    """If all arguments are plain arrays and integers: what tells their calls apart."""
    if not all(type(arg) in (np.ndarray, int) for arg in args):
        return None
    return tuple([arg if type(arg) is int else (arg.shape, arg.dtype) for arg in args])


def _as_targets(out: Any) -> list[Value]:
    return [device_array("out", leaf) or leaf for leaf in flatten(out)]


def _checked_targets(out: Any, results: Sequence[Leaf]) -> list[Value]:
    """An array that can be written for each result."""
    targets = _as_targets(out)
    if len(targets) != len(results):
        raise InputError(f"out needs {len(results)} arrays, one for each result, in a tuple")
    for k, (target, (shape, scalar)) in enumerate(zip(targets, results, strict=True)):
        if not _is_writable(target):
            raise InputError("out must be a NumPy array that can be written, or one on a device")
        if (target.shape, target.dtype) != (shape, scalar.dtype):
            actual = f"it is {target.dtype} of shape {target.shape}"
            raise InputError(f"out must be {scalar.dtype} of shape {shape}, but {actual}")
        if any(_overlap(target, other) for other in targets[:k]):
            raise InputError("the arrays of out overlap")
    return targets


def _is_clean(target: Value, inputs: Sequence[Value]) -> bool:
    """Whether a runtime may be given this target. One on a device is the runtime's to judge."""
    if isinstance(target, DeviceArray):
        return True
    on_host = (array for array in inputs if isinstance(array, np.ndarray))
    return target.flags.carray and not any(np.may_share_memory(target, x) for x in on_host)


def _is_writable(target: object) -> bool:
    if isinstance(target, DeviceArray):
        return target.is_writable
    return isinstance(target, np.ndarray) and target.flags.writeable


def _overlap(one: Value, other: Value) -> bool:
    if isinstance(one, DeviceArray):
        return one.overlaps(other)
    return isinstance(other, np.ndarray) and np.shares_memory(one, other)
