"""The prover alone, with no tests behind it: it proves no wrong rule."""

import os
import re
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import pytest

from lift.ir import patterns as p
from lift.ir.errors import LiftError
from lift.rewrites.catalogue import Catalogue, rules_of
from lift.syntax.modules import load_file, load_text
from lift.verification import verify
from lift.verification.examples import schema_of, unknown_units
from lift.verification.instances import Instances
from lift.verification.proofs import objection
from lift.verification.schemas import schemas_of
from lift.verification.search import search

HERE = Path(__file__).parent
MOVES = rules_of(load_file(HERE / "moves.lift"))
SCALE = float(os.environ.get("LIFT_TEST_SCALE", "1"))


def rule_of(text):
    return rules_of(load_text(f"rule mine{text}"))["mine"]


def is_proved(rule):
    return not any(map(objection, schemas_of(rule.text)))


@pytest.mark.parametrize(
    "text",
    [
        " = x + 0 ~> x",
        " = x * 1 + y ~> y + x",
        " = x == x ~> True",
        " = a < b ~> !(a >= b)",
        " = Max(a, b) ~> Max(b, a)",
        " = Float32(Int(x)) ~> Float32(x)",
        " = Int(x) * 2 / 2 ~> Int(x)",
        " = Int64(Int(x) + 1) ~> Int64(Int(x)) + 1",
        " = UInt8(x) - 1 < UInt8(x) ~> True",
        " = Generate(n, i => f(i * 65536 * 65536 == 0)) ~> Generate(n, i => f(i == 0))",
        " = xs >> Take(0) ~> [xs[0]] >> Take(0)",
        " = xs >> Take(0) ~> xs >> Map(x => While(_ => True, y => y, x)) >> Take(0)",
        " = f(xs >> Take(n)) + f(xs >> Drop(m)) ~> f(xs >> Take(n)) + f(xs >> Take(n))",
        " = Fold(n, z, (a, i) => Fold(i, a, (b, k) => f(b, k))) ~> z",
        " = Fold(n, z, (a, i) => Fold(3 - i % 2, a, (b, _) => f(b))) ~> Iterate(3 * n, f, z)",
        " = xs >> Reduce((a, row) => row >> Reduce((b, x) => f(a, b, x), a), z)"
        " ~> xs >> Join >> Reduce((b, x) => f(b, b, x), z)",
    ],
)
def test_a_subtle_fault_is_not_proved(text):
    assert not is_proved(rule_of(text))


@pytest.mark.parametrize(
    "text",
    [
        " = Int(x) + 0 ~> Int(x)",
        " = Int(x) * 65536 * 65536 ~> 0",
        " = UInt8(x) + 255 ~> UInt8(x) - 1",
        " = a * b + c ~> c + b * a",
    ],
)
def test_arithmetic_is_proved_where_it_is_exact(text):
    assert verify(rule_of(text)).status == "proved"


VIEWS = {
    "Reverse": lambda a: a[::-1],
    "Transpose >> Transpose": lambda a: a,
    "Map(Reverse)": lambda a: a[:, ::-1],
    "Pad(1, 0, Clamp) >> Take(Length(xs))": lambda a: np.pad(a, [(1, 0), (0, 0)], "edge")[:-1],
    "Pad(1, 0, Wrap) >> Take(Length(xs))": lambda a: np.roll(a, 1, 0),
    "Pad(0, 1, Wrap) >> Drop(1)": lambda a: np.roll(a, -1, 0),
    "Pad(0, 1, Mirror) >> Drop(1)": lambda a: np.pad(a, [(0, 1), (0, 0)], "symmetric")[1:],
    "Pad(0, 1, Reflect) >> Drop(1)": lambda a: np.pad(a, [(0, 1), (0, 0)], "reflect")[1:],
    "Join >> Reverse >> Split(Length(xs[0]))": lambda a: a[::-1, ::-1],
    "Transpose >> Join >> Split(Length(xs[0]))": lambda a: a.T.reshape(a.shape),
    "Slide(1, 1) >> Join": lambda a: a,
}


def test_a_chain_of_views_is_proved_only_if_numpy_agrees():
    random, outcomes = Random(0), set()
    arrays = [np.arange(m * n).reshape(m, n) for m, n in product(range(1, 6), repeat=2)]

    def through(chain, array):
        for view in chain:
            array = VIEWS[view](array)
        return array

    chains = [chain for count in (1, 2, 3) for chain in product(VIEWS, repeat=count)]
    by_result = {}
    for chain in chains:
        # Chains that agree on a 2 x 2 array are the ones that might fool a prover.
        by_result.setdefault(through(chain, arrays[6]).tobytes(), []).append(chain)
    for _ in range(round(12 * SCALE)):
        left, right = random.sample(random.choice([*by_result.values()]) * 2, 2)
        text = f" = xs >> {' >> '.join(left)} ~> xs >> {' >> '.join(right)}"
        proved = is_proved(rule_of(f"{text} where Length(xs) > 0 && Length(xs[0]) > 0"))
        agree = all(np.array_equal(through(left, a), through(right, a)) for a in arrays)
        assert agree or not proved, text
        outcomes.add(proved)
    assert outcomes == {True, False}


SWAPS = [
    ["f", "g", "h"],
    ["xs", "ys"],
    ["x", "y", "a", "acc"],
    ["n", "m", "s", "l", "r", "size", "step", "1", "2"],
    ["Take", "Drop"],
    ["Reverse", "Transpose", "toLocal"],
    ["Clamp", "Mirror", "Reflect", "Wrap"],
    ["+", "-", "*", "/"],
    ["<", "<=", "==", ">"],
]


def mutant(rule, random):
    """A rule with one word of its right side or its condition changed, or a step left out."""
    left, right = rule.text.definition.span.text.rsplit("~>", 1)
    words = re.findall(r">> Reverse|>>|=>|[<=]=|\w+|\S", right)
    k = random.randrange(len(words))
    others = [new for group in SWAPS if words[k] in group for new in group if new != words[k]]
    words[k] = "" if words[k] == ">> Reverse" else random.choice(others)
    text = f"{left} ~> {' '.join(words)}".replace("& &", "&&")
    return rules_of(load_text(text))[rule.name]


def test_no_mutant_of_a_right_rule_is_both_proved_and_refuted():
    random, refuted = Random(0), 0
    rules = [*MOVES.values(), *(rule for rule in Catalogue().values() if rule.text)]
    while refuted < 15 * SCALE:
        try:
            rule = mutant(random.choice(rules), random)
            schemas = schemas_of(rule.text)
        except (LiftError, IndexError):
            continue
        if not schemas[0].error and search(Instances(rule, schemas), 30).failure:
            refuted += 1
            assert not is_proved(rule), rule.equation


LOOP_EQUATIONS = [
    *("split", "peel", "collapse", "interchange", "collapse-folds", "partial-fold"),
    *("split-accumulator", "fold-fission", "parallelise", "vectorise", "unroll"),
    *("map-global", "map-group", "map-local", "register-tile", "single-out"),
]


@pytest.mark.parametrize("name", LOOP_EQUATIONS)
def test_each_loop_equation_is_proved_for_all_sizes(name):
    assert is_proved(Catalogue()[name])


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("split", ">> Take(n)", ">> Reverse >> Take(n)"),
        ("split", "Min(outer * by + i, n - 1)", "outer * by + i"),
        ("split", "Min(by, n - outer * by)", "by"),
        ("split", " && Known(n % by == 0)", ""),
        ("peel", "first + rest", "rest"),
        ("collapse", "j / m, j % m", "j % n, j / n"),
        ("collapse-folds", "i / m, i % m", "i / m, 0"),
        ("interchange", "Transpose", "Transpose >> Reverse"),
        ("parallelise", "GeneratePar(n, f)", "GeneratePar(n, f) >> Reverse"),
        ("partial-fold", "zero, (a, k)", "z, (a, k)"),
        ("partial-fold", "zero, (a, k)", "acc, (a, k)"),
        ("partial-fold", "(n + by - 1) / by", "n / by"),
        ("split-accumulator", "k * ways + k_way", "k + k_way"),
        ("split-accumulator", "k * ways + k_way", "k * ways"),
        ("split-accumulator", "steps - steps % ways + k_rest", "k_rest"),
        ("split-accumulator", "Max(n, 0) in", "n in"),
        ("register-tile", "tile[i_end]", "z(i_end)"),
        ("register-tile", "acc[i]", "acc[0]"),
        ("register-tile", "FoldNest(l, y(i), (b, j) => h(b, i, j)))) >>", "y(i))) >>"),
        ("register-tile", "g(i, tile[i], F", "g(i, z(i), F"),
        ("fold-fission", "parts[k_part]", "parts[0]"),
    ],
)
def test_a_damaged_loop_equation_is_not_proved_and_is_refuted(name, right, wrong):
    text = Catalogue()[name].text.definition.span.text
    assert right in text
    rule = rules_of(load_text(text.replace(right, wrong)))[name]
    assert not is_proved(rule)
    assert verify(rule).status == "refuted"


@pytest.mark.parametrize(
    "text",
    [
        "Nest(n, i => xs) >> Map(Reverse) ~> Nest(n, i => Reverse(xs))",
        "Nest(n, i => Reverse(xs)) ~> Nest(n, i => xs) >> Map(Reverse)",
        "Nest(n, i => Reverse(xs)) ~> let t = Nest(n, i => xs) in"
        " Generate(Length(t), j => Reverse(t[j]))",
    ],
)
def test_a_rule_that_is_right_only_for_a_nest_of_one_loop_is_refuted(text):
    assert is_proved(rule_of(f" = {text.replace('Nest', 'Generate')}"))
    assert not is_proved(rule_of(f" = {text}"))
    assert verify(rule_of(f" = {text}")).status == "refuted"


def test_an_equation_does_not_hide_a_fault_in_the_next():
    hidden = """ = Reverse(xs) ~> Reverse(xs) where Known(Length(xs) % 4 == 0)
      | Reverse(xs) ~> if Length(xs) % 4 == 0 then xs else Reverse(xs)"""
    assert verify(rule_of(hidden)).status == "refuted"
    never = " = Reverse(Reverse(xs)) ~> xs | Generate(n, i => f(2 * i)) ~> Generate(n, i => f(i))"
    assert "equation 2 has no proof, and never applied" in str(verify(rule_of(never)))


def test_a_damaged_rule_in_python_is_not_proved_and_is_refuted():
    right = Catalogue()["distribute"]
    rule = replace(right, rewrite=lambda *args: p.REVERSE(right.rewrite(*args)))
    schemas = (schema_of(rule, example) for example in rule.prove)
    assert any(objection(schema, unknown_units(schema)) for schema in schemas)
    assert verify(rule).status == "refuted"
