"""The combinators that build strategies from rules."""

from __future__ import annotations

from typing import Any

import pytest
from rewriting import assert_keeps_the_meaning, body_of, derivation_of

import lift
from lift.ir.errors import LiftError, RewriteError
from lift.strategies import Strategy, apply, attempt, default, none, normalise, repeat, top_down

MAPS = "def f(xs: [8]Int) = xs >> Reverse >> Reverse >> Map(Abs) >> Map(BitNot) >> Map(PopCount)"
STAGES = """def f(xs: [8]Int) =
  let a = Generate(8, i => xs[i] + 1) in
  let b = Generate(8, i => Generate(2, j => a[i] * j)) in
  (a, b)"""


def rules(strategy: Strategy, source: str = MAPS) -> list[str]:
    derivation = strategy(derivation_of(source))
    if derivation.steps:
        assert_keeps_the_meaning(derivation)
    return [step.rule for step in derivation.steps]


def test_none_changes_nothing() -> None:
    start = derivation_of(MAPS)
    assert none(start) is start


def test_a_sequence_runs_in_order_and_refuses_if_a_part_does() -> None:
    assert rules(apply("reverse-reverse") >> apply("map-fusion")) == [
        "reverse-reverse",
        "map-fusion",
    ]
    with pytest.raises(RewriteError, match="reverse-reverse doesn't apply"):
        rules(apply("reverse-reverse") >> apply("reverse-reverse"))


def test_a_choice_takes_the_first_that_succeeds() -> None:
    assert rules(apply("map-fusion") | apply("reverse-reverse")) == ["map-fusion"]
    assert rules(apply("sum") | apply("reverse-reverse")) == ["reverse-reverse"]
    with pytest.raises(RewriteError, match="dot doesn't apply"):
        rules(apply("sum") | apply("dot"))


def test_a_refusal_undoes_the_steps_before_it() -> None:
    halfway = apply("map-fusion") >> apply("sum")
    assert rules(halfway | apply("reverse-reverse")) == ["reverse-reverse"]
    assert rules(attempt(halfway)) == []


def test_repeat_runs_until_a_refusal_or_no_change() -> None:
    assert rules(repeat(apply("map-fusion"))) == ["map-fusion"] * 2
    assert rules(repeat(attempt(apply("map-fusion")))) == ["map-fusion"] * 2
    assert rules(repeat(apply("sum"))) == []


def test_repeat_stops_at_a_rule_that_gives_the_same_program() -> None:
    assert rules(repeat(apply("index-form"))) == ["index-form"]


def test_a_repeat_that_never_ends_is_an_error_that_attempt_does_not_hide() -> None:
    with pytest.raises(LiftError, match="repeat doesn't end: zip-swap"):
        rules(
            attempt(repeat(apply("zip-swap"))), "def f(a: [2]Int, b: [2]Int) = Map(Sub, Zip(a, b))"
        )


def test_top_down_prefers_the_outer_place_and_then_the_earlier_rule() -> None:
    assert rules(top_down("reverse-reverse", "map-fusion")) == ["map-fusion"]
    assert rules(top_down("to-local", "map-fusion")) == ["to-local"]
    with pytest.raises(RewriteError, match="none of sum, dot applies"):
        rules(top_down("sum", "dot"))


def test_normalise_leaves_no_match() -> None:
    derivation = normalise("reverse-reverse", "map-fusion")(derivation_of(MAPS))
    assert body_of(derivation.function) == "xs >> Map(x => PopCount(BitNot(Abs(x))))"


@pytest.mark.parametrize(
    ("strategy", "reason"),
    [
        (attempt(apply("map-fuson")), "map-fusion"),
        (normalise("map-fuson"), "map-fusion"),
        (attempt(apply("split-join", size=2)), "has no parameter size"),
        (normalise("split-join"), "needs a value for n"),
    ],
)
def test_a_mistake_is_not_taken_for_a_refusal(strategy: Strategy, reason: str) -> None:
    with pytest.raises(LiftError, match=reason):
        rules(strategy)


@pytest.mark.parametrize(
    ("site", "unrolled"),
    [
        ({}, "let a = GenerateUnroll"),
        ({"stage": "b"}, "let b = GenerateUnroll"),
        ({"loop": "i", "at": 1}, "let b = GenerateUnroll"),
        ({"loop": "j"}, "GenerateUnroll(2"),
        ({"stage": "b", "at": 1}, "GenerateUnroll(2"),
    ],
)
def test_a_site_narrows_the_choice(site: dict[str, Any], unrolled: str) -> None:
    assert unrolled in body_of(apply("unroll", **site)(derivation_of(STAGES)).function)


@pytest.mark.parametrize(
    ("site", "reason"),
    [({"stage": "c"}, "no stage called c"), ({"stage": "a", "loop": "j"}, "at stage a, loop j")],
)
def test_a_site_that_is_not_there_is_refused(site: dict[str, Any], reason: str) -> None:
    with pytest.raises(RewriteError, match=reason):
        rules(apply("unroll", **site), STAGES)


def test_the_default_goes_on_from_a_users_strategy() -> None:
    xs, strategy = list(range(-4, 4)), normalise("map-fusion") >> default()
    compiled = lift.parse(MAPS).compile(xs, target="c", strategy=strategy)
    assert [step.rule for step in compiled.derivation[:3]] == [*["map-fusion"] * 2, "index-form"]
    assert compiled(xs).tolist() == lift.parse(MAPS).interpret(xs).tolist()


@pytest.mark.parametrize("strategy", ["fast", ["map-fusion"], apply])
def test_what_is_not_a_strategy_is_an_error(strategy: Any) -> None:
    with pytest.raises(LiftError, match="is not a strategy"):
        lift.parse(MAPS).compile(list(range(8)), target="c", strategy=strategy)
