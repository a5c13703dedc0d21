"""A def for all shapes, and its instance for those of one call. The API and commands share them."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from lift import store
from lift.compilation import Compilation, compiled, restored
from lift.guard import uncollected
from lift.inputs import Value, accept, first_on_device, host_copy
from lift.ir.activity import compiling
from lift.ir.errors import LiftError, LiftWarning
from lift.ir.interpreter import interpret
from lift.ir.primitives import FLOAT, NUMBER
from lift.ir.terms import Function
from lift.ir.types import FLOAT32, INT, Type, flatten
from lift.records import Record
from lift.rewrites.catalogue import Catalogue
from lift.rewrites.derivation import Derivation
from lift.rewrites.plans import StalePlanError, replay
from lift.rewrites.strategy import Strategy, none
from lift.runtime.executable import check_result_fits
from lift.runtime.limits import GroupError
from lift.syntax.entry import Entry, LiteralType, declared_inputs, open_entry, specialise
from lift.syntax.modules import Definition
from lift.targets import (
    Built,
    Code,
    CTarget,
    CudaTarget,
    OpenCLTarget,
    Target,
)
from lift.weights import imported_weights

T = TypeVar("T")

_TUNED = Strategy(lambda derivation: replace(derivation, is_tuned=True))
_CACHED_TARGETS = (CTarget, CudaTarget, OpenCLTarget)
_KEPT_ENTRIES = 64
_LOOSE: dict[Type, Type] = {INT: LiteralType(NUMBER), FLOAT32: LiteralType(FLOAT)}


class Template:
    """An entry def, with the rules that may be applied to it."""

    def __init__(
        self,
        definition: Definition,
        rules: Catalogue,
        weights: Mapping[str, Value] | None = None,
        text: str | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.definition = definition
        self.rules = rules
        self.declared = declared_inputs(definition)
        """Each input's type, or None if it is untyped."""
        if weights is None:
            weights = imported_weights(definition.scope.module, self.declared)
        self.weights = dict(weights)
        """The inputs that come with the program, and are always bound."""
        self.text = text
        """What it prints as, if not as its function."""
        self.aliases = dict(aliases or {})
        """The inputs' names, by those that they have in a model."""
        self._entries: dict[tuple[tuple[str, Type], ...], Entry] = {}
        self._lock = threading.Lock()
        self.check()

    def check(self) -> None:
        """Raise the errors that show without any inputs."""
        if None not in self.declared.values():
            self.entry()

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes to another process as its syntax, so its variables keep their names."""
        return Template, (self.definition, self.rules, self.weights, self.text, self.aliases)

    def entry(self, types: Mapping[str, Type] | None = None) -> Entry:
        """The function with its sizes open. Untyped inputs have these types, or inferred ones."""
        key = tuple(item for item in (types or {}).items() if self.declared[item[0]] is None)
        with self._lock:
            if key not in self._entries:
                if len(self._entries) >= _KEPT_ENTRIES:
                    self._entries.clear()
                self._entries[key] = open_entry(self.definition, dict(key))
            return self._entries[key]

    def fixed(self, types: Mapping[str, Type]) -> tuple[str, ...]:
        """The inputs whose values reach a size."""
        return self.entry(types).fixed

    def arguments(self, given: Mapping[str, Any]) -> Arguments:
        """Convert a value for each input. Their sizes are not yet compared."""
        given = {**self.weights, **given}
        accepted = {name: accept(name, given[name], type) for name, type in self.declared.items()}
        types = {name: type for name, (_, type) in accepted.items()}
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

    def instance(self, arguments: Arguments) -> Instance:
        function = self._as_declared(arguments)
        function = function or specialise(self.definition, arguments.types, arguments.fixed)
        return Instance(function, self.rules, arguments, self.definition, tuple(self.weights))

    def _as_declared(self, arguments: Arguments) -> Function | None:
        """A def that leaves no size open, as a network's often does, is elaborated only once."""
        types = arguments.types
        if types != self.declared or arguments.fixed or INT in types.values():
            return None
        function = self.entry().function
        return None if function.requirements else function


@dataclass(frozen=True, eq=False)
class Arguments:
    """The inputs of one call, by name and in order."""

    values: dict[str, Value]
    types: dict[str, Type]
    fixed: dict[str, Any]
    """The values of the scalar inputs that reach a size."""

    @property
    def key(self) -> Hashable:
        """Equal for calls that can share their code."""
        return *self.types.values(), *map(repr, self.fixed.values())


@dataclass(frozen=True, eq=False)
class Instance:
    """The function for the shapes of one call, whose requirements they meet."""

    function: Function
    rules: Catalogue
    arguments: Arguments
    definition: Definition
    weights: tuple[str, ...] = ()
    """They are bound, besides those that a method is told of."""
    has_probes: bool = False
    """Whether the function gives a stream's probes, after the def's own results."""

    @property
    def inputs(self) -> list[Value]:
        """The arrays that a run takes, if only the weights are bound."""
        values = self.arguments.values
        return flatten(tuple(values[name] for name in values if name not in self.weights))

    def interpret(self, exact: bool) -> Value:
        check_result_fits(self.function.body.type)
        values = [
            host_copy(x) if first_on_device([x]) else x for x in self.arguments.values.values()
        ]
        return interpret(self.function, values, exact)

    def start(self, target: Target[Any], exact: bool, bound: Iterable[str] = ()) -> Derivation:
        """With no steps yet."""
        rules = self.rules.over(target.rules)
        constants = frozenset([*bound, *self.weights])
        return Derivation(self.function, rules, target.machine, exact, constants)

    def derive(
        self, target: Target[Any], strategy: object, exact: bool, bound: Iterable[str] = ()
    ) -> Derivation:
        """Run a `Strategy`, "none" or "default". None takes a tuned plan, or else the default."""
        start = self.start(target, exact, bound)
        plan = self.tuned_plan(target, strategy, exact, start.constants)
        return self._tuned_or_not(target, strategy, plan, lambda chosen: _derived(chosen, start))

    def build(
        self,
        target: Target[Any],
        strategy: object,
        exact: bool,
        host: bool,
        bound: Iterable[str] = (),
    ) -> Build:
        """Derive, emit and build. Only a built kernel shows how large its groups may be."""
        constants = {name: self.arguments.values[name] for name in (*bound, *self.weights)}
        plan = self.tuned_plan(target, strategy, exact, constants)

        def build(limited: Target[Any], chosen: Strategy) -> Build:
            derivation = _derived(chosen, self.start(limited, exact, constants))
            code = limited.code_for(derivation, host)
            return Build(target.name, derivation, code, limited.build(code, constants))

        return self._within_limits(target, strategy, plan, build)

    def compile(
        self,
        target: Target[Any],
        strategy: object,
        exact: bool,
        host: bool,
        bound: Iterable[str] = (),
    ) -> Compilation:
        """`build`, or what an earlier one left in the cache."""
        constants = {name: self.arguments.values[name] for name in (*bound, *self.weights)}
        plan = self.tuned_plan(target, strategy, exact, constants)
        record = self._record(target, strategy, plan, exact, constants)
        start = self.start(target, exact, constants)
        if record and (found := restored(target, start, constants, record)):
            return found

        def compile(limited: Target[Any], chosen: Strategy) -> Compilation:
            derive = partial(_derived, chosen, replace(start, machine=limited.machine))
            return compiled(limited, start, derive, host, constants, record)

        return self._within_limits(target, strategy, plan, compile)

    def task(self, device: str, exact: bool, bound: Iterable[str]) -> store.Task:
        return store.Task.of(self.function, self.rules, exact, {*bound, *self.weights}, device)

    def _record(
        self,
        target: Target[Any],
        strategy: object,
        plan: str | None,
        exact: bool,
        bound: Iterable[str],
    ) -> Record | None:
        """None with a user's own strategy or target, whose code no key covers."""
        if isinstance(strategy, Strategy) or type(target) not in _CACHED_TARGETS:
            return None
        types, fixed = list(map(str, self.arguments.types.values())), self.arguments.fixed
        how = "default" if strategy is None else strategy, bool(exact), sorted(bound)
        request = target.identity, repr((types, fixed, how, self.has_probes))
        return Record.of(self.definition, self.rules, plan, request)

    def _within_limits(
        self,
        target: Target[Any],
        strategy: object,
        plan: str | None,
        build: Callable[[Target[Any], Strategy], T],
    ) -> T:
        def attempts(chosen: Strategy) -> T:
            limited = target
            while True:
                try:
                    return build(limited, chosen)
                except GroupError as error:
                    if (smaller := limited.within(error.limits)) is None:
                        raise
                    limited = smaller

        with compiling("rewriting"):
            return self._tuned_or_not(target, strategy, plan, attempts)

    def tuned_plan(
        self, target: Target[Any], strategy: object, exact: bool, bound: Iterable[str]
    ) -> str | None:
        """All that compiling takes from the tuning store."""
        if strategy is None and not self.function.varying and store.exists():
            return store.tuned_plan(self.task(target.identity, exact, bound))
        return None

    def _tuned_or_not(
        self, target: Target[Any], strategy: object, plan: str | None, use: Callable[[Strategy], T]
    ) -> T:
        """A plan from the store that fails in any way gives way to the default, with a notice."""
        try:
            return use(replay(plan) >> _TUNED if plan else strategy_for(strategy, target))
        except LiftError as error:
            if not (plan or isinstance(error, StalePlanError)):
                raise
            stale = f"the tuned plan for {self.function.name} no longer applies"
            notice = f"{stale}, so the default strategy is used: {error.message}"
        warnings.warn(notice, LiftWarning, stacklevel=2)
        return use(target.strategy())


def strategy_for(choice: object, target: Target[Any]) -> Strategy:
    match choice:
        case Strategy():
            return choice
        case None | "default":
            return target.strategy()
        case "none":
            return none
    hint = 'Build one with `lift.strategies`, or pass "none" or "default".'
    raise LiftError(f"{choice!r} is not a strategy", hint=hint)


@uncollected()
def _derived(strategy: Strategy, start: Derivation) -> Derivation:
    with compiling("rewriting"):
        return strategy(start)


@dataclass(frozen=True, eq=False)
class Build:
    target: str
    derivation: Derivation
    code: Code
    built: Built
