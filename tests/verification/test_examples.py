"""The programs that ship for the rules in Python."""

import re
from contextlib import suppress
from dataclasses import replace

import pytest

import accelerators.rules
import lift
from lift.ir.patterns import REVERSE
from lift.ir.primitives import is_call
from lift.rewrites.catalogue import Catalogue, rules_in, rules_of
from lift.rewrites.rule import rule
from lift.syntax.modules import load_text
from lift.verification import verify
from lift.verification.examples import program_of, rewritten, schema_of
from lift.verification.instances import Instances
from lift.verification.schemas import schemas_of
from lift.verification.search import search

RULES = {name: each for name, each in Catalogue().items() if not each.text}


@pytest.mark.parametrize("name", RULES)
def test_each_example_applies_and_open_sizes_break_no_rule(name):
    examples = [*RULES[name].prove, *RULES[name].test]
    assert examples
    for example in examples:
        fixed = program_of(example.program, example.types[0], {"N": 10, "M": 3, "K": 4})
        assert rewritten(RULES[name], example, fixed, exact=False).body is not fixed.body
        with suppress(lift.LiftError):
            schema_of(RULES[name], example)


# A rule that converts numbers changes the result, and says by how much.
SHOWN = [*RULES.values(), *(r for r in rules_in(accelerators.rules).values() if r.converts is None)]


@pytest.mark.parametrize(
    "python",
    [*SHOWN[::3], *(pytest.param(x, marks=pytest.mark.slow) for x in SHOWN[1::3] + SHOWN[2::3])],
    ids=lambda each: f"{each.level}-{each.name}",
)
def test_the_equation_that_a_rule_in_python_shows_is_true(python):
    text = python.equation.replace("#,", "Add,").replace("#", "+").replace("zero", "0")
    parameters = ", ".join(each for each in python.parameters if re.search(rf"\b{each}\b", text))
    source = f"def DoubleBuffer(x) = x\ninexact rule shown({parameters}) = {text}"
    shown = rules_of(load_text(source))["shown"]
    for schema in schemas_of(shown.text):
        # Some of these left sides can't match, so both sides run as written, like a scale model's.
        findings = search(Instances(shown, [replace(schema, scale={0: 0})]), 60)
        assert not findings.failure, str(findings.failure.counterexample())
        assert findings.cases >= 5, findings.refusals


def test_a_rule_with_no_examples_does_not_pass():
    verdict = verify(replace(RULES["pack"], name="new", prove=(), test=()))
    assert not verdict.passed
    assert "no example programs" in verdict.reason


@pytest.mark.parametrize("program", ["xs >> Reverse", "def f(row: [N]T) = Reverse(row)"])
def test_a_rule_is_tested_on_its_own_examples_and_joins_no_catalogue(program):
    @rule("drop-reverse", "user", lambda term: is_call(term, REVERSE), test=[program])
    def drop_reverse(term, context):
        return term.args[0]

    assert verify(drop_reverse).status == "refuted"
    assert "drop-reverse" not in Catalogue()
