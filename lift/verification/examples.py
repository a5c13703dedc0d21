"""The programs on which a rule in Python is verified, from `rewrites/rules/examples.toml`."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle, product
from pathlib import Path
from random import Random
from typing import Any

from lift.ir.primitives import Typing
from lift.ir.prover import Condition, compare, decide
from lift.ir.terms import Call, Function, Requirement, Term, walk
from lift.ir.types import Type
from lift.rewrites import rules
from lift.rewrites.catalogue import Catalogue
from lift.rewrites.derivation import Derivation, Site
from lift.rewrites.rule import Rule
from lift.syntax.entry import open_entry
from lift.syntax.modules import load_text
from lift.verification.sampling import draw_size
from lift.verification.schemas import Schema, lengths_of
from lift.verification.search import Case
from lift.verification.trials import Trial, applied

_SIZES = ("N", "M", "K")
_TYPES = ("Int", "Float32")
_MAX_ELEMENTS = 600


@cache
def shipped() -> dict[str, Any]:
    return tomllib.loads(Path(rules.__file__).with_name("examples.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Example:
    body: str
    is_generic: bool
    """Whether it stands for all programs of its shape, and is to be proved."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    site: Site = field(default_factory=Site)
    first: Sequence[Mapping[str, Any]] = ()
    """Steps to take before the rule's own."""
    types: Sequence[str] = _TYPES

    def used(self, table: str) -> dict[str, str]:
        """Those of the shipped inputs, or of the unknown functions, that it names."""
        words = re.findall(r"\w+", self.body)
        return {name: text for name, text in shipped()[table].items() if name in words}

    def program(self, type: str, sizes: Mapping[str, int] | None = None) -> Function:
        """The example for a scalar type, with its sizes open unless they are given."""
        inputs = ", ".join(f"{name}: {text}" for name, text in self.used("inputs").items())
        units = ((name, *text.split(" => ", 1)) for name, text in self.used("unknown").items())
        lines = [
            *(f"def {name} = {value}" for name, value in (sizes or {}).items()),
            *(f"def {name}{params} = Unit({body})" for name, params, body in units),
            f"def example({inputs}) = {self.body}",
        ]
        module = load_text(re.sub(r"\bT\b", type, "\n".join(lines)), "<example>")
        return open_entry(module.entry()).function

    def rewritten(self, rule: Rule, program: Function, exact: bool) -> Function:
        derivation = Derivation(program, Catalogue({rule.name: rule}), exact=exact)
        for step in self.first:
            site = Site(step.get("stage"), step.get("loop"))
            derivation = derivation.apply(step["rule"], site, step.get("parameters", {}))
        return derivation.apply(rule.name, self.site, self.parameters).function

    def schema(self, rule: Rule) -> Schema:
        before = self.program(self.types[-1])
        after = self.rewritten(rule, before, exact=False)
        given = tuple(each.condition for each in after.requirements)
        return Schema(before.body, after.body, before.params, given, _needs(before, after))


def examples_of(name: str) -> list[Example]:
    """One for each program of a rule, with each choice of its parameters."""
    examples = []
    for entry in shipped()["rules"].get(name, ()):
        options = entry.get("parameters", {})
        programs = [
            (body, key == "prove") for key in ("prove", "test") for body in entry.get(key, ())
        ]
        for (body, is_generic), values in product(programs, product(*options.values())):
            examples.append(
                Example(
                    " ".join(body.split()),
                    is_generic,
                    dict(zip(options, values, strict=True)),
                    Site(loop=entry.get("loop")),
                    entry.get("first", ()),
                    entry.get("types", _TYPES),
                )
            )
    return examples


def unknown_units(schema: Schema) -> set[object]:
    calls = (node for node in walk(schema.left) if isinstance(node, Call))
    return {call.op.key for call in calls if call.op.unit and call.op.name in shipped()["unknown"]}


class _Needs(Typing):
    """A rule in Python builds terms unchecked, so a proof has to ask their type rules."""

    def __init__(self) -> None:
        self.found: dict[Condition, Requirement] = {}

    def require(self, need: str, condition: Condition) -> None:
        self.found[condition] = Requirement(condition, need)

    def same(self, need: str, a: Term, b: Term, types: tuple[Type, Type] | None = None) -> None:
        first, second = map(lengths_of, types or (a.type, b.type))
        self.require(need, compare(len(first), "==", len(second)))
        for m, n in zip(first, second, strict=False):
            self.require(need, compare(m, "==", n))

    def same_length(self, a: Term, b: Term) -> None:
        self.require("one length", compare(self.array(a).length, "==", self.array(b).length))


def _needs(before: Function, after: Function) -> tuple[Requirement, ...]:
    needs = _Needs()
    for node in walk(after.body):
        if isinstance(node, Call):
            needs.same("its type", node, node, (node.op.result(needs, *node.args), node.type))
    needs.same("one type", before.body, after.body)
    return tuple(each for each in needs.found.values() if decide(each.condition) is not True)


class Examples:
    """A rule's examples, as something to test."""

    numbers: Sequence[float] = ()

    def __init__(self, rule: Rule, examples: Sequence[Example]) -> None:
        self._rule, self._examples = rule, examples
        self._turns = cycle(range(len(examples)))

    def draw(self, random: Random, progress: float) -> Case | None:
        # Loops of a few iterations are too short for most rules to cut.
        sizes = {name: draw_size(random, progress) for name in _SIZES}
        sizes["N"] += random.choice([0, 4, 8])
        if math.prod(max(n, 1) for n in sizes.values()) > _MAX_ELEMENTS:
            sizes |= {"M": 2, "K": 1}
        return Case(sizes, {"example": next(self._turns), "type": random.randrange(2)})

    def trial(self, case: Case) -> Trial:
        example = self._examples[case.picks["example"]]
        before = example.program(example.types[case.picks["type"] % len(example.types)], case.sizes)
        parameters = {name: str(value) for name, value in example.parameters.items()}
        trial = Trial(before, "", bindings=example.used("unknown") | parameters)
        return applied(
            trial, self._rule, lambda exact: example.rewritten(self._rule, before, exact)
        )
