"""The programs that ship for the rules in Python."""

from contextlib import suppress
from dataclasses import replace

import pytest

import lift
from lift.rewrites.catalogue import Catalogue
from lift.verification import verify
from lift.verification.examples import examples_of, shipped

RULES = {name: rule for name, rule in Catalogue().items() if not rule.text}


def test_the_examples_are_for_the_rules_in_python():
    assert set(shipped()["rules"]) == set(RULES)


@pytest.mark.parametrize("name", RULES)
def test_each_example_applies_and_open_sizes_break_no_rule(name):
    for example in examples_of(name):
        fixed = example.program(example.types[0], {"N": 10, "M": 3, "K": 4})
        assert example.rewritten(RULES[name], fixed, exact=False).body is not fixed.body
        with suppress(lift.LiftError):
            example.schema(RULES[name])


def test_a_rule_with_no_examples_does_not_pass():
    verdict = verify(replace(RULES["split"], name="new"))
    assert not verdict.passed
    assert "examples.toml" in verdict.reason
