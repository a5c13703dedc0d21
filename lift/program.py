"""`Program`: source that can be run, compiled, rewritten and printed."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from lift.compiled import Compiled, Emitted, signature
from lift.inputs import Value, accept, arrange
from lift.ir.errors import DeviceError, InputError, LiftError, ProgramError
from lift.ir.interpreter import interpret
from lift.ir.terms import Function
from lift.ir.types import Type, map_leaves
from lift.rewrites.catalogue import Catalogue
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.strategy import Strategy, none
from lift.rewrites.text_rules import rules_of
from lift.runtime.executable import check_result_fits
from lift.syntax.entry import Entry, declared_inputs, open_entry, specialise
from lift.syntax.modules import Definition, load_file, load_text
from lift.targets import Target, find_target

_RECURSION_LIMIT = 40_000
"""Enough for the deepest source that the limits on nesting let through."""
_KEPT_COMPILATIONS = 64

P = ParamSpec("P")
R = TypeVar("R")


def guarded(function: Callable[P, R]) -> Callable[P, R]:
    """Running out of stack or memory is a `LiftError` too."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
        try:
            return function(*args, **kwargs)
        except RecursionError:
            raise ProgramError("the program is nested too deeply") from None
        except MemoryError as error:
            raise DeviceError(f"there is not enough memory: {error}") from None

    return run


@dataclass(frozen=True)
class Instance:
    """A program's function for the shapes of one call, and that call's inputs, bound ones too."""

    function: Function
    values: dict[str, Value]
    fixed: dict[str, Any]


class Program:
    """Made by `load` and `parse`. It never changes: `bind` and `rewrite` give new ones."""

    def __init__(
        self, definition: Definition, rules: Catalogue, bound: Mapping[str, Value] | None = None
    ) -> None:
        self._definition = definition
        self._rules = rules
        self._bound = dict(bound or {})
        self._declared = declared_inputs(definition)
        self._entries: dict[tuple[tuple[str, Type], ...], Entry] = {}
        self._compiled: dict[Hashable, Compiled] = {}
        self._lock = threading.RLock()
        if None not in self._declared.values():
            self._entry({})

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs that a call must give, in order."""
        return tuple(name for name in self._declared if name not in self._bound)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run on the default target. It compiles once for each set of shapes."""
        if not named and (compiled := self._compiled.get(signature(args))):
            return compiled(*args)
        return self._call(args, named)

    @guarded
    def _call(self, args: Sequence[Any], named: dict[str, Any]) -> Any:
        out = self._options(named, out=None)["out"]
        args = arrange(self.inputs, args, named)
        values, types, fixed = self._accept(args)
        key = (*types.values(), *map(repr, fixed.values()))
        with self._lock:
            compiled = self._compiled.pop(key, None) or self.compile(*args)
            self._compiled[key] = compiled
            if not fixed and (quick := signature(args)) is not None:
                self._compiled[quick] = compiled
            while len(self._compiled) > 2 * _KEPT_COMPILATIONS:
                del self._compiled[next(iter(self._compiled))]
        return compiled(*(values[name] for name in self.inputs), out=out)

    @guarded
    def interpret(self, /, *args: Any, **named: Any) -> Any:
        """The reference meaning, in NumPy. With `exact=True`, float sums are plain left folds."""
        exact = self._options(named, exact=False)["exact"]
        instance = self._instance(args, named)
        check_result_fits(instance.function.body.type)
        return interpret(instance.function, list(instance.values.values()), exact)

    @guarded
    def compile(self, /, *args: Any, **named: Any) -> Compiled:
        """Compile for inputs like these. Options: `target`, `device`, `strategy` and `exact`."""
        instance, derivation, target = self._derive(args, named)
        return Compiled(derivation, target, self._bound, instance.fixed, self._reparsed)

    @guarded
    def emit(self, /, *args: Any, **named: Any) -> str:
        """The source that `compile` would build."""
        return Emitted.of(*self._derive(args, named)[1:]).source

    @guarded
    def bind(self, /, **constants: Any) -> Program:
        """The program with copies of some inputs as constants. Work on them alone is done once."""
        arrange(self.inputs, (), {**dict.fromkeys(self.inputs), **constants})
        values = {name: accept(name, x, self._declared[name])[0] for name, x in constants.items()}
        copies = {name: map_leaves(np.array, value) for name, value in values.items()}
        return Program(self._definition, self._rules, self._bound | copies)

    @guarded
    def rewrite(
        self, rule: str, /, *, at: int | None = None, loop: str | None = None, **parameters: Any
    ) -> Program:
        """Apply a rule: where it first applies, or at its `at`-th match, or at the named loop."""
        parameters = {
            k: v.item() if isinstance(v, np.generic) else v for k, v in parameters.items()
        }
        start = Derivation(self._entry({}).function, self._rules)
        return self._reparsed(start.apply(rule, Site(None, loop, at), parameters).function)

    @guarded
    def __str__(self) -> str:
        return str(self._entry({}).function)

    def __repr__(self) -> str:
        return f"<Program {self._definition.name}({', '.join(self.inputs)})>"

    def _reparsed(self, function: Function) -> Program:
        module = load_text(str(function), f"<rewritten {function.name}>")
        return Program(module.entry(), self._rules, self._bound)

    def _options(self, named: dict[str, Any], **defaults: Any) -> dict[str, Any]:
        """Take the options out of the named arguments. An input's name comes first."""
        return {k: v if k in self.inputs else named.pop(k, v) for k, v in defaults.items()}

    def _entry(self, types: Mapping[str, Type]) -> Entry:
        key = tuple((name, type) for name, type in types.items() if self._declared[name] is None)
        with self._lock:
            if key not in self._entries:
                if len(self._entries) >= _KEPT_COMPILATIONS:
                    self._entries.clear()
                self._entries[key] = open_entry(self._definition, dict(key))
            return self._entries[key]

    def _accept(
        self, args: Sequence[Any]
    ) -> tuple[dict[str, Value], dict[str, Type], dict[str, Any]]:
        given = dict(zip(self.inputs, args, strict=True)) | self._bound
        accepted = {name: accept(name, given[name], type) for name, type in self._declared.items()}
        types = {name: type for name, (_, type) in accepted.items()}
        values = {name: value for name, (value, _) in accepted.items()}
        return values, types, {name: values[name].item() for name in self._entry(types).fixed}

    def _instance(self, args: Sequence[Any], named: Mapping[str, Any]) -> Instance:
        values, types, fixed = self._accept(arrange(self.inputs, args, named))
        return Instance(specialise(self._definition, types, fixed), values, fixed)

    def _derive(
        self, args: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Instance, Derivation, Target]:
        options = self._options(named, target=None, device=None, strategy=None, exact=False)
        instance = self._instance(args, named)
        target = find_target(options["target"], options["device"])
        strategy = {None: target.strategy(), "none": none}.get(
            options["strategy"], options["strategy"]
        )
        if not isinstance(strategy, Strategy):
            hint = 'Build one with `lift.strategies`, or pass "none".'
            raise LiftError(f"{options['strategy']!r} is not a strategy", hint=hint)
        start = Derivation(
            instance.function, self._rules, target.machine, options["exact"], frozenset(self._bound)
        )
        return instance, strategy(start), target


@guarded
def load(path: str | os.PathLike[str], entry: str | None = None) -> Program:
    """The program in a `.lift` file: its last def, or the one that is named."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load needs a path, not {type(path).__name__}")
    module = load_file(Path(path))
    return Program(module.entry(entry), Catalogue(rules_of(module)))


@guarded
def parse(text: str, entry: str | None = None) -> Program:
    """The program in some source text. Its imports are relative to the working directory."""
    if not isinstance(text, str):
        raise InputError(f"parse needs text, not {type(text).__name__}")
    module = load_text(text)
    return Program(module.entry(entry), Catalogue(rules_of(module)))
