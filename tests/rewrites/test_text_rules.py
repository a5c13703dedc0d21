"""Rules that users write in the language."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from backends import AVX2, SMALL_EXAMPLES, rules_of
from example_inputs import inputs_of
from rewriting import assert_keeps_the_meaning, assert_same, body_of, derivation_of

import lift
from lift.driver.targets import CTarget
from lift.ir.errors import InputError, LiftError, RewriteError
from lift.rewrites.catalogue import Catalogue
from lift.runtime.toolchain import c_toolchain
from lift.strategies import apply

DOCS = Path(__file__).parents[2] / "docs"
HEAD = "def main(xs: [12]Int, ys: [12]Int, A: [3][4]Int, fs: [12]Float32, c: Int) ="
FUSION = "xs >> Map(f) >> Map(g) ~> xs >> Map(f >> g)"
FISSION = "Map(x => g(f(x))) ~> Map(f) >> Map(g)"


def result(rule: str, body: str, **parameters: Any) -> str:
    """What a rule makes of a program, once it is seen to keep the meaning."""
    derivation = apply("mine", **parameters)(derivation_of(f"rule mine{rule}\n{HEAD} {body}"))
    assert_keeps_the_meaning(derivation)
    return body_of(derivation.function)


def refusal(rule: str, body: str, **parameters: Any) -> str:
    with pytest.raises(RewriteError) as caught:
        result(rule, body, **parameters)
    return str(caught.value)


# Spelling


@pytest.mark.parametrize(
    "rule",
    [
        FUSION,
        "Map(g, Map(f, xs)) ~> Map(x => g(f(x)), xs)",
        "Map(f) >> Map(g) ~> Map(f >> g)",
        "Map(p => f(p)) >> Map(q => q >> g) ~> Map(x => x >> f >> g)",
        "(zs => zs >> Map(f) >> Map(g)) ~> Map(f >> g)",
    ],
)
@pytest.mark.parametrize(
    "body",
    [
        "xs >> Reverse >> Map(Abs) >> Map(BitNot) >> Take(2)",
        "Take(2, Map(BitNot, Map(Abs, Reverse(xs))))",
        "xs >> (Reverse >> Map(a => Abs(a)) >> Map(b => b >> BitNot) >> Take(2))",
    ],
)
def test_piped_applied_and_point_free_forms_match(rule: str, body: str) -> None:
    outcome = re.sub(r"\b[a-z]\b", "x", result(f" = {rule}", body))
    assert outcome == "xs >> Reverse >> Map(x => BitNot(Abs(x))) >> Take(2)"


@pytest.mark.parametrize("left", ["a + b", "Add(a, b)", "ScalarAdd(a, b)", "b >> Add(a)"])
@pytest.mark.parametrize("body", ["c + xs[0]", "Add(c, xs[0])", "xs[0] >> ScalarAdd(c)"])
def test_operators_and_their_names_match(left: str, body: str) -> None:
    assert result(f" = {left} ~> b + a", body) == "xs[0] + c"


@pytest.mark.parametrize(
    "left", ["Reduce(Add, 0)", "Reduce(0, ScalarAdd)", "Reduce(0, (p, q) => p + q)"]
)
@pytest.mark.parametrize("fold", ["Reduce(Add, 0)", "Reduce(0, (total, x) => total + x)"])
@pytest.mark.parametrize("array", ["xs", "fs"])
def test_the_order_of_reduces_arguments_is_spelling(left: str, fold: str, array: str) -> None:
    assert result(f" = {left} ~> Sum", f"{array} >> {fold}") == f"{array} >> Sum"


@pytest.mark.parametrize("arguments", ["op, init", "init, op"])
def test_holes_stand_for_reduces_arguments_in_either_order(arguments: str) -> None:
    rule = f" = Map(f) >> Reduce({arguments}) ~> Reduce((a, x) => op(a, f(x)), init)"
    outcome = result(rule, "xs >> Map(Abs) >> Reduce(1, Sub)")
    assert outcome == "xs >> Reduce((a, x) => a - Abs(x), 1)"


@pytest.mark.parametrize("arguments", ["op, init", "init, op"])
def test_holes_that_are_only_passed_on_may_be_in_either_order(arguments: str) -> None:
    rule = f" = Reverse >> Reverse >> Reduce({arguments}) ~> Reduce({arguments})"
    assert result(rule, "xs >> Reverse >> Reverse >> Reduce(1, Sub)") == "xs >> Reduce(Sub, 1)"


def test_an_alias_matches() -> None:
    rule = " = MMul(A, B) ~> Transpose(MMMul(B, A))"
    assert result(rule, "MMMul(A, Take(2, A))") == "MMMul(A >> Take(2), A) >> Transpose"


def test_a_def_on_the_left_matches_its_body() -> None:
    source = f"def twice(x) = x + x\nrule mine = twice(y) ~> y * 2\n{HEAD} xs[1] + xs[1]"
    assert body_of(lift.parse(source).rewrite("mine")) == "xs[1] * 2"


def test_a_repeated_hole_matches_only_equal_expressions() -> None:
    rule = " = VVAdd(v, v) ~> v >> Map(x => 2 * x)"
    outcome = result(rule, "VVAdd(xs >> Map(a => a + c), xs >> Map(b => b + c))")
    assert outcome == "xs >> Map(a => a + c) >> Map(x => 2 * x)"
    assert "nothing matches" in refusal(rule, "VVAdd(xs >> Map(a => a + c), xs >> Map(b => b + 1))")


def test_a_repeated_function_matches_only_equal_functions() -> None:
    rule = " = Concat(xs >> Map(f), ys >> Map(f)) ~> Concat(xs, ys) >> Map(f)"
    outcome = result(rule, "Concat(xs >> Map(Abs), ys >> Map(y => Abs(y)))")
    assert outcome == "Concat(xs, ys) >> Map(Abs)"
    assert "nothing matches" in refusal(rule, "Concat(xs >> Map(Abs), ys >> Map(BitNot))")


def test_an_operator_matches_in_arithmetic_on_indices() -> None:
    rule = " = Generate(n, i => xs[n - 1 - i]) ~> Reverse(xs)"
    assert result(rule, "Generate(12, k => ys[11 - k])") == "ys >> Reverse"
    assert "nothing matches" in refusal(rule, "Generate(12, k => ys[k])")


# Holes and bound variables


def test_a_hole_cannot_use_a_variable_that_the_pattern_binds() -> None:
    rule = " = xs >> Map(x => x + k) ~> VVAdd(xs, xs >> Map(_ => k))"
    assert result(rule, "xs >> Map(a => a + Abs(c))") == "VVAdd(xs, xs >> Map(x => Abs(c)))"
    assert "nothing matches" in refusal(rule, "xs >> Map(a => a + Abs(a))")


def test_a_hole_can_use_a_variable_from_outside_the_pattern() -> None:
    rule = " = Map(x => x + k) ~> Map(x => k + x)"
    outcome = result(rule, "xs >> Map(a => ys >> Map(b => b + a))")
    assert outcome == "xs >> Map(a => ys >> Map(x => a + x))"


def test_an_applied_hole_matches_what_uses_the_variable() -> None:
    rule = " = Map(x => f(x) + g(x)) ~> Map(x => g(x) + f(x))"
    assert result(rule, "xs >> Map(a => a * a + Abs(a))") == "xs >> Map(x => Abs(x) + x * x)"


def test_an_applied_hole_can_use_only_its_arguments() -> None:
    rule = " = Zip(xs, ys) >> Map((x, y) => f(x)) ~> xs >> Map(f)"
    assert result(rule, "Zip(xs, ys) >> Map((a, b) => a * a)") == "xs >> Map(x => x * x)"
    assert "nothing matches" in refusal(rule, "Zip(xs, ys) >> Map((a, b) => a * b)")


def test_fission_needs_a_part_that_all_uses_go_through() -> None:
    outcome = result(f" = {FISSION}", "xs >> Map(a => Abs(a) * Abs(a))")
    assert outcome == "xs >> Map(Abs) >> Map(x => x * x)"
    assert "nothing matches" in refusal(f" = {FISSION}", "xs >> Map(a => Abs(a) + a)")


def test_fission_takes_no_read_out_of_its_branch() -> None:
    assert "nothing matches" in refusal(
        f" = {FISSION}", "xs >> Map(a => if c > 99 then ys[a] else 0)"
    )


@pytest.mark.parametrize("hazard", ["A[c]", "While(r => r[0] > 0, Map(x => x - 1), A[0])"])
def test_what_may_fail_leaves_only_a_loop_that_surely_runs(hazard: str) -> None:
    def program(n: int) -> lift.Program:
        return lift.parse(f"{HEAD} xs >> Take({n}) >> Map(x => {hazard} >> Map(y => x + y))")

    assert body_of(program(1).rewrite("map-interchange")).endswith("Transpose")
    with pytest.raises(RewriteError, match=f"it would evaluate {re.escape(hazard)}"):
        program(0).rewrite("map-interchange")


def test_what_may_fail_stays_in_its_branch() -> None:
    rule = " = (if t then a else b) ~> [b, a][Int(t)]"
    assert result(rule, "if c > 0 then xs[1] else 0") == "[0, xs[1]][Int(c > 0)]"
    assert "it would evaluate xs[c]" in refusal(rule, "if c > 99 then xs[c] else 0")


def test_an_inner_lambda_that_reuses_a_name_captures_nothing() -> None:
    body = "xs >> Map(x => ys >> Map(y => y - x) >> Map(x => xs >> Map(y => x * y) >> Sum))"
    assert result(f" = {FUSION}", body).count("Map") == 3


def test_the_right_sides_names_capture_nothing() -> None:
    rule = " = Map(x => x + k) ~> Map(c => k + c)"
    assert result(rule, "xs >> Map(a => a + c)") == "xs >> Map(c2 => c + c2)"


def test_a_programs_name_does_not_hide_a_built_in_from_a_rule() -> None:
    program = lift.parse("def main(Join: [4]Int) = Join >> Map(Abs)")
    assert program.rewrite("split-join", n=2).interpret([1, -2, 3, -4]).tolist() == [1, 2, 3, 4]


# Parameters and conditions

CHUNKS = (
    "(n) = xs >> Map(f) ~> xs >> Split(n) >> Map(Map(f)) >> Join where n > 1 && Length(xs) % n == 0"
)


def test_a_parameter_is_chosen_by_the_user() -> None:
    assert result(CHUNKS, "xs >> Map(Abs)", n=6) == "xs >> Split(6) >> Map(Map(Abs)) >> Join"
    with pytest.raises(LiftError, match="needs a value for n"):
        result(CHUNKS, "xs >> Map(Abs)")


def test_a_parameter_on_the_left_picks_the_match() -> None:
    rule, body = "(n) = Split(n) >> Join ~> (x => x)", "xs >> Split(2) >> Join >> Split(3) >> Join"
    assert result(rule, body, n=2) == "xs >> Split(3) >> Join"
    for n in (4, 2.5, float("inf")):
        assert "the parameters don't match" in refusal(rule, body, n=n)


def test_a_parameter_on_the_left_may_be_a_float() -> None:
    rule = "(k) = x * k ~> k * x"
    assert result(rule, "fs[0] * 0.5 + fs[1] * 2", k=0.5) == "0.5 * fs[0] + fs[1] * 2.0"


@pytest.mark.parametrize(("n", "condition"), [(1, "n > 1"), (5, "Length(xs) % n == 0")])
def test_a_refusal_names_the_condition_that_failed(n: int, condition: str) -> None:
    assert f"it needs {condition}" in refusal(CHUNKS, "xs >> Map(Abs)", n=n)


def test_a_condition_may_have_alternatives() -> None:
    rule = " = Reverse(xs) ~> xs where Length(xs) == 0 || Length(xs) == 1"
    assert result(rule, "xs >> Take(1) >> Reverse") == "xs >> Take(1)"
    assert "it needs" in refusal(rule, "xs >> Take(2) >> Reverse")


def test_a_condition_on_open_sizes_becomes_a_requirement() -> None:
    source = "rule mine = Reverse(xs) ~> xs where Length(xs) < 2\ndef f(v: [N]Int) = Reverse(v)"
    program = lift.parse(source).rewrite("mine")
    assert body_of(program) == "Require(N < 2, v)"
    assert program.interpret([7]).tolist() == [7]
    with pytest.raises(InputError, match="N < 2"):
        program.interpret([7, 8])


def test_a_condition_that_contradicts_the_program_is_refused() -> None:
    source = "def f(v: [N]Int) = Require(N % 2 == 1, v >> Map(Abs))"
    with pytest.raises(RewriteError, match="N % 2 == 0 doesn't hold"):
        lift.parse(source).rewrite("split-join", n=2)


def test_a_condition_on_data_is_refused() -> None:
    assert "depends on data" in refusal(" = Abs(x) ~> x where x > 0", "Abs(xs[0])")


@pytest.mark.parametrize(
    ("op", "associative", "commutative"),
    [
        ("Add", True, True),
        ("Sub", False, False),
        ("(a, b) => if a < b then b else a", True, True),
        ("(a, b) => if a == 0 then b else a", True, False),
        ("(a, b) => a * a + b * b", False, True),
        ("(a, b) => a + b + c", True, True),
    ],
)
def test_laws_must_be_proved(op: str, associative: bool, commutative: bool) -> None:
    for law, holds in (("Associative", associative), ("Commutative", commutative)):
        rule, body = (
            f" = Reduce(op, z) ~> toGlobal >> Reduce(op, z) where {law}(op)",
            f"Reduce({op}, 1, xs)",
        )
        if holds:
            assert "toGlobal" in result(rule, body)
        else:
            assert f"not proved {law.lower()}" in refusal(rule, body)


def test_an_exact_compilation_never_uses_an_inexact_rule() -> None:
    program = lift.parse("inexact rule third = x / 3 ~> x * (1 / 3)\ndef f(x: Float32) = x / 3")
    assert "*" in body_of(program.rewrite("third"))
    assert program.compile(6.0, target="c", strategy=apply("third"))(6.0) == pytest.approx(2)
    with pytest.raises(RewriteError, match="changes rounding"):
        program.compile(6.0, target="c", strategy=apply("third"), exact=True)


# Rules on loops

STRIPS = re.search(
    r"```text\nrule strips(.*?)```", (DOCS / "rules.md").read_text("utf-8"), re.DOTALL
)[1]
ROWS = "Generate(12, row => xs[row] * row)"
CUBE = "Generate(2, p => GenerateUnroll(3, q => Generate(4, r => A[q][r] * p)))"


def loops_in(text: str) -> list[str]:
    return re.findall(r"(\w+)\)? =>", text)


def test_the_first_equation_whose_conditions_hold_is_applied() -> None:
    assert "Take" not in result(STRIPS, ROWS, by=4)
    assert result(STRIPS, ROWS, by=5).endswith("Join >> Take(12)")
    assert "it needs by > 0" in refusal(STRIPS, ROWS, by=-1)


def test_a_known_condition_never_becomes_a_requirement() -> None:
    source = f"rule mine{STRIPS} def f(v: [N]Int) = Generate(N, i => v[i] + i)"
    program = lift.parse(source).rewrite("mine", by=4)
    assert "Require" not in str(program)
    assert program.interpret([5, 5, 5, 5, 5]).tolist() == [5, 6, 7, 8, 9]


def test_loops_are_named_after_those_that_were_matched() -> None:
    assert loops_in(result(STRIPS, ROWS, by=4)) == ["row_outer", "row"]
    assert loops_in(result(STRIPS, ROWS, by=4, outer="block")) == ["block", "row"]
    assert "outer must be a name" in refusal(STRIPS, ROWS, by=4, outer=3)
    halves = """ = Generate(n, i => f(i))
      ~> Concat(Generate(n / 2, i => f(i)), Generate(n - n / 2, i_late => f(n / 2 + i_late)))"""
    outcome = result(halves, "Generate(3, row => Fold(4, 0, (a, k) => a + A[row][k]))")
    assert loops_in(outcome) == ["row", "k", "row_late", "k2"]


def test_an_accumulator_keeps_the_names_of_its_parts() -> None:
    body = "Fold(12, (0, 1), ((total, count), k) => (total + xs[k], count + 1))"
    same = " = Fold(n, z, (a, k) => f(a, k)) ~> FoldUnroll(n, z, (a, k) => f(a, k))"
    assert "((total, count), k) =>" in result(same, body)
    assert "((total, count), k) =>" in body_of(lift.parse(f"{HEAD} {body}").rewrite("split", by=4))


def test_a_loop_keeps_its_kind_and_a_swap_sorts_a_nest() -> None:
    swap = """(order) = Loop(n, i => Loop(m, j => f(i, j)))
      ~> Loop(m, j => Loop(n, i => f(i, j))) >> Transpose where Sorts(order)"""
    assert result(swap, CUBE).startswith("GenerateUnroll(3, q => Generate(2, p =>")
    assert loops_in(result(swap, CUBE, order=["r", "q", "p"]))[:3] == ["r", "q", "p"]


@pytest.mark.parametrize("body", [ROWS, CUBE])
def test_a_nest_has_any_depth(body: str) -> None:
    copy = " = Nest(n, i => f(i)) ~> let t = Nest(n, i => f(i)) in Nest(n, i_copy => t[i_copy])"
    names = loops_in(body)
    assert loops_in(result(copy, body)) == [*names, *(f"{name}_copy" for name in names)]


@pytest.mark.parametrize("name", ["interchange", "collapse", "register-tile"])
def test_a_copy_of_a_built_in_equation_also_matches_through_a_layout(name: str) -> None:
    body = "Generate(3, p => Generate(4, q => Fold(2, c, (a, k) => a + A[p][q] * k)))"
    built_in, copied = (
        lift.parse(f"{own}\n{HEAD} {body}").rewrite("split", by=3, loop="q").rewrite(name, at=0)
        for own in ("", Catalogue()[name].text.definition.span.text)
    )
    assert body_of(copied) == body_of(built_in)


def test_a_nest_inside_one_with_the_same_index_captures_nothing() -> None:
    rule = """ = Nest(n, i => f(i))
      ~> Nest(n, i => let x = f(i) in Nest(n, j => Nest(n, i => x)[j])[i])"""
    assert loops_in(result(rule, "Generate(6, p => p)")) == ["p", "p_j", "p_i"]


def test_the_indices_of_a_nest_are_no_number() -> None:
    assert "not one size" in refusal(" = Nest(n, f) ~> Nest(n, i => f(i)) where Known(n > 0)", CUBE)
    assert refusal(" = Nest(n, i => f(i)) ~> Nest(n, i => f(i) + 0 * i)", CUBE)


def test_accumulates_finds_a_folds_operator() -> None:
    rule = """ = Fold(n, z, (a, k) => f(a, k)) ~> op(z, Fold(n, zero, (a, k) => op(a, g(k))))
      where Accumulates(f, op, zero, g)"""
    assert result(rule, "Fold(12, c, (a, k) => xs[k] * a)").startswith("c * Fold(12, 1,")
    assert "its step is not Add" in refusal(rule, "Fold(12, c, (a, k) => xs[k] - a)")


def test_a_rule_may_apply_itself_again_but_not_for_ever() -> None:
    rule = " = xs >> Reverse >> Reverse ~> Again(xs) | xs >> Reverse ~> xs >> Reverse"
    assert result(rule, f"xs{' >> Reverse' * 5}") == "xs >> Reverse"
    twice = rule.replace("Again(xs)", "Again(Again(xs))")
    assert result(twice, f"xs{' >> Reverse' * 3}") == "xs >> Reverse"
    assert "calls Again on xs, which" in refusal(rule.split("|")[0], "Reverse(Reverse(xs))")
    assert "256 deep" in refusal(" = Reverse(xs) ~> Again(Reverse(xs))", "Reverse(xs)")


@pytest.mark.slow
def test_most_steps_of_the_default_derivations_apply_an_equation() -> None:
    rules, target, steps = Catalogue(), CTarget(c_toolchain(), AVX2), []
    for path in SMALL_EXAMPLES:
        steps += rules_of(lift.load(path).compile(*inputs_of(path.stem, 30), target=target))
    assert sum(rules[name].text is not None for name in steps) >= 0.6 * len(steps)


# Faulty rules


@pytest.mark.parametrize(
    ("right", "reason"),
    [
        ("xs >> Take(1)", "right side must be [12]Int"),
        ("xs >> Map(Float32)", "right side must be [12]Int"),
        ("Sum(xs)", "right side must be [12]Int"),
        ("xs >> Join", "Join"),
        ("xs >> Map(Exp)", "Exp"),
        ("Reverse", "is a function"),
    ],
)
def test_an_ill_typed_right_side_is_refused(right: str, reason: str) -> None:
    assert reason in refusal(f" = Reverse(xs) ~> {right}", "Reverse(xs)")


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("Reverse(xs) ~> zs", "zs"),
        ("Revrse(xs) ~> xs", "Reverse"),
        ("Reverse(xs) ~> xs where Length(zs) > 0", "zs"),
        ("Reverse(xs) ~> xs where Length(xs)", "compares sizes"),
        ("Reverse(xs) ~> xs where Known(1 > 0, 2)", "Known takes one argument"),
        ("Reverse(xs) ~> xs where Sorts(xs)", "one of the rule's parameters"),
        ("Reverse(xs) ~> xs where Accumulates(xs)", "a step and three new names"),
        ("Reverse(xs) ~> xs where Length(xs) == 0 | Length(xs) == 1", "Expected `~>`"),
        ("Reverse(xs, xs) ~> xs", "takes 1 argument"),
    ],
)
def test_a_faulty_rule_is_an_error(rule: str, reason: str) -> None:
    with pytest.raises(LiftError, match=reason):
        lift.parse(f"rule mine = {rule}\n{HEAD} Reverse(xs)").rewrite("mine")


# Programs and places


@pytest.mark.parametrize(
    "head", ["def f(v: [6]Float32) =", "def f(v: [N]Float32) =", "def f(v) =", ""]
)
@pytest.mark.parametrize(
    ("rule", "parameters", "shows"),
    [
        ("map-fusion", {}, "Map(x => Abs(x) * 2"),
        ("split-join", {"n": 3}, "Split(3)"),
        ("map-reduce-fusion", {}, "Reduce((acc, x) =>"),
        ("partial-reduce", {"n": 2}, "Split(2)"),
        ("extract-initialiser", {}, "Reduce(Add, 0"),
        ("index-form", {}, "Fold("),
    ],
)
def test_typed_untyped_and_bare_programs_are_rewritten(
    head: str, rule: str, parameters: dict[str, Any], shows: str
) -> None:
    program = lift.parse(f"{head} v >> Map(Abs) >> Map(x => x * 2) >> Reduce(Add, 1)")
    rewritten = program.rewrite(rule, **parameters)
    assert shows in body_of(rewritten)
    for dtype in [np.float32] if ":" in head else [np.float32, np.float64, np.int16]:
        v = np.arange(-3, 3, dtype=dtype)
        assert_same(rewritten.interpret(v), program.interpret(v))


def test_rewriting_keeps_the_order_of_a_bare_programs_inputs() -> None:
    program = lift.parse("Zip(a, b) >> Map(Sub)").rewrite("zip-swap")
    assert program.inputs == ("a", "b")
    assert program.interpret([5, 6], [1, 3]).tolist() == [4, 3]


def test_at_counts_matches_from_the_outside() -> None:
    program = lift.parse(f"{HEAD} A >> Map(Map(Abs)) >> Map(Reverse)")
    assert [body_of(program.rewrite("to-local", at=at)) for at in range(3)] == [
        "A >> Map(Map(Abs)) >> Map(Reverse) >> toLocal",
        "A >> Map(Map(Abs)) >> toLocal >> Map(Reverse)",
        "A >> Map(Map(Abs) >> toLocal) >> Map(Reverse)",
    ]
    for at in (3, -1):
        with pytest.raises(RewriteError, match="it matches in 3 places"):
            program.rewrite("to-local", at=at)


def test_without_at_a_match_that_refuses_is_passed_over() -> None:
    program = lift.parse(f"{HEAD} A >> Map(Map(Abs))")
    assert body_of(program.rewrite("split-join", n=2)).startswith("A >> Map(Split(2)")
    with pytest.raises(RewriteError, match="Length"):
        program.rewrite("split-join", n=2, at=0)


def test_a_users_rule_hides_a_built_in_one() -> None:
    program = lift.parse(f"rule sum = Sum(xs) ~> Sum(Reverse(xs))\n{HEAD} Sum(xs)")
    assert body_of(program.rewrite("sum")) == "xs >> Reverse >> Sum"


def test_imported_rules_outlast_a_rewrite(tmp_path: Path) -> None:
    (tmp_path / "rules.lift").write_text(f"rule mine = {FUSION}")
    (tmp_path / "main.lift").write_text(f'import "rules.lift"\n{HEAD} xs{" >> Map(Abs)" * 3}')
    program = lift.load(tmp_path / "main.lift").rewrite("mine").rewrite("mine")
    assert body_of(program) == "xs >> Map(x => Abs(Abs(Abs(x))))"


def test_an_unknown_rule_gets_a_suggestion() -> None:
    with pytest.raises(RewriteError, match="map-fusion"):
        lift.parse("xs >> Map(Abs)").rewrite("map-fuson")


def test_a_function_hole_leaves_a_size_that_looks_like_its_argument() -> None:
    body = "(xs >> Take(2) >> Sum) * 2"
    assert result(" = f(2) ~> f(Abs(-2))", body).count("Abs") == 1


def test_a_condition_that_the_types_need_too_is_stated_as_it_was_written():
    start = derivation_of("def f(xs: [N]Int) = xs >> Slide(3, 1)")
    text = str(apply("slide-tiles", n=3)(start).function)
    assert "Require((N + 1) % 3 == 0" in text
    with pytest.raises(lift.LiftError):
        lift.parse(text).interpret(np.arange(6, dtype=np.int32))
