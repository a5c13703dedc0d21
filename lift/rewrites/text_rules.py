"""Rules that are written in the language: match the left side, check, and elaborate the right."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from lift.ir.errors import ProgramError, RewriteError, Span
from lift.ir.laws import is_associative, is_commutative
from lift.ir.memo import cached_property
from lift.ir.patterns import REDUCE
from lift.ir.prover import Condition, Junction, compare
from lift.ir.sizes import Size
from lift.ir.terms import Idx, Lam, Requirement, Term, instantiate
from lift.ir.types import shape_of
from lift.rewrites.hazards import newly_exposed
from lift.rewrites.matching import PIPED, Pattern, compile_pattern, is_number
from lift.rewrites.rule import REQUIRED, Context, Rule
from lift.syntax import tree
from lift.syntax.elaborate import Elaborator, Env, top
from lift.syntax.modules import Module, Scope
from lift.syntax.values import Closure, Numeral, Value

_LAWS = {"Associative": is_associative, "Commutative": is_commutative}


def rules_of(module: Module, level: str = "user") -> dict[str, Rule]:
    rules = {}
    for definition, scope in module.rules:
        text = TextRule(definition, scope)
        parameters = dict.fromkeys(definition.parameters, REQUIRED)
        equation = definition.span.text.split("=", 1)[1].strip()
        rules[definition.name] = Rule(
            definition.name,
            level,
            _comment_above(definition.span),
            "\n".join(line.strip() for line in equation.splitlines()),
            text.matches,
            text.rewrite,
            parameters,
            definition.inexact,
            text=text,
            conditions=text.conditions,
        )
    return rules


def _comment_above(span: Span) -> str:
    lines = span.source.text[: span.start].splitlines()
    comment: list[str] = []
    while lines and lines[-1].lstrip().startswith("//"):
        comment.insert(0, lines.pop().strip()[2:].strip())
    return " ".join(comment)


class TextRule:
    def __init__(self, definition: tree.RuleDef, scope: Scope) -> None:
        self.definition = definition
        self.scope = scope

    def __reduce__(self) -> tuple[Any, ...]:
        return TextRule, (self.definition, self.scope)

    @cached_property
    def pattern(self) -> Pattern:
        return compile_pattern(self.definition, self.scope)

    @cached_property
    def clauses(self) -> list[tuple[str, tree.Node]]:
        """The parts of its `where`: a law and its operator, or "" and a condition on sizes."""
        pending = [self.definition.condition] if self.definition.condition else []
        clauses = []
        while pending:
            node = pending.pop(0)
            law = node.parts[0].span.text if isinstance(node, tree.Apply) else ""
            if isinstance(node, tree.Chain) and node.operators[0] == "&&":
                pending += node.parts
            else:
                clauses.append((law, node.parts[-1]) if law in _LAWS else ("", node))
        return clauses

    def matches(self, term: Term) -> bool:
        return not isinstance(term, Lam) and any(True for _ in self.pattern.matches(term))

    def rewrite(self, term: Term, context: Context, /, **parameters: Any) -> Term:
        for name, value in parameters.items():
            if not (type(value) is int or (isinstance(value, float) and not math.isnan(value))):
                raise RewriteError(f"{name} must be a number, not {value!r}")
        refusal: RewriteError | ProgramError = RewriteError("the parameters don't match the term")
        for holes in self.pattern.matches(term):
            if all(_agrees(holes.get(name), value) for name, value in parameters.items()):
                try:
                    return self._instantiate(term, context, holes, parameters)
                except (RewriteError, ProgramError) as error:
                    refusal = error
        raise refusal

    def conditions(self, term: Term, unknowns: Mapping[str, Size]) -> Iterator[Condition]:
        """Those of `where`, and those of the patterns on the right, such as Split's."""
        for holes in self.pattern.matches(term):
            elaborator = Elaborator()
            env = self._env(elaborator, holes, {k: Idx(value) for k, value in unknowns.items()})
            found = {name: holes.get(name) for name in unknowns}
            parts: list[Condition] = [
                compare(unknowns[k], "==", x.size) for k, x in found.items() if isinstance(x, Idx)
            ]
            # A parameter that is no size stops this early, and applying the rule checks the rest.
            try:
                with suppress(ProgramError):
                    stated = self._conditions(elaborator, env, holes, term, exact=False)
                    parts += [requirement.condition for requirement in stated]
                    self._right(elaborator, env, holes)
            except RewriteError:
                continue
            parts += [requirement.condition for requirement in elaborator.requirements.values()]
            yield Junction("&&", tuple(parts))

    def _env(
        self, elaborator: Elaborator, holes: Mapping[str, Term], parameters: Mapping[str, Value]
    ) -> Env:
        values: dict[str, Value] = {
            name: _as_function(elaborator, name, value) if isinstance(value, Lam) else value
            for name, value in holes.items()
        }
        return top(self.scope, {**values, **parameters})

    def _right(self, elaborator: Elaborator, env: Env, holes: Mapping[str, Term]) -> Term:
        def build() -> Value:
            value = elaborator.evaluate(self.definition.right, env)
            piped = [holes[PIPED]] if PIPED in holes else []
            return elaborator.apply(value, [*piped], None, insist=True) if piped else value

        return elaborator.data(elaborator.block(build))

    def _instantiate(
        self, term: Term, context: Context, holes: Mapping[str, Term], numbers: Mapping[str, Any]
    ) -> Term:
        elaborator = Elaborator()
        numerals = {k: Numeral(Decimal(v), isinstance(v, float), None) for k, v in numbers.items()}
        env = self._env(elaborator, holes, numerals)
        stated = list(self._conditions(elaborator, env, holes, term, context.exact))
        for requirement in stated:
            elaborator.require(f"it needs {requirement.reason}", requirement.condition)
        elaborator.requirements.clear()
        result = self._right(elaborator, env, holes)
        for requirement in elaborator.requirements.values():
            context.require(requirement)
        elaborator.expect(f"its right side must be {term.type}, as its left is", result, term.type)
        for requirement in (*stated, *elaborator.requirements.values()):
            context.require(replace(requirement, stated=True))
        new = elaborator.settled(result).body
        if exposed := newly_exposed(term, new):
            raise RewriteError(f"it would evaluate {exposed.text} where the program may not")
        return new

    def _conditions(
        self, elaborator: Elaborator, env: Env, holes: Mapping[str, Term], term: Term, exact: bool
    ) -> Iterator[Requirement]:
        """Check the laws that the rule asks for, and give its conditions on sizes."""
        for law, node in self.clauses:
            if not law:
                yield Requirement(elaborator.condition(node, env), node.span.text, node.span)
                continue
            op = holes.get(node.span.text)
            if not isinstance(op, Lam):
                function, type = elaborator.evaluate(node, env), shape_of(term.type)[1]
                op = elaborator.settled(elaborator.function(REDUCE, function, [type] * 2)).body
            if not (isinstance(op, Lam) and _LAWS[law](op, exact)):
                rounding = ", with its rounding" * exact
                raise RewriteError(f"{op} is not proved {law.lower()}{rounding}")


def _agrees(matched: Term | None, given: float) -> bool:
    """Whether a parameter has the value that the left side found for it, if it found one."""
    return matched is None or is_number(matched, Decimal(given))


def _as_function(elaborator: Elaborator, name: str, function: Lam) -> Closure:
    def run(args: list[Value], span: Span | None) -> Value:
        terms: list[Term] = []
        for param, arg in zip(function.params, args, strict=True):
            if param.extent is not None:
                terms.append(Idx(elaborator.size(arg, of_indices=True)))
                continue
            terms.append(
                elaborator.data(elaborator.share(elaborator.data(arg), param.fields or param.name))
            )
            elaborator.expect(f"{name} takes {param.type}", terms[-1], param.type)
        return instantiate(function, *terms)

    return Closure(name, tuple(param.fields or param.name for param in function.params), run, None)
