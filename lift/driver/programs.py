"""A program on its way to the pipeline: first generic in its shapes, then specialised to a call."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from lift.driver.inputs import (
    Value,
    accept,
    arrange,
    first_on_device,
    held_copy,
    host_copy,
    renamed,
)
from lift.driver.options import Options
from lift.driver.tuning_store import Task
from lift.ir.digests import digest
from lift.ir.errors import InputError, ProgramError
from lift.ir.interpreter import interpret
from lift.ir.primitives import FLOAT, NUMBER
from lift.ir.terms import Function
from lift.ir.types import FLOAT32, INT, Type, flatten
from lift.process.archives import read_archive
from lift.process.bounded import BoundedCache
from lift.process.guard import guarded
from lift.rewrites.catalogue import Catalogue
from lift.rewrites.derivation import Derivation
from lift.runtime.arrays import DeviceArray
from lift.runtime.executable import check_result_fits
from lift.syntax.entry import Entry, LiteralType, declared_inputs, open_entry, specialise
from lift.syntax.modules import Definition, Module, load_text, with_imports

_LOOSE: dict[Type, Type] = {INT: LiteralType(NUMBER), FLOAT32: LiteralType(FLOAT)}


@dataclass(frozen=True, eq=False)
class Arguments:
    """All inputs of one call, the bound ones too, by name and in order."""

    values: dict[str, Value]
    types: dict[str, Type]
    fixed: dict[str, Any]
    """The values of the scalar inputs that reach a size."""

    @property
    def key(self) -> Hashable:
        """Equal for calls that can share their code."""
        return *self.types.values(), *map(repr, self.fixed.values())

    @property
    def near(self) -> DeviceArray | None:
        """The first array that lies on a device."""
        return first_on_device(self.values.values())

    def on_host(self) -> dict[str, Value]:
        """The values, with copies of those that lie on a device."""
        return {k: host_copy(x) if first_on_device([x]) else x for k, x in self.values.items()}


class GenericProgram:
    """An entry def for all shapes, with its bound inputs and the rules that may rewrite it."""

    def __init__(
        self,
        definition: Definition,
        rules: Catalogue,
        bound: Mapping[str, Value] | None = None,
        text: str | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.definition = definition
        self.rules = rules
        self.declared = declared_inputs(definition)
        """Each input's type, or None if it is untyped."""
        if bound is None:
            bound = _imported_weights(definition.scope.module, self.declared)
        self.bound = dict(bound)
        """The inputs that are the same in every call: its weights, and those given to `bind`."""
        self.text = text
        """What it prints as, if not as its function."""
        self.aliases = dict(aliases or {})
        """The inputs' names, by those that they have in a model."""
        self._entries: BoundedCache[Hashable, Entry] = BoundedCache(64)
        self.check()

    @guarded
    def check(self) -> None:
        """Raise the errors that show without any inputs."""
        if None not in self.declared.values():
            self.entry()

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes to another process as its syntax, so its variables keep their names."""
        return GenericProgram, (self.definition, self.rules, self.bound, self.text, self.aliases)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs that a call must give, in order."""
        return tuple(name for name in self.declared if name not in self.bound)

    def check_inputs(self, names: Iterable[str]) -> None:
        """Refuse a name that isn't that of an input which a call gives."""
        arrange(self.inputs, (), dict.fromkeys([*self.inputs, *names]))

    def but(self, **changes: Any) -> Self:
        """A copy with other `bound` inputs or `rules`. It shares the entries, once elaborated."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def digest(self) -> Hashable:
        """Of its term or, if it has none until its inputs have types, of its source."""
        try:
            return digest(self.entry().function)
        except ProgramError:
            modules = with_imports([self.definition.scope.module])
            return self.definition.name, *(module.source.text for module in modules)

    def rewritten(self, function: Function) -> GenericProgram:
        """The program with a function that rules have made of its own."""
        module = load_text(source_of(function), f"<rewritten {function.name}>")
        return GenericProgram(module.entry(), self.rules, self.bound, aliases=self.aliases)

    def entry(self, types: Mapping[str, Type] | None = None) -> Entry:
        """The function with its sizes open. Untyped inputs have these types, or inferred ones."""
        key = tuple(item for item in (types or {}).items() if self.declared[item[0]] is None)
        return self._entries.get_or_make(key, lambda: open_entry(self.definition, dict(key)))

    def fixed(self, types: Mapping[str, Type]) -> tuple[str, ...]:
        """The inputs whose values reach a size."""
        return self.entry(types).fixed

    def take(
        self, args: Sequence[Any], named: dict[str, Any], /, **defaults: Any
    ) -> dict[str, Any]:
        """Take options out of a call's named arguments. An input not yet given comes first."""
        awaited = self.inputs[len(args) :]
        return {k: v if k in awaited else named.pop(k, v) for k, v in defaults.items()}

    def take_options(self, args: Sequence[Any], named: dict[str, Any], *more: str) -> Options:
        """Take the options that every way of compiling has, and those that are named here."""
        names = "target", "device", "profile", "strategy", "exact", *more
        return Options(**self.take(args, named, **{k: getattr(Options, k) for k in names}))

    def by_name(self, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """A call's inputs, from its positional and named arguments."""
        given = arrange(self.inputs, args, renamed(named, self.aliases))
        return dict(zip(self.inputs, given, strict=True))

    def arguments(self, given: Mapping[str, Any]) -> Arguments:
        """Convert a value for each input. Their sizes are not yet compared."""
        given = {**self.bound, **given}
        accepted = {name: accept(name, given[name], kind) for name, kind in self.declared.items()}
        types = {name: kind for name, (_, kind) in accepted.items()}
        # Like a literal, a Python number for an untyped input takes the type that its use needs.
        loose = {
            name: _LOOSE[types[name]]
            for name, declared in self.declared.items()
            if declared is None and type(given[name]) in (int, float) and types[name] in _LOOSE
        }
        for param in self.entry(types | loose).function.params if loose else ():
            if param.name in loose:
                accepted[param.name] = accept(param.name, given[param.name], param.type)
                types[param.name] = param.type
        values = {name: value for name, (value, _) in accepted.items()}
        fixed = {name: values[name].item() for name in self.fixed(types)}
        return Arguments(values, types, fixed)

    def specialise(self, arguments: Arguments) -> Specialisation:
        function = self._as_declared(arguments)
        function = function or specialise(self.definition, arguments.types, arguments.fixed)
        return Specialisation(self, self.definition, function, arguments, frozenset(self.bound))

    def for_call(self, /, *args: Any, **named: Any) -> Specialisation:
        """Specialise it to inputs as a caller writes them."""
        return self.specialise(self.arguments(self.by_name(args, named)))

    def _as_declared(self, arguments: Arguments) -> Function | None:
        """A def that leaves no size open, as a network's often does, is elaborated only once."""
        types = arguments.types
        if types != self.declared or arguments.fixed or INT in types.values():
            return None
        function = self.entry().function
        return None if function.requirements else function


@dataclass(frozen=True, eq=False)
class Specialisation:
    """A program's function for the shapes of one call, which meet its requirements."""

    generic: GenericProgram
    definition: Definition
    """The generic program's def, unless that is a model whose text is written for each call."""
    function: Function
    arguments: Arguments
    bound: frozenset[str]
    """The names of the inputs that are compiled in as constants."""
    probes: tuple[str, ...] | None = None
    """For a stream: the probes whose values the function gives, after the def's own results."""

    @property
    def rules(self) -> Catalogue:
        return self.generic.rules

    @property
    def constants(self) -> dict[str, Value]:
        """The values of the bound inputs."""
        return {name: x for name, x in self.arguments.values.items() if name in self.bound}

    @property
    def inputs(self) -> list[Value]:
        """The arrays that a run takes."""
        values = self.arguments.values
        return flatten(tuple(values[name] for name in values if name not in self.bound))

    def bind(self, names: Iterable[str]) -> Specialisation:
        """With these inputs as constants too."""
        return replace(self, bound=self.bound.union(names))

    def interpret(self, exact: bool) -> Value:
        check_result_fits(self.function.body.type)
        return interpret(self.function, list(self.arguments.on_host().values()), exact)

    def start(self, options: Options) -> Derivation:
        """Its derivation, with no steps yet."""
        target = options.find_target()
        rules = self.rules.over(target.rules)
        return Derivation(self.function, rules, target.machine, options.exact, self.bound)

    def task(self, device: str, exact: bool) -> Task:
        """Its key in the tuning store."""
        return Task.of(self.function, self.rules, exact, self.bound, device)


def source_of(function: Function) -> str:
    """A rewritten function as source that asks of its inputs all that the function does.

    A rule may remove the pattern that implied a requirement, which must then be written out. With
    no `Split(4)` left in it, a program would otherwise take any length, and drop the rest.
    """
    text = str(function)
    if all(each.stated for each in function.requirements):
        return text
    reread = open_entry(load_text(text, f"<rewritten {function.name}>").entry()).function
    implied = {str(each.condition) for each in reread.requirements}
    requirements = tuple(
        each if str(each.condition) in implied else replace(each, stated=True)
        for each in function.requirements
    )
    return str(replace(function, requirements=requirements))


def _imported_weights(module: Module, declared: Mapping[str, Type | None]) -> dict[str, Value]:
    """The arrays that are named like inputs, from imports such as `import "weights.npz"`."""
    weights: dict[str, Value] = {}
    hint = "It holds the program's weights, so the two files belong together."
    for path, site in module.archives:
        try:
            for name, array in read_archive(path, "an .npz file", hint, only=declared):
                if name in weights:
                    raise InputError(f"{path}: another file has {name} too")
                weights[name] = held_copy(accept(f"{path}: {name}", array, declared[name])[0])
        except InputError as error:
            raise ProgramError(error.message, site, error.hint if path.exists() else hint) from None
    return weights
