"""`Program`, source that can be run, compiled, rewritten and printed; and what it compiles to."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numpy as np

from lift.api.calls import Caller, Dispatcher
from lift.api.steps import Step, steps_of
from lift.api.streaming.stream import Stream
from lift.api.terms import Term, view_in
from lift.driver.inputs import Value, accept, held_copy, renamed
from lift.driver.pipeline import compile_program
from lift.driver.programs import GenericProgram
from lift.driver.targets import KernelCode, Stats
from lift.ir.errors import InputError, ProgramError
from lift.ir.memo import cached_property
from lift.ir.terms import Function
from lift.ir.types import map_leaves
from lift.process.files import as_path
from lift.process.guard import guarded
from lift.process.waiting import logged
from lift.rewrites.catalogue import Catalogue, rules_of
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rule import Rule
from lift.syntax.excerpts import excerpt
from lift.syntax.modules import Module, load_file, load_text
from lift.syntax.probing import uses_probe


class Program:
    """Made by `load` and `parse`. It never changes: its methods give new ones."""

    def __init__(
        self, generic: GenericProgram | Callable[[], GenericProgram], digest: bytes | None = None
    ) -> None:
        """A search finds many programs, so it gives functions that parse each when it is used."""
        self._source, self._known_digest = generic, digest

    @cached_property
    def _generic(self) -> GenericProgram:
        return self._source() if callable(self._source) else self._source

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        # Two threads may make their first calls together, and should then share one.
        shared: Dispatcher = vars(self).setdefault("_dispatcher", Dispatcher(self._generic))
        return shared

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs that a call must give, in order."""
        return self._generic.inputs

    @property
    @guarded
    def term(self) -> Term:
        """Its body, with its sizes open."""
        function = self._generic.entry().function
        return view_in(function, function.body)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run on the default target. It compiles once for each set of shapes, or for many."""
        return self._dispatcher(args, named)

    @guarded
    def interpret(self, /, *args: Any, **named: Any) -> Any:
        """The reference meaning, in NumPy. With `exact=True`, float sums are plain left folds."""
        exact = self._generic.take(args, named, exact=False)["exact"]
        return self._generic.for_call(*args, **named).interpret(exact)

    @guarded
    @logged
    def compile(self, /, *args: Any, **named: Any) -> Compiled:
        """Compile for inputs like these.

        The options are `target`, `device`, `profile`, `strategy`, `exact`, `host` and `vary`.
        """
        options = self._generic.take_options(args, named, "host", "vary")
        return Compiled(self, Caller(self._generic.for_call(*args, **named), options))

    @guarded
    @logged
    def emit(self, /, *args: Any, **named: Any) -> str:
        """The source that `compile` would build."""
        options = self._generic.take_options(args, named, "host", "vary")
        return compile_program(self._generic.for_call(*args, **named), options, "code").code.source

    @guarded
    def bind(self, /, **constants: Any) -> Program:
        """The program with copies of some inputs as constants. Work on them alone is done once."""
        generic = self._generic
        constants = renamed(constants, generic.aliases)
        generic.check_inputs(constants)
        values = {name: accept(name, x, generic.declared[name])[0] for name, x in constants.items()}
        copies = {name: held_copy(value) for name, value in values.items()}
        numbers = {name: x for name, x in constants.items() if type(x) in (int, float)}
        return Program(generic.but(bound=generic.bound | copies | numbers))

    def with_rules(self, *rules: Rule) -> Program:
        """The program with some rules in Python, which it then knows by their names."""
        for rule in rules:
            if not isinstance(rule, Rule):
                raise InputError(f"{rule!r} is not a rule", hint="Make one with `lift.rules.rule`.")
        own = self._generic.rules.own | {rule.name: rule for rule in rules}
        return Program(self._generic.but(rules=Catalogue(own)))

    @guarded
    def stream(self, /, **state: Any) -> Stream:
        """Step it through time. These inputs are state: its first results are their next values.

        The options are those of `compile`, and `probes`.
        """
        options = self._generic.take_options((), state, "host", "vary", "probes")
        state = renamed(state, self._generic.aliases)
        self._generic.check_inputs(state)
        return Stream(self._generic, state, options)

    @guarded
    def rewrite(
        self, rule: str, /, *, at: int | None = None, loop: str | None = None, **parameters: Any
    ) -> Program:
        """Apply a rule: where it first applies, or at its `at`-th match, or at the named loop."""
        start = Derivation(self._generic.entry().function, self._generic.rules)
        function = start.apply(rule, Site(None, loop, at), parameters).function
        return Program(self._generic.rewritten(function))

    @cached_property
    @guarded
    def _digest(self) -> Hashable:
        return self._known_digest or self._generic.digest()

    @cached_property
    @guarded
    def _interface(self) -> object:
        """All but the term that tells programs apart: inputs, requirements, constants, probes."""
        generic, requirements = self._generic, set()
        with suppress(ProgramError):
            requirements = {str(each.condition) for each in generic.entry().function.requirements}
        inputs = [(name, str(type)) for name, type in generic.declared.items()]
        constants = {name: map_leaves(_contents, x) for name, x in generic.bound.items()}
        return inputs, requirements, constants, uses_probe(generic.definition) and self._shown()[0]

    def __eq__(self, other: object) -> bool:
        """Whether the two have the same inputs and the same term, however that is spelt."""
        if not isinstance(other, Program):
            return NotImplemented
        return self._digest == other._digest and self._interface == other._interface

    def __hash__(self) -> int:
        return hash(self._digest)

    @guarded
    def __str__(self) -> str:
        generic = self._generic
        text = generic.text or str(generic.entry().function)
        # A function has no probes, so only the defs as they were written can keep them.
        return (uses_probe(generic.definition) and excerpt(generic.definition, text)) or text

    def __repr__(self) -> str:
        return f"<Program {self._generic.definition.name}({', '.join(self.inputs)})>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self._shown()[0].rstrip("\n"))

    @guarded
    def _repr_html_(self) -> str:
        from lift.display.documents import program_card

        return program_card(*self._shown())

    @guarded
    def _shown(self) -> tuple[str, Function | None]:
        """Its text and function; or only its source, if its types depend on those of its inputs."""
        generic = self._generic
        bound = f"// bound: {', '.join(generic.bound)}\n" if generic.bound else ""
        try:
            return bound + str(self), generic.entry().function
        except ProgramError:
            return bound + generic.definition.tree.span.text, None

    def __reduce__(self) -> tuple[Any, ...]:
        """A program goes to another process as its source and its bound inputs."""
        if self._generic.aliases or self._generic.rules.own:
            return Program, (self._generic,)
        return _restore, (str(self), self._generic.bound)

    def __deepcopy__(self, memo: object) -> Program:
        return self


class Compiled:
    """Call it with inputs of the shapes that it was compiled for, from any thread."""

    def __init__(self, program: Program, caller: Caller) -> None:
        self._generic, self._caller = generic_of(program), caller
        self._compilation = caller.compilation
        self.target: str = self._compilation.target.name

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._caller(args, named)

    @property
    def source(self) -> str:
        return self._compilation.code.source

    @property
    @guarded
    @logged
    def derivation(self) -> list[Step[Program]]:
        generic = self._generic
        return steps_of(self._compilation.derivation, lambda f: Program(generic.rewritten(f)))

    @property
    def plan(self) -> str:
        """The derivation as JSON, which `lift.strategies.replay` repeats."""
        return self._compilation.summary.plan

    @property
    def stats(self) -> Stats:
        return self._compilation.built.stats

    def __repr__(self) -> str:
        return f"<Compiled {self._title}>"

    @guarded
    def _repr_html_(self) -> str:
        from lift.display.documents import compiled_card

        is_stream = not isinstance(self._compilation.code, KernelCode)
        return compiled_card(self._title, self._compilation.derivation, self.source, is_stream)

    @property
    def _title(self) -> str:
        inputs = ", ".join(f"{name}: {type}" for name, type in self._caller.types.items())
        name = self._compilation.start.function.name
        return f"{name}({inputs}): {self._caller.result} for {self.target}"


def generic_of(program: Program) -> GenericProgram:
    """How Lift's other packages get from a user's program to the driver."""
    return program._generic


def forget_compilations(program: Program) -> None:
    """So that the next call finds a newly tuned plan."""
    program._dispatcher.callers.clear()


def _contents(value: Any) -> Hashable:
    array = np.asarray(value)
    return array.shape, array.dtype, sha256(array.tobytes()).digest()


def _restore(text: str, bound: Mapping[str, Value]) -> Program:
    return parse(text).bind(**bound)


@guarded
def load(path: str | os.PathLike[str], entry: str | None = None) -> Program:
    """The program in a `.lift` file: its last def, or the one that is named."""
    return program_of(load_file(as_path(path, "load")), entry)


@guarded
def parse(text: str, entry: str | None = None) -> Program:
    """The program in some source text. Its imports are relative to the working directory."""
    if not isinstance(text, str):
        raise InputError(f"parse needs text, not {type(text).__name__}")
    return program_of(load_text(text), entry)


def program_of(module: Module, entry: str | None) -> Program:
    return Program(GenericProgram(module.entry(entry), Catalogue(rules_of(module))))
