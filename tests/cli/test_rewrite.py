"""`rewrite` and `rules`."""

from pathlib import Path

import numpy as np
import pytest

import lift as api

RULES = "// Addition commutes.\nrule commute = a + b ~> b + a\n"


@pytest.mark.parametrize(
    "call",
    [
        "'split-join(4, at=1)'",
        "'split-join(n = 4, at = 1)'",
        "split-join:n=4,at=1",
        "split-join:4,at=1",
        "split-join n=4 at=1",
    ],
)
def test_the_spellings_of_a_rule(lift, call):
    source = lift(f"rewrite gemm.lift {call}").out
    assert "B >> Split(4)" in source
    A, B = np.arange(6).reshape(3, 2), np.arange(16).reshape(8, 2)
    np.testing.assert_array_equal(api.parse(source).interpret(A, B), A @ B.T)


@pytest.mark.parametrize("call", ["'interchange([j, i], loop=i)'", "interchange:order=j,i,loop=i"])
def test_lists_of_names(lift, call):
    source = lift(f"rewrite gemm.lift index-form {call}").out
    assert source.index("Generate(N, j") < source.index("Generate(M, i")


def test_untyped_inputs_need_no_data(lift):
    assert lift("rewrite dense.lift extract-initialiser -o new.lift").out == ""
    W, B, X = np.arange(6.0).reshape(2, 3), np.array([1.0, -99]), np.ones(3)
    np.testing.assert_array_equal(api.load("new.lift").interpret(W, B, X), [4, 0])


def test_a_condition_on_open_sizes_outlives_the_pattern_that_implied_it(lift):
    lift("rewrite gemm.lift split-join:4 index-form -o new.lift")
    assert "[8][2]Float32" in lift("check new.lift --shape A=8x3 --shape B=2x3").out
    assert "M % 4 == 0" in lift("check new.lift --shape A=7x3 --shape B=2x3", status=1).err


def test_with_sizes_a_condition_is_decided(lift):
    line = "rewrite gemm.lift split-join:4,at=0 --shape B=2x3 --size M="
    assert lift(f"{line}8").out.startswith("def gemm(A: [8][3]Float32, B: [2][3]Float32)")
    assert "split-join doesn't apply" in lift(f"{line}7", status=1).err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("map-fuse", "Did you mean map-fusion?"),
        ("map-fusion", "nothing matches"),
        ("split-join", "needs a value for n"),
        ("split-join:4,2", "too many parameters"),
        ("split-join:m=4", "has no parameter m"),
        ("split-join:4,at=7", "it matches in 3 places"),
    ],
)
def test_refusals(lift, call, message):
    assert message in lift(f"rewrite gemm.lift {call}", status=1).err


def test_the_list_says_where_and_what_is_needed(lift):
    assert "split-join(n)\n  at=0  A >> Map(Arow =>" in lift("rewrite gemm.lift").out
    matches = lift("rewrite gemm.lift --json").json["matches"]
    assert "map-fusion" not in {match["rule"] for match in matches}
    for match in matches:
        if not match["needs"]:
            assert lift(f"rewrite gemm.lift {match['rule']}:at={match['at']}").out.startswith("def")


def test_exact_leaves_out_what_regroups_floats(lift):
    assert "tree-reduce" in lift("rewrite gemm.lift").out
    assert "tree-reduce" not in lift("rewrite gemm.lift --exact").out


def test_a_file_of_only_rules(lift):
    Path("mine.lift").write_text(RULES)
    assert "y + x" in lift("rewrite p.lift commute --rules mine.lift", program="x + y").out
    listed = "user\n\n  commute\n    Addition commutes.\n      a + b ~> b + a\n"
    assert lift("rules mine.lift").out.endswith(listed)
    assert "gemm.lift has no rules" in lift("rules --rules gemm.lift", status=1).err


def test_the_catalogue_is_by_level(lift):
    rules = {rule["name"]: rule for rule in lift("rules --json").json["rules"]}
    assert (rules["split-join"]["level"], rules["split-join"]["needs"]) == ("algorithmic", ["n"])
    headings = [line for line in lift("rules").out.splitlines() if line[:1].isalpha()]
    assert headings == ["dsl", "algorithmic", "loops", "memory", "hardware"]


def test_a_tuple_that_is_only_taken_apart_is_printed_as_a_pattern(lift):
    source = lift("rewrite gemm.lift map-reduce-fusion").out
    assert "(acc, (x0, x1)) => acc + x0 * x1" in source
    A, B = np.arange(6).reshape(3, 2), np.arange(16).reshape(8, 2)
    np.testing.assert_array_equal(api.parse(source).interpret(A, B), A @ B.T)


def test_a_rule_that_takes_names_is_listed_only_if_some_would_do(lift):
    def listed(file):
        return {match["rule"] for match in lift(f"rewrite {file} --json").json["matches"]}

    assert listed("gemm.lift").isdisjoint({"merge", "fuse", "copy-schedule"})
    Path("two.lift").write_text(
        "def f(xs: [8]Int) = let a = Generate(8, i => xs[i] + 1) in\n"
        "  let b = Generate(8, i => xs[i] * 2) in Generate(8, i => a[i] * b[i] + a[i] - b[i])"
    )
    assert listed("two.lift") >= {"merge", "fuse"}
